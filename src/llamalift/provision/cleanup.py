"""Leaving a host that the user keeps."""

from llamalift.provision.agent import Agent


def clean(agent: Agent) -> str | None:
    """Remove what we put there. Returns the reason when some packages have to stay."""
    if not agent.install(create=False):
        return None
    if "keep" in agent.holds:
        agent.call("keep_disarm")
    note = agent.send("remove_packages", {}, sudo=True) if agent.call("leave") else None
    agent.call("remove_folder")
    return str(note) if note else None
