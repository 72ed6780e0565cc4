"""Steps that put nginx in front of the server."""

from llamalift.errors import LlamaliftError
from llamalift.onhost.server.gateway import control
from llamalift.onhost.server.gateway.nginx import GatewaySettings
from llamalift.onhost.system import operations
from llamalift.onhost.system.facts import find_missing_programs
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.steps.server import commit_server, undone_on_failure
from llamalift.spec.sections.gateway import PORT
from llamalift.values.progress import Report


def needs_gateway(context: StepContext) -> bool:
    """Return whether the stack has a gateway."""
    return bool(context.plan.server.gateway)


def install_nginx(context: StepContext, report: Report) -> Outcome:
    """Install nginx, with its own site left off."""
    agent = context.agent
    if not context.facts.root:
        raise LlamaliftError(
            "A gateway listens on port 443, which takes sudo without a password.",
            remedy="Use a host that has it, or remove server.gateway.",
        )
    missing = agent.call(find_missing_programs, programs=["nginx"])
    if not missing and "apt-nginx" not in agent.call(operations.list_running):
        return Outcome(changed=False, text="the host has nginx")
    if not context.facts.apt:
        raise LlamaliftError("The host has neither nginx nor apt.", remedy="Install nginx there.")
    agent.start(control.install_nginx, name="apt-nginx", report=report)(
        lock_timeout=context.plan.timeouts.apt_lock
    )
    return Outcome(changed=True, text="installed nginx")


def open_gateway(context: StepContext, report: Report) -> Outcome:
    """Open port 443 to the members."""
    server = context.plan.server
    wanted = server.gateway
    team = context.team
    assert wanted is not None
    if team is None:
        context.agent.call(
            control.amend_settings, {"upstream": server.port, "key": context.api_key}
        )
        text = "left as it is: the members' keys are in Pulumi's state, so `up` sets it up"
        return Outcome(changed=False, text=text)
    allow = list(wanted.allow or ())
    settings = GatewaySettings(
        upstream=server.port,
        key=context.api_key,
        port=PORT,
        members=team.members,
        allow=allow,
        rate_limit=wanted.rate_limit,
        pem=team.pem,
        renew_by=team.renew_by,
    )
    with undone_on_failure(context, report, proven=True):
        context.agent.call(control.apply_settings, settings)
    sources = ", ".join(allow) if allow else "any address"
    text = f"TLS on port {PORT} for {', '.join(wanted.members)}, from {sources}"
    if not commit_server(context):
        text += (
            "\nwarning: with neither systemd nor cron, it takes an `up` to start it after a reboot"
        )
    return Outcome(changed=True, text=text)
