"""Leaving a host that the user keeps."""

from typing import NamedTuple

from llamalift.folders import local_cache_folder
from llamalift.remote.agent import Agent


class Cleaned(NamedTuple):
    """What came of cleaning a host."""

    found: bool
    """Whether the host had a server or a folder of the stack."""
    warning: str | None
    """What has to stay there, and why."""
    cached_bytes: int
    """The size of the stack's models and engines that stay in this computer's cache."""


def clean_host(agent: Agent, *, anywhere: bool) -> Cleaned:
    """End the stack's server and remove its files. Raises unless the server has ended.

    With `anywhere`, that holds also for a server that was started from another folder.
    """
    # Late, since they bring most of the agent, and each command loads this module with the targets.
    from llamalift.onhost import remove
    from llamalift.onhost.install.debian import apt

    cache = str(local_cache_folder()) if agent.host.is_local else None
    left = agent.call_from_memory(remove.vacate)(label=agent.label, anywhere=anywhere, cache=cache)
    warnings: list[str | None] = [*left["warnings"]]
    for folder in left["with_packages"]:
        warnings.append(agent.call_from_memory(apt.undo_changes, folder=folder)())
        warnings.append(agent.call_from_memory(remove.remove_folder, folder=folder)())
    return Cleaned(left["found"], "\n".join(filter(None, warnings)) or None, left["cached_bytes"])
