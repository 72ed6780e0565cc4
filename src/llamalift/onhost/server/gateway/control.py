"""Running the gateway: llamalift's own nginx, beside any that the host has."""

import http.client
import json
import os
import shutil
import ssl
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict, cast

from llamalift.debug import hide, suppress
from llamalift.files import fingerprint, read_json, write_whole
from llamalift.onhost.install.debian import apt
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.gateway import nginx
from llamalift.onhost.server.gateway.nginx import GatewaySettings
from llamalift.onhost.system import processes
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import as_root, capture, read_text, search_path, sudo, tail
from llamalift.onhost.system.supervisor.choice import choose_root_supervisor, remove_service
from llamalift.onhost.system.supervisor.service import Service, Supervisor, UnitExtras
from llamalift.onhost.system.supervisor.systemd import has_systemd

_START_SECONDS = 15
_RENEW_SECONDS = 30 * 86400


class GatewayChanges(TypedDict, total=False):
    """Those of the `GatewaySettings` that change by themselves."""

    members: dict[str, str]
    allow: Sequence[str]
    upstream: int
    key: str


class _Applied(GatewaySettings):
    """The settings as they are saved. Their fingerprint is the stamp that nginx answers with."""

    revision: int


@operation(as_root=True)
def install_nginx(operation: Operation, lock_timeout: float) -> None:
    """Install nginx, and keep the package from running a site of its own on port 80."""
    if has_systemd():
        operation.run(["systemctl", "mask", "--runtime", "nginx.service"])
    try:
        apt.install(operation, ["nginx"], lock_timeout)
    finally:
        if has_systemd():
            operation.attempt(["systemctl", "unmask", "--runtime", "nginx.service"])
            operation.attempt(["systemctl", "disable", "nginx.service"])
        else:
            operation.attempt(["invoke-rc.d", "--force", "nginx", "stop"])
            operation.attempt(["update-rc.d", "nginx", "disable"])


@call
def apply_settings(root: Path, settings: GatewaySettings) -> None:
    """Have the gateway run with these settings, and wait until no new request can meet the old.

    Settings that nginx refuses are not taken.
    """
    paths = Paths(root)
    applied: _Applied = {**settings, "revision": nginx.REVISION}
    stamp = fingerprint(applied)
    is_first = not read_json(paths.gateway_settings)
    supervisor = _choose_supervisor(root)
    supervisor.wake()
    if not supervisor.find_fault() and _ask_stamp(settings["port"]) == stamp:
        return
    paths.gateway_log.touch()
    service = describe_service(root)
    pem = paths.nginx_files / f"{stamp}.pem"
    _write_configuration(paths, settings, pem, stamp)
    write_whole(paths.gateway_settings, json.dumps({"format": 1, "settings": applied}), 0o600)
    try:
        if not _reload(root, service, settings["port"], stamp):
            supervisor.restart(service)
            _await_stamp(root, settings["port"], stamp, old_workers=set())
    except HostError:
        if is_first:
            remove_gateway(root)
        raise
    as_root(["find", str(paths.nginx_files), "-name", "*.pem", "!", "-name", pem.name, "-delete"])


@call
def amend_settings(root: Path, changes: GatewayChanges) -> bool:
    """Change some settings of a gateway that runs, and return whether one does."""
    if not (_choose_supervisor(root).find_pid() and (saved := _find_settings(root))):
        return False
    apply_settings(root, cast("GatewaySettings", {**saved, **changes}))
    return True


@call
def has_settings(root: Path, wanted: GatewayChanges) -> bool:
    """Return whether the gateway has these settings, in today's configuration."""
    if not (saved := _find_settings(root)):
        return False
    asked = {**wanted, "revision": nginx.REVISION}
    return all(saved.get(name) == value for name, value in asked.items())


@call
def remove_gateway(root: Path) -> None:
    """End the gateway if there is one, and delete its files, which hold the keys."""
    paths = Paths(root)
    remove_service(paths.gateway_service)
    if paths.nginx_files.exists():
        folders = (paths.nginx_files, paths.nginx_run, paths.gateway_detached)
        as_root(["rm", "-rf", *map(str, folders)])
    paths.gateway_settings.unlink(missing_ok=True)


def resume_gateway(root: Path) -> None:
    """Start a detached gateway again after a reboot, if the stack has one."""
    if not has_systemd() and (saved := _find_settings(root)):
        apply_settings(root, saved)


