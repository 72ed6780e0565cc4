"""Steps that start the server and prove it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.onhost.wire import HostError
from llamalift.plan import bindings
from llamalift.plan.arguments import host_path, server_arguments
from llamalift.plan.backend import choose_devices, device_names
from llamalift.provision.check import NotReady, prove
from llamalift.provision.routes.common import describe
from llamalift.provision.setup import Setup
from llamalift.values.progress import Progress, Report


def server(setup: Setup, report: Report) -> str:
    """Start the server on 127.0.0.1 with a key, unless it runs with these settings already."""
    agent, plan = setup.agent, setup.plan
    engine = describe(setup)
    files = [file for model in plan.models for part in model.parts for file in part.host_files()]
    if agent.call("files", files=files)["missing"]:
        raise LlamaliftError("The model is not on the host. Run the step models first.")
    with _stopped_on_failure(setup):
        started = agent.call(
            "serve",
            **_settings(setup, engine),
            files=sorted({f"{agent.root}/{file['path']}" for file in files}),
            port=plan.server.port if plan.engine.serve else 0,
            key=setup.api_key,
            unit_user=setup.facts.user if setup.as_unit else None,
        )
        if not plan.engine.serve:
            return f"none is wanted; the bindings are in {agent.root}/venv"
        agent.call("await", report, timeout=plan.timeouts.load)
    how = "under systemd" if setup.as_unit else "as a detached process"
    return f"{'started' if started else 'runs'} {how} on 127.0.0.1:{plan.server.port}"


def proof(setup: Setup, report: Report) -> str:
    """Check where the weights and the KV cache are, and generate a token."""
    report(Progress("generating a token"))
    with _stopped_on_failure(setup):
        setup.proof = prove(setup.agent, setup.plan, setup.api_key)
    setup.agent.call("prune")
    return str(setup.proof)


def _settings(setup: Setup, engine: dict[str, Any]) -> dict[str, Any]:
    plan, root, listing = setup.plan, setup.agent.root, engine["listing"]
    if not engine["runs"]:
        name = engine.get("image") or engine["path"]
        raise HostError(f"{name} does not run on this host.", listing or engine["help"])
    devices = choose_devices(plan, setup.backend, listing)
    if devices is None:
        raise _unseen(setup, listing)
    if plan.engine.bindings:
        paths = [host_path(root, model.main) for model in plan.models]
        return {"arguments": [], "bindings": bindings.settings(plan, paths, devices, listing)}
    # Inside a container's own network, it is the published address that is 127.0.0.1.
    bind = ("0.0.0.0", engine["inner_port"]) if engine.get("inner_port") else None
    arguments = server_arguments(plan, root, devices, engine["help"], bind)
    return {"arguments": arguments, "bindings": None}


def _unseen(setup: Setup, log: str) -> HostError:
    names = device_names(setup.plan, setup.backend)
    return HostError(f"The engine does not see {names}, so the CPU would do the work.", log)


@contextmanager
def _stopped_on_failure(setup: Setup) -> Iterator[None]:
    """A server that is not proven must not serve, nor be restarted for ever."""
    try:
        yield
    except (HostError, NotReady) as error:
        setup.agent.call("stop")
        if isinstance(error, HostError) and "invalid device: " in error.log:
            raise _unseen(setup, error.log.partition("usage:")[0]) from None
        raise
