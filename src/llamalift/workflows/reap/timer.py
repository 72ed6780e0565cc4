"""A timer of the user's own that runs `reap`: systemd's, or on macOS launchd's."""

import os
import plistlib
import shlex
import subprocess
import sys
from pathlib import Path

import platformdirs

from llamalift.debug import suppress
from llamalift.errors import LlamaliftError
from llamalift.files import write_whole
from llamalift.folders import state_folder
from llamalift.onhost.system.shell import tail
from llamalift.project.reap_state import last_success_here, timer_script
from llamalift.targets.polling import ticks

MINUTES = 5
_NAME = "llamalift-reap"
_FIRST_RUN_SECONDS = 180
# A timer has no shell to take them from.
_VARIABLES = ("QUANTACLOUD_", "LAMBDA_API_", "AWS_", "XDG_STATE_", "XDG_CACHE_", "SSL_CERT_")
_EXACTLY = ("PATH", "PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_IN_UNIT = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"})

_SCRIPT = """\
#!/bin/sh
{exports}cd /
{command}
code=$?
echo $code >{mark}
exit $code
"""
_SERVICE = """\
[Unit]
Description=Stop llamalift's overdue machines
[Service]
Type=oneshot
ExecStart=/bin/sh "{script}"
TimeoutStartSec=1h
TimeoutStopSec=15
"""
# OnCalendar, since the other clocks stand still while a laptop sleeps.
_TIMER = f"""\
[Timer]
OnCalendar=*:0/{MINUTES}
Persistent=true
[Install]
WantedBy=timers.target
"""


script_path = timer_script  # TRANSITION


def install() -> list[str]:
    """Install the timer, and see its first run through. Return what the user should know."""
    kept = {
        name: value
        for name, value in sorted(os.environ.items())
        if name.isidentifier()
        and (name.startswith(_VARIABLES) or name in _EXACTLY or name.lower() in _PROXIES)
    }
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in kept.items())
    command = shlex.join([sys.executable, "-m", "llamalift", "reap"])
    script = _SCRIPT.format(exports=exports, command=command, mark=shlex.quote(str(_exit_mark())))
    state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(timer_script(), script, 0o600)
    _end_run()
    for path in (_exit_mark(), _errors_log()):
        path.unlink(missing_ok=True)
    last_success = last_success_here()
    try:
        notes = _install_launchd() if sys.platform == "darwin" else _install_systemd()
    except LlamaliftError as error:
        uninstall()
        raise LlamaliftError(
            f"{error}\nNothing was installed. Run `llamalift reap` from cron instead."
        ) from None
    try:
        _require_first_run(last_success)
    except LlamaliftError as error:
        uninstall()
        raise LlamaliftError(f"{error}\nNothing was installed. {_advice()}") from None
    if "AWS_SESSION_TOKEN" in kept:
        notes.append("These AWS credentials will expire. Install again with AWS_PROFILE instead.")
    return notes


def revive() -> str | None:
    """Start the timer again if it is installed and has stopped. Returns what to tell the user."""
    if not timer_script().exists():
        return None
    try:
        revived = _revive_launchd() if sys.platform == "darwin" else _revive_systemd()
    except LlamaliftError as error:
        return (
            f"warning: the timer for `reap` may not be running. {error}\n"
            "Run `llamalift reap --install`."
        )
    return "The timer for `reap` had stopped, and was started again." if revived else None


def uninstall() -> bool:
    """Returns whether there was a timer."""
    _end_run()
    with suppress(LlamaliftError):
        if sys.platform == "darwin":
            _run("launchctl", "bootout", f"gui/{os.getuid()}/{_NAME}")
        else:
            _run("systemctl", "--user", "disable", "--now", f"{_NAME}.timer")
    present = [path for path in (timer_script(), _plist(), *_units()) if path.exists()]
    for path in present:
        path.unlink()
    return bool(present)


def _require_first_run(last_success: float | None) -> None:
    """Start the job as the timer will. That the system took it does not show that it can run."""
    if sys.platform == "darwin":
        _run("launchctl", "kickstart", f"gui/{os.getuid()}/{_NAME}")
    else:
        _run("systemctl", "--user", "start", "--no-block", f"{_NAME}.service")
    if not any(_exit_mark().exists() for _ in ticks(_FIRST_RUN_SECONDS, 1)):
        raise LlamaliftError(f"The timer's first run did not end in {_FIRST_RUN_SECONDS} s.")
    # Not by its exit code, which is also 1 when a single machine would not stop.
    if last_success_here() == last_success:
        raise LlamaliftError(f"The timer's first run failed.\n{tail(_errors_log(), 600)}".strip())


def _advice() -> str:
    if sys.platform != "darwin":
        return f"`journalctl --user -u {_NAME}` shows why. Mend that, and install again."
    return (
        "macOS keeps background jobs out of Documents, Desktop, Downloads and iCloud Drive. If "
        f"llamalift ({sys.prefix}) or a project lies in one, move it elsewhere and install again."
    )


def _exit_mark() -> Path:
    return timer_script().with_name("exit-code")


def _errors_log() -> Path:
    return timer_script().with_name("errors.log")


def _install_systemd() -> list[str]:
    service, timer = _units()
    quoted = str(timer_script()).translate(_IN_UNIT)
    write_whole(service, _SERVICE.format(script=quoted))
    write_whole(timer, _TIMER)
    _run("systemctl", "--user", "daemon-reload")
    _start_timer()
    with suppress(LlamaliftError):
        if "Linger=yes" in _run("loginctl", "show-user", str(os.getuid()), "--property=Linger"):
            return []
    return ["It runs only while you are logged in, unless you run `loginctl enable-linger`."]


def _start_timer() -> None:
    """Start systemd's timer, also if it or its service has failed or reached the start limit."""
    service, timer = _units()
    with suppress(LlamaliftError):
        _run("systemctl", "--user", "reset-failed", service.name, timer.name)
    _run("systemctl", "--user", "enable", "--now", timer.name)


def _end_run() -> None:
    """End a run that hangs, which a new start would only join. launchd's bootout does the same."""
    if sys.platform != "darwin":
        with suppress(LlamaliftError):
            _run("systemctl", "--user", "stop", _units()[0].name)


def _revive_systemd() -> bool:
    service, timer = _units()
    if _active_state(service) == "activating":
        # The timer starts no run while one is suspended. Any other ends at its time limit.
        with suppress(LlamaliftError):
            _run("systemctl", "--user", "kill", "--signal=SIGCONT", service.name)
    if _active_state(timer) == "active":
        return False
    _start_timer()
    return True


def _active_state(unit: Path) -> str:
    shown = _run("systemctl", "--user", "show", "--property=ActiveState", "--value", unit.name)
    return shown.strip()


def _revive_launchd() -> bool:
    with suppress(LlamaliftError):
        _run("launchctl", "print", f"gui/{os.getuid()}/{_NAME}")
        return False
    _run("launchctl", "bootstrap", f"gui/{os.getuid()}", str(_plist()))
    return True


def _install_launchd() -> list[str]:
    job = {
        "Label": _NAME,
        "ProgramArguments": ["/bin/sh", str(timer_script())],
        "StartInterval": MINUTES * 60,
        "StandardErrorPath": str(_errors_log()),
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
