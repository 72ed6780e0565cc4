"""Steps that put nginx in front of the server."""

from llamalift.errors import LlamaliftError
from llamalift.provision.context import StepContext
from llamalift.provision.steps.server import commit, undone_on_failure
from llamalift.spec.sections.gateway import PORT
from llamalift.values.progress import Report


def needed(setup: StepContext) -> bool:
    return bool(setup.plan.server.gateway)


def nginx(setup: StepContext, report: Report) -> str:
    """Install nginx, with its own site left off."""
    agent, facts = setup.agent, setup.facts
    if not (facts.root and facts.systemd):
        raise LlamaliftError(
            "A gateway listens on port 443, which takes systemd and sudo without a password. Use a "
            "host that has them, or remove server.gateway."
        )
    if not agent.call("missing_programs", programs=["nginx"]) and "apt-nginx" not in agent.call(
        "busy"
    ):
        return "the host has nginx"
    if not facts.apt:
        raise LlamaliftError("The host has neither nginx nor apt. Install nginx there.")
    agent.job("apt-nginx", "nginx", report, lock_timeout=setup.plan.timeouts.apt_lock)
    return "installed nginx"


def gateway(setup: StepContext, report: Report) -> str:
    """Open port 443 to the members."""
    wanted, team = setup.plan.server.gateway, setup.team
    assert wanted is not None
    behind = {"upstream": setup.plan.server.port, "key": setup.api_key}
    if team is None:
        setup.agent.call("amend_gateway", **behind)
        return "left as it is: the members' keys are in Pulumi's state, so `up` sets it up"
    with undone_on_failure(setup, report, proven=True):
        setup.agent.call(
            "gateway",
            **behind,
            port=PORT,
            members=team.members,
            allow=wanted.allow or (),
            rate_limit=wanted.rate_limit,
            pem=team.pem,
            renew_by=team.renew_by,
        )
    commit(setup)
    who = ", ".join(wanted.allow or ()) or "any address"
    return f"TLS on port {PORT} for {', '.join(wanted.members)}, from {who}"
