"""The slow things that `up` needs later, started while Python still imports the rest of it.

So this module must import nothing that is slow to load.
"""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from llamalift.infra.driver.install.installer import ask_version_ahead
from llamalift.infra.driver.workspace import Export, export_ahead
from llamalift.infra.sidecar.process import Sidecar
from llamalift.project.project import Project


@dataclass(frozen=True)
class HeadStart:
    """What is under way beside one `up`."""

    sidecar: Sidecar
    export: Export | None
    """A reading of the state, unless there can be none yet."""


@contextmanager
def starting_ahead(project: Project, stack: str) -> Iterator[HeadStart]:
    """Start the sidecar, and start to read the stack's state. The sidecar ends with the block."""
    with closing(Sidecar(project)) as sidecar:
        export = export_ahead(project, stack)
        if export is None:
            threading.Thread(target=ask_version_ahead).start()
        yield HeadStart(sidecar, export)
