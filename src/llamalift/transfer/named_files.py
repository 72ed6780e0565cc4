"""Sending the small files that the models' entries name."""

import hashlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from llamalift.errors import LlamaliftError
from llamalift.models.named_files import is_text, read_cleaned
from llamalift.onhost.download.checked_file import survey_files
from llamalift.plan.model_options.named_files import NamedFile
from llamalift.remote.agent import Agent
from llamalift.transfer.single_file import FileCopier
from llamalift.values.progress import Report


def send_named_files(agent: Agent, files: Sequence[NamedFile], report: Report) -> None:
    """Copy those that the host lacks. Even `local` gets a copy, which no edit can change."""
    by_path = {file.host_file()["path"]: file for file in files}
    if not by_path:
        return
    survey = agent.call(survey_files, files=[file.host_file() for file in by_path.values()])
    copier = FileCopier(agent, report)
    for path in survey["missing"]:
        file = by_path[path]
        if not is_text(file.kind):
            copier.copy_to_host(file.host_file(), Path(file.location))
            continue
        content = read_cleaned(Path(file.location))
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise LlamaliftError(
                f"{file.name} has been edited since it was planned.", remedy="Run `llamalift up`."
            )
        with tempfile.TemporaryDirectory() as folder:
            cleaned = Path(folder, Path(path).name)
            cleaned.write_bytes(content)
            copier.copy_to_host(file.host_file(), cleaned)
