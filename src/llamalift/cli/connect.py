"""`connect`."""

import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from typing import Any

from llamalift.cli.keys import Gateway, gateway_of, require_gateway, serving_key
from llamalift.cli.render import clients
from llamalift.cli.render.clients import Endpoint
from llamalift.cli.render.hints import command
from llamalift.cli.render.output import Output
from llamalift.errors import BadInput, LlamaliftError
from llamalift.project.project import Project
from llamalift.spec.sections.server import ServerSpec
from llamalift.targets.access import ssh_command, ssh_entry_path
from llamalift.targets.rented.guard import warnings
from llamalift.targets.tunnel import Tunnel
from llamalift.workflows.stack import StackState

_WARNING_INTERVAL = 60
_PURPOSES = {"text": "", "embedding": ", embeddings", "rerank": ", reranking"}


@dataclass(frozen=True)
class ConnectOptions:
    background: bool = False
    port: int | None = None
    browser: bool = False
    form: str | None = None
    member: str | None = None


def connect(output: Output, project: Project, stack: str, wish: ConnectOptions) -> None:
    state = StackState.load(project, stack)
    if wish.form == "ssh-config":
        _print_text(output, _ssh_block(state), {"host": f"llamalift-{stack}"})
    elif wish.form == "certificate":
        _print_text(output, require_gateway(state).certificate(), {})
    elif wish.member:
        _show(output, state, require_gateway(state).endpoint(wish.member), wish, "")
    else:
        _through_tunnel(output, state, wish)


def after_up(output: Output, project: Project, stack: str) -> dict[str, Any]:
    """Open the tunnel for `up --connect`. Returns what `connect` would give as JSON."""
    state = StackState.load(project, stack)
    endpoint, closing = _open(output, state, None)
    output.say()
    return _panel(output, state, endpoint, None, closing)


def close(output: Output, project: Project, stack: str) -> None:
    closed = Tunnel(project, stack).close()
    output.say("Closed the tunnel." if closed else f"Stack {stack} has no open tunnel.")
    output.result({"closed": closed})


def endpoint_at(state: StackState, port: int) -> Endpoint:
    return Endpoint(f"http://127.0.0.1:{port}", serving_key(state), *state.served())


def remote_port(state: StackState) -> int:
    plan = state.served()[0]
    if not plan.engine.serve:
        raise BadInput(
            f"The stack {state.stack} has serve: false, so there is no server to connect to. Use "
            f"`llamalift ssh -s {state.stack}`, or remove that key."
        )
    return plan.server.port


def _through_tunnel(output: Output, state: StackState, wish: ConnectOptions) -> None:
    machine, remote = state.require_machine(), remote_port(state)
    if wish.browser and not state.served()[1].web_ui:
        raise BadInput(
            "This server has no web UI to open. It takes llama-server, with server.web_ui: auto."
        )
    tunnel = Tunnel(state.project, state.stack)
    # Settings are printed for a pipe or a file, which waits for the command to end.
    if (
        wish.background
        or wish.form
        or machine.cloud == "local"
        or _is_open(tunnel, wish.port, remote)
    ):
        endpoint, closing = _open(output, state, wish.port)
        _show(output, state, endpoint, wish, closing)
        return
    local = _choose(output, state, tunnel, wish.port)

    def on_open() -> None:
        _show(output, state, endpoint_at(state, local), wish, "Ctrl-C closes the tunnel.")
        threading.Thread(target=_pass_warnings_on, args=[output, state], daemon=True).start()

    tunnel.run(machine, state.keys.get("ssh_key", ""), (local, remote), on_open, output.note)


def _pass_warnings_on(output: Output, state: StackState) -> None:
    said: list[str] = []
    while True:
        said = _warn(output, state, said)
        time.sleep(_WARNING_INTERVAL)


def _warn(output: Output, state: StackState, said: list[str]) -> list[str]:
    """Show the guard's new warnings, as of a stop that is near. Returns all that hold."""
    machine = state.machine
    now = warnings(state.project, machine, state.keys.get("ssh_key")) if machine else []
    for warning in (each for each in now if each not in said):
        output.note(f"warning: {warning}")
    return now


def hold(output: Output, project: Project, stack: str, port: int) -> None:
    """What a tunnel in the background runs."""
    state = StackState.load(project, stack)
    machine, key = state.require_machine(), state.keys.get("ssh_key", "")
    Tunnel(project, stack).run(machine, key, (port, remote_port(state)), lambda: None, output.note)


def _open(output: Output, state: StackState, port: int | None) -> tuple[Endpoint, str]:
    """A tunnel that outlives this command, and a sentence about it."""
    machine, remote = state.require_machine(), remote_port(state)
    if machine.cloud == "local":
        if port not in (None, remote):
            raise BadInput("A local stack has no tunnel. To move it, set server.port in its file.")
        return endpoint_at(state, remote), "The server is on this computer, so it needs no tunnel."
    tunnel = Tunnel(state.project, state.stack)
    if not (local := _is_open(tunnel, port, remote)):
        local = _choose(output, state, tunnel, port)
        _detach(tunnel, local)
    _warn(output, state, [])
    closing = command(state.project, state.stack, "connect --close")
    return endpoint_at(state, local), f"The tunnel stays open until: {closing}"


