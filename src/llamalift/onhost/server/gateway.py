"""The gateway: an nginx of our own, as a systemd unit, beside any that the host has."""

import http.client
import json
import shutil
import ssl
import time
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.files import fingerprint, read_json, write_whole
from llamalift.onhost.install import apt
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import nginx, units
from llamalift.onhost.system import processes, systemd
from llamalift.onhost.system.shell import as_root, capture, read_text, search_path, sudo, tail

_PATIENCE = 15
_RENEW_SECONDS = 30 * 86400


def install(job: Job, lock_timeout: float) -> None:
    """As root. The package would start a site of its own on port 80."""
    job.run(["systemctl", "mask", "--runtime", "nginx.service"])
    try:
        apt.install(job, ["nginx"], lock_timeout)
    finally:
        job.attempt(["systemctl", "unmask", "--runtime", "nginx.service"])
        job.attempt(["systemctl", "disable", "nginx.service"])


def apply(root: Path, **settings: Any) -> None:
    """Returns once no new request can meet the old settings. Settings that fail are not taken.

    They are `port`, `members`, `allow`, `rate_limit`, `pem`, `renew_by`, `upstream` and `key`.
    """
    settings["revision"] = nginx.REVISION
    stamp, folder, last = fingerprint(settings), _folder(root), read_json(_saved(root))
    pem, config = folder / f"{stamp}.pem", folder / "nginx.conf"
    log, run = root / "jobs" / "gateway.log", f"/run/{_name(root)}"
    systemd.wake(_unit(root))
    if not systemd.find_fault(_unit(root)) and _live(settings["port"]) == stamp:
        return
    log.touch()
    paths = {"run": run, "log": str(log), "pem": str(pem)}
    text = nginx.render(settings, paths, stamp, bool(read_text(Path("/proc/net/if_inet6"))))
    program = shutil.which("nginx", path=search_path()) or "nginx"
    as_root(["mkdir", "-p", run, str(folder)])
    _write_private(pem, settings["pem"])
    _write_private(Path(f"{config}.new"), text)
    code, output = capture([*sudo(), program, "-t", "-c", f"{config}.new"])
    if code:
        for secret in [settings["key"], *settings["members"].values()]:
            output = output.replace(secret, "KEY")
        raise HostError("nginx does not take the gateway's settings.", output)
    as_root(["mv", f"{config}.new", str(config)])
    write_whole(_saved(root), json.dumps({"format": 1, "settings": settings}), 0o600)
    try:
        if not _reload(root, settings["port"], stamp):
            systemd.restart(_unit(root), _render_unit(root, [program, "-c", str(config)]))
            _await(root, settings["port"], stamp, set())
    except HostError:
        if not last:
            remove(root)
        raise
    as_root(["find", str(folder), "-name", "*.pem", "!", "-name", pem.name, "-delete"])


def amend(root: Path, **changes: Any) -> bool:
    """Change some settings of a gateway that runs. Returns whether one does."""
    if running := bool(_master(root) and (saved := read_json(_saved(root)))):
        apply(root, **{**saved["settings"], **changes})
    return running


def has(root: Path, **wanted: Any) -> bool:
    """Return whether the gateway has these settings, in today's configuration."""
    settings = read_json(_saved(root)).get("settings", {})
    wanted["revision"] = nginx.REVISION
    return all(settings.get(name) == value for name, value in wanted.items())


def problem(root: Path) -> str | None:
    settings = read_json(_saved(root)).get("settings")
    if settings and (fault := systemd.find_fault(_unit(root))):
        return f"the gateway does not answer: its unit {fault}"
    if not settings or _live(settings["port"]) != fingerprint(settings):
        return "the gateway does not answer"
    if settings["renew_by"] and time.time() > settings["renew_by"] - _RENEW_SECONDS:
        return "the gateway's certificate is due for renewal"
    return None


def remove(root: Path) -> None:
    systemd.remove(_unit(root))
    if _folder(root).exists():
        as_root(["rm", "-rf", str(_folder(root)), f"/run/{_name(root)}"])
    _saved(root).unlink(missing_ok=True)


def _reload(root: Path, port: int, stamp: str) -> bool:
    """Have a gateway that runs take its new settings, and cut no stream. Returns whether it did."""
    if systemd.find_fault(_unit(root)):
        return False
    old_workers = set(processes.children(_master(root)))
    try:
        as_root(["systemctl", "reload", _unit(root).name])
        _await(root, port, stamp, old_workers)
    except HostError:
        return False
    return True


def _await(root: Path, port: int, stamp: str, old_workers: set[int]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while (master := _master(root)) and time.monotonic() < deadline:
        # An old worker finishes the requests that it has, and takes no more.
        workers = processes.children(master)
        retired = all("shutting down" in workers[pid] for pid in old_workers & set(workers))
        if retired and _live(port) == stamp:
            return
        time.sleep(0.03)
    log = tail(root / "jobs" / "gateway.log", 2000)
    if "Address already in use" in log:
        raise HostError(
            f"Another program listens on port {port}, which the gateway needs. Stop it."
        )
    raise HostError("The gateway did not start.", log)


def _live(port: int) -> str | None:
    """The stamp of the settings in force. No secret is sent, so the certificate does not matter."""
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=3, context=unchecked)
    try:
        with suppress(OSError, http.client.HTTPException):
            connection.request("GET", nginx.CHECK_PATH)
            return connection.getresponse().read(100).decode(errors="replace")
        return None
    finally:
        connection.close()


def _master(root: Path) -> int | None:
    return systemd.main_pid(_unit(root))


def _write_private(path: Path, text: str) -> None:
    as_root(["sh", "-c", 'umask 077; cat >"$0"', str(path)], text)


def _render_unit(root: Path, argv: list[str]) -> str:
    lines = [
        "[Unit]",
        f"Description=Team gateway for llamalift ({root.name})",
        "After=network.target",
        "StartLimitIntervalSec=0",
        "[Service]",
        f"ExecStart={units.command_line(argv)}",
        f"ExecReload={units.command_line([*argv, '-s', 'reload'])}",
        f"RuntimeDirectory={_name(root)}",
        "NoNewPrivileges=yes",
        "Restart=always",
        "RestartSec=5",
        "TimeoutStopSec=15",
        "[Install]",
        "WantedBy=multi-user.target",
    ]
    return "\n".join(lines) + "\n"


def _name(root: Path) -> str:
    return f"llamalift-gateway-{root.name}"


def _unit(root: Path) -> Path:
    return Path("/etc/systemd/system") / f"{_name(root)}.service"


def _folder(root: Path) -> Path:
    return Path("/etc") / _name(root)


def _saved(root: Path) -> Path:
    return root / "server" / "gateway.json"
