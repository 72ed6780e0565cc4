"""Steps that start the server and prove it."""

from collections.abc import Iterator
from contextlib import contextmanager

from llamalift.errors import LlamaliftError
from llamalift.onhost.wire import HostError
from llamalift.plan.arguments import devices, server_arguments
from llamalift.provision.check import NotReady, prove
from llamalift.provision.setup import Setup
from llamalift.values.progress import Progress, Report


def server(setup: Setup, report: Report) -> str:
    """Start llama-server on 127.0.0.1 with a key, unless it runs with these settings already."""
    agent, plan, facts = setup.agent, setup.plan, setup.facts
    engine = agent.call("engine", plan=plan.engine_digest())
    if engine is None:
        raise LlamaliftError("The host has no engine for this stack. Run the step engine first.")
    if not engine["runs"]:
        raise HostError(f"{engine['path']} does not run on this host.", engine["help"])
    model = plan.models[0]
    if agent.call("files", files=model.host_files())["missing"]:
        raise LlamaliftError("The model is not on the host. Run the step models first.")
    files = [f"{agent.root}/{file['path']}" for file in model.host_files()]
    as_unit = facts.systemd and facts.root and not agent.host.is_local
    arguments = {
        "argv": [engine["path"], *server_arguments(plan, setup.backend, files[0], engine["help"])],
        "files": files,
        "port": plan.server.port,
        "key": setup.api_key,
        "unit_user": facts.user if as_unit else None,
    }
    started = agent.call("serve", **arguments)
    with _stopped_on_failure(setup):
        try:
            agent.call("await", report, timeout=plan.timeouts.load)
        except HostError as error:
            if "invalid device" not in error.log:
                raise
            raise HostError(
                f"The engine does not see {', '.join(devices(plan, setup.backend))}, so the CPU "
                "would do the work. Check that it was built for this backend and that the driver "
                "works.",
                error.log.partition("usage:")[0],
            ) from None
    how = "under systemd" if as_unit else "as a detached process"
    return f"{'started' if started else 'runs'} {how} on 127.0.0.1:{plan.server.port}"


def proof(setup: Setup, report: Report) -> str:
    """Check where the weights and the KV cache are, and generate a token."""
    report(Progress("generating a token"))
    with _stopped_on_failure(setup):
        setup.proof = prove(setup.agent, setup.plan, setup.backend, setup.api_key)
    setup.agent.call("prune")
    return str(setup.proof)


@contextmanager
def _stopped_on_failure(setup: Setup) -> Iterator[None]:
    """A server that is not proven must not serve, nor be restarted for ever."""
    try:
        yield
    except (HostError, NotReady):
        setup.agent.call("stop")
        raise
