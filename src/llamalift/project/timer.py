"""A timer of the user's own that runs `reap`: systemd's, or on macOS launchd's."""

import os
import plistlib
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import platformdirs

from llamalift.errors import LlamaliftError
from llamalift.files import write_whole
from llamalift.folders import state_folder

MINUTES = 5
_NAME = "llamalift-reap"
# A timer has no shell to take them from.
_VARIABLES = ("QUANTACLOUD_", "LAMBDA_API_", "AWS_", "XDG_STATE_", "XDG_CACHE_", "SSL_CERT_")
_EXACTLY = ("PATH", "PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE")
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_IN_UNIT = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"})

_SERVICE = """\
[Unit]
Description=Stop llamalift's overdue machines
[Service]
Type=oneshot
ExecStart=/bin/sh "{script}"
TimeoutStartSec=1h
"""
# OnCalendar, since the other clocks stand still while a laptop sleeps.
_TIMER = f"""\
[Timer]
OnCalendar=*:0/{MINUTES}
Persistent=true
[Install]
WantedBy=timers.target
"""


def script_path() -> Path:
    return state_folder() / "reap" / "run.sh"


def install() -> list[str]:
    """Returns what the user should know."""
    kept = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.isidentifier()
        and (name.startswith(_VARIABLES) or name in _EXACTLY or name.lower() in _PROXIES)
    }
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in kept.items())
    command = shlex.join([sys.executable, "-m", "llamalift", "reap"])
    state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(script_path(), f"#!/bin/sh\n{exports}cd /\nexec {command}\n", 0o600)
    try:
        notes = _install_launchd() if sys.platform == "darwin" else _install_systemd()
    except LlamaliftError as error:
        uninstall()
        raise LlamaliftError(
            f"{error}\nNothing was installed. Run `llamalift reap` from cron instead."
        ) from None
    if "AWS_SESSION_TOKEN" in kept:
        notes.append("These AWS credentials will expire. Install again with AWS_PROFILE instead.")
    return notes


def uninstall() -> bool:
    """Returns whether there was a timer."""
    with suppress(LlamaliftError):
        if sys.platform == "darwin":
            _run("launchctl", "bootout", f"gui/{os.getuid()}/{_NAME}")
        else:
            _run("systemctl", "--user", "disable", "--now", f"{_NAME}.timer")
    present = [path for path in (script_path(), _plist(), *_units()) if path.exists()]
    for path in present:
        path.unlink()
    return bool(present)


def _install_systemd() -> list[str]:
    service, timer = _units()
    quoted = str(script_path()).translate(_IN_UNIT)
    write_whole(service, _SERVICE.format(script=quoted))
    write_whole(timer, _TIMER)
    _run("systemctl", "--user", "daemon-reload")
    _run("systemctl", "--user", "enable", "--now", timer.name)
    with suppress(LlamaliftError):
        if "Linger=yes" in _run("loginctl", "show-user", str(os.getuid()), "--property=Linger"):
            return []
    return ["It runs only while you are logged in, unless you run `loginctl enable-linger`."]


def _install_launchd() -> list[str]:
    job = {
        "Label": _NAME,
        "ProgramArguments": ["/bin/sh", str(script_path())],
        "StartInterval": MINUTES * 60,
        "StandardErrorPath": str(script_path().with_name("errors.log")),
    }
    write_whole(_plist(), plistlib.dumps(job))
    with suppress(LlamaliftError):
        _run("launchctl", "bootout", f"gui/{os.getuid()}/{_NAME}")
    _run("launchctl", "bootstrap", f"gui/{os.getuid()}", str(_plist()))
    return []


def _units() -> tuple[Path, Path]:
    folder = platformdirs.user_config_path() / "systemd" / "user"
    return folder / f"{_NAME}.service", folder / f"{_NAME}.timer"


def _plist() -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"{_NAME}.plist"


def _run(*argv: str) -> str:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LlamaliftError(f"Cannot run {argv[0]}: {error}") from None
    if done.returncode:
        raise LlamaliftError(f"`{shlex.join(argv)}` failed: {done.stderr.strip()}")
    return done.stdout
