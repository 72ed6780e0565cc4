"""Making a result on this computer, for a machine that is another.

A local agent does it, with the code that any host runs. Its folder lasts only that long, and the
result and the environments stay in the cache.
"""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import locked
from llamalift.folders import local_cache_folder
from llamalift.onhost.install import cache
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system import operations
from llamalift.plan.part import Part
from llamalift.plan.routes.quantizer import quantizer_type
from llamalift.provision.context import StepContext
from llamalift.provision.convert.environments import install_quantizer
from llamalift.provision.convert.making import (
    convert_part,
    needs_script,
    quantize_part,
    require_memory,
)
from llamalift.provision.convert.sources import bring_inputs
from llamalift.provision.local_cache import describe_entry, holding_off_prunes
from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost, local_folder
from llamalift.storage.results import FolderResults, ResultManifest
from llamalift.values.progress import Report


def make_here(context: StepContext, part: Part, report: Report) -> tuple[ResultManifest, list[str]]:
    """Have this computer's cache hold the part's result. Return it, with what had to be done."""
    if manifest := FolderResults().find(part):
        return manifest, []
    done = []
    with _local_context(context, part) as here:
        if not FolderResults().find(part):
            require_memory(here, part)
            if quantizer_type(part):
                install_quantizer(here, part, report)  # first, since it may be too old
            bring_inputs(here, part, report)
            if needs_script(here, part):
                done.append(convert_part(here, part, report))
            if quantizer_type(part):
                done.append(quantize_part(here, part, report))
        manifest = FolderResults().find(part)
    if manifest is None:
        raise HostError(f"{part.locked.file_name} was made, and is gone.", remedy="Run `up` again.")
    return manifest, done


@contextmanager
def _local_context(context: StepContext, part: Part) -> Iterator[StepContext]:
    """Give the block a set-up like `context` whose host is this computer."""
    store = local_cache_folder()
    agent = Agent(LocalHost(), f"convert-{part.key}")
    agent.cancel = context.agent.cancel
    with cache.lock_cache(store):
        pass  # which makes the folder, closed to other users
    with holding_off_prunes(), locked(store / "locks" / agent.label):
        agent.install()
        try:
            agent.call(cache.join_cache, cache=str(store), models=[describe_entry(part)])
            here = StepContext(
                context.plan, agent, "", None, context.locked, context.choose_route, context.strict
            )
            here.load_facts()
            yield here
        finally:
            _clear_away(agent)


def _clear_away(agent: Agent) -> None:
    """End what still runs, since no `down` would. What it has made stays for the next try."""
    agent.cancel = threading.Event()
    root = local_folder(agent.label)
    with suppress(LlamaliftError, OSError):
        for name in agent.call(operations.list_running):
            agent.call(operations.end, name=name)
        cache.leave_cache(root, local_cache_folder())
    shutil.rmtree(root, ignore_errors=True)