def find_problem(root: Path) -> str | None:
    """Return why a gateway that the stack has is not as it should be, if it is not."""
    saved = _find_settings(root)
    if saved and (fault := _choose_supervisor(root).find_fault()):
        kind = "unit" if has_systemd() else "process"
        return f"the gateway does not answer: its {kind} {fault}"
    if not saved or _ask_stamp(saved["port"]) != fingerprint(saved):
        return "the gateway does not answer"
    if saved["renew_by"] and time.time() > saved["renew_by"] - _RENEW_SECONDS:
        return "the gateway's certificate is due for renewal"
    return None


def describe_service(root: Path) -> Service:
    """Return the service that runs nginx on the stack's configuration."""
    paths = Paths(root)
    argv = [_find_nginx(), "-c", str(paths.nginx_configuration)]
    return Service(
        f"Team gateway for llamalift ({root.name})",
        argv,
        reload_argv=[*argv, "-s", "reload"],
        stop_seconds=15,
        unit=UnitExtras(
            after=["network.target"],
            after_start=[f"RuntimeDirectory={paths.nginx_run.name}", "NoNewPrivileges=yes"],
        ),
    )


def _choose_supervisor(root: Path) -> Supervisor:
    return choose_root_supervisor(Paths(root).gateway_service)


def _find_nginx() -> str:
    return shutil.which("nginx", path=search_path()) or "nginx"


def _find_settings(root: Path) -> _Applied | None:
    return read_json(Paths(root).gateway_settings).get("settings")


def _write_configuration(paths: Paths, settings: GatewaySettings, pem: Path, stamp: str) -> None:
    """Put the certificate and the configuration in place, unless nginx refuses them."""
    secrets = [hide(key) for key in (settings["key"], *settings["members"].values())]
    has_ipv6 = bool(read_text(Path("/proc/net/if_inet6")))
    text = nginx.render_configuration(settings, paths, pem, stamp, has_ipv6=has_ipv6)
    new = Path(f"{paths.nginx_configuration}.new")
    as_root(["mkdir", "-p", str(paths.nginx_run), str(paths.nginx_files)])
    if not has_systemd():
        as_root(["install", "-d", "-o", str(os.getuid()), str(paths.gateway_detached)])
    _write_private(pem, settings["pem"])
    _write_private(new, text)
    code, output = capture([*sudo(), _find_nginx(), "-t", "-c", str(new)])
    if code:
        for secret in secrets:
            output = output.replace(secret, "KEY")
        raise HostError("nginx does not take the gateway's settings.", output)
    as_root(["mv", str(new), str(paths.nginx_configuration)])


def _write_private(path: Path, text: str) -> None:
    as_root(["sh", "-c", 'umask 077; cat >"$0"', str(path)], text)


def _reload(root: Path, service: Service, port: int, stamp: str) -> bool:
    """Have a gateway that runs take its new settings, and cut no stream. Return whether it did."""
    supervisor = _choose_supervisor(root)
    if supervisor.find_fault():
        return False
    old_workers = _list_workers(supervisor.find_pid())
    with suppress(HostError):
        supervisor.reload(service)
        _await_stamp(root, port, stamp, old_workers)
        return True
    return False


def _list_workers(service_pid: int | None) -> set[int]:
    """Return the workers that take requests. An old one only finishes those that it has."""
    pids = [process.pid for process in processes.list_with_descendants([service_pid])]
    titles = {pid: processes.read_command(pid) for pid in pids}
    return {
        pid
        for pid, title in titles.items()
        if title.startswith("nginx: worker") and "shutting down" not in title
    }


def _await_stamp(root: Path, port: int, stamp: str, old_workers: set[int]) -> None:
    supervisor = _choose_supervisor(root)
    deadline = time.monotonic() + _START_SECONDS
    while (pid := supervisor.find_pid()) and time.monotonic() < deadline:
        if not (old_workers & _list_workers(pid)) and _ask_stamp(port) == stamp:
            return
        time.sleep(0.03)
    log = tail(Paths(root).gateway_log, 2000)
    if "Address already in use" in log:
        raise HostError(
            f"Another program listens on port {port}, which the gateway needs.", remedy="Stop it."
        )
    raise HostError("The gateway did not start.", log)


def _ask_stamp(port: int) -> str | None:
    """Return the stamp of the settings in force. No secret is sent, so any certificate will do."""
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname = False
    unchecked.verify_mode = ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=3, context=unchecked)
    try:
        with suppress(OSError, http.client.HTTPException):
            connection.request("GET", nginx.CHECK_PATH)
            return connection.getresponse().read(100).decode(errors="replace")
        return None
    finally:
        connection.close()