def _is_open(tunnel: Tunnel, port: int | None, remote: int) -> int | None:
    ports = tunnel.ports()
    return ports[0] if ports and ports == (port or ports[0], remote) else None


def _choose(output: Output, state: StackState, tunnel: Tunnel, asked: int | None) -> int:
    job, remote = state.served()[0].job, remote_port(state)
    # Each job draws another, and clients' settings should outlast it.
    steady = ServerSpec().port if job and job.random_port else remote
    # A port that cannot be had must not cost the tunnel that is open.
    if not asked or asked in (tunnel.ports() or ())[:1]:
        tunnel.close()
    local, remark = tunnel.choose_port(asked, steady)
    tunnel.follow(remote)
    tunnel.close()
    if remark:
        output.note(remark)
    return local


def _show(
    output: Output, state: StackState, endpoint: Endpoint, wish: ConnectOptions, closing: str
) -> None:
    if wish.form:
        env = wish.form == "env"
        text = clients.variables(endpoint) if env else clients.opencode(endpoint, state.stack)
        _print_text(output, text, _details(endpoint))
        if closing:
            output.note(closing)
    else:
        output.result(_panel(output, state, endpoint, wish.member, closing))
    if wish.browser:
        _browse(output, f"{endpoint.origin}/")


def _details(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "base_url": endpoint.base_url,
        "api_key": endpoint.key,
        "models": endpoint.models,
        "web_ui": f"{endpoint.origin}/" if endpoint.proof.web_ui else None,
        "curl": clients.curl_line(endpoint, endpoint.key),
    }


def _panel(
    output: Output, state: StackState, endpoint: Endpoint, member: str | None, closing: str
) -> dict[str, Any]:
    details, gateway = _details(endpoint), gateway_of(state)
    details["metrics"] = [] if member else _metrics(endpoint)
    details["gateway"] = gateway and gateway.summary()
    # Standard error may be on its way to a log.
    hidden = "in the JSON" if output.as_json else None
    rows = {
        "Machine": not member and state.machine,
        "Base URL": endpoint.base_url,
        "On the cluster": (job := endpoint.plan.job) and job.exposed and endpoint.plan.base_url,
        "API key": hidden or endpoint.key,
        "Model": "\n".join(
            f"{served['alias']}, {served['context']:,} tokens{_PURPOSES[model.purpose]}"
            for model, served in zip(endpoint.plan.models, endpoint.models, strict=True)
        ),
        "Web UI": details["web_ui"],
        "Web login": member and details["web_ui"] and f"{member}, with the key as password",
        "Metrics": "\n".join(details["metrics"]),
        **(_gateway_rows(state, gateway, member) if gateway else {}),
        "Try": hidden or details["curl"],
    }
    output.table({name: value for name, value in rows.items() if value})
    if closing:
        output.say(closing)
    return details


def _gateway_rows(state: StackState, gateway: Gateway, member: str | None) -> dict[str, object]:
    how = command(state.project, state.stack, "connect --member NAME")
    shared = {"Gateway": f"{gateway.origin}/v1", "Members": f"{', '.join(gateway.members)}: {how}"}
    return {**({} if member else shared), "Certificate": gateway.authority}


def _metrics(endpoint: Endpoint) -> list[str]:
    from urllib.parse import urlencode

    plan, url = endpoint.plan, f"{endpoint.origin}/metrics"
    if plan.engine.bindings or len(plan.models) == 1:
        return [url] * (not plan.engine.bindings)
    return [f"{url}?{urlencode({'model': m.alias, 'autoload': 'false'})}" for m in plan.models]


def _print_text(output: Output, text: str, details: dict[str, Any]) -> None:
    if not output.as_json:
        print(text, flush=True)
    output.result({**details, "text": text})


def _ssh_block(state: StackState) -> str:
    machine = state.require_machine()
    if machine.cloud == "local":
        raise BadInput("A local stack is this computer, so there is nothing to reach with ssh.")
    ssh_command(state.project, machine, state.keys.get("ssh_key"))
    return clients.ssh_block(state.stack, ssh_entry_path(state.project, machine))


def _browse(output: Output, url: str) -> None:
    import webbrowser

    if not webbrowser.open(url):
        output.note(f"No browser could be started. Open {url} yourself.")


def _detach(tunnel: Tunnel, port: int) -> None:
    log = tunnel.file.with_suffix(".log")
    log.parent.mkdir(parents=True, exist_ok=True)
    where = ["-C", str(tunnel.project.root), "-s", tunnel.stack, "--hold", str(port)]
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
