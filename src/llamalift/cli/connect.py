"""`connect`."""

import subprocess
import sys
import time

from llamalift.cli.hints import command
from llamalift.cli.output import Output
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.state import StackState
from llamalift.plan.plan import base_url
from llamalift.project.project import Project
from llamalift.project.tunnel import Tunnel, choose_port


def connect(
    output: Output, project: Project, stack: str, background: bool, port: int | None
) -> None:
    state = StackState.load(project, stack)
    machine, (plan, _) = state.require_machine(), state.served()
    if not plan.engine.serve:
        raise BadInput(
            f"The stack {stack} has serve: false, so there is no server to connect to. Use "
            f"`llamalift ssh -s {stack}`, or remove that key."
        )
    tunnel, remote = Tunnel(project, stack), plan.server.port

    def show(local: int, closing: str) -> None:
        details = {"base_url": base_url(local), "api_key": state.keys["api_key"]}
        output.result({**details, "models": [model.summary() for model in plan.models]})
        # Standard error may be on its way to a log.
        key = "in the JSON" if output.as_json else details["api_key"]
        aliases = ", ".join(model.alias for model in plan.models)
        output.table({"Base URL": details["base_url"], "API key": key, "Model": aliases})
        output.say(closing)

    if machine.cloud == "local":
        if port not in (None, remote):
            raise BadInput("A local stack has no tunnel. To move it, set server.port in its file.")
        show(remote, "The server is on this computer, so it needs no tunnel.")
        return
    stays = f"The tunnel stays open until: {command(project, stack, 'connect --close')}"
    if (ports := tunnel.ports()) and ports == (port or ports[0], remote):
        show(ports[0], stays)
        return
    tunnel.close()
    local = choose_port(port, remote)
    if port is None and local != remote:
        output.note(f"Port {remote} on this computer is in use, so the tunnel takes {local}.")
    if background:
        _detach(tunnel, local)
        show(local, stays)
    else:
        key = state.keys.get("ssh_key", "")
        tunnel.run(machine, key, local, remote, lambda: show(local, "Ctrl-C closes the tunnel."))


def close(output: Output, project: Project, stack: str) -> None:
    closed = Tunnel(project, stack).close()
    output.say("Closed the tunnel." if closed else f"Stack {stack} has no open tunnel.")
    output.result({"closed": closed})


def _detach(tunnel: Tunnel, port: int) -> None:
    log = tunnel.file.with_suffix(".log")
    log.parent.mkdir(parents=True, exist_ok=True)
    where = ["-C", str(tunnel.project.root), "-s", tunnel.stack, "--port", str(port)]
    with log.open("w") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", "llamalift", "connect", *where],
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
    while tunnel.ports() is None:
        if process.poll() is not None:
            raise LlamaliftError(log.read_text().strip().removeprefix("error: "))
        time.sleep(0.05)
