"""A service as a systemd unit, which comes back after a reboot and can have a sandbox."""

from collections.abc import Sequence
from pathlib import Path

from llamalift.onhost.system import processes
from llamalift.onhost.system.paths import UNITS, ServiceId
from llamalift.onhost.system.shell import answer, as_root, capture, read_text, sudo
from llamalift.onhost.system.supervisor.service import NOT_RUNNING, STOPPING, SUSPENDED, Service

ENABLED_UNITS = UNITS / "multi-user.target.wants"
_PROPERTIES = "LoadState,ActiveState,FreezerState,UnitFileState,NeedDaemonReload,MainPID"


def has_systemd() -> bool:
    """Return whether systemd is the host's init. A container may hold it and not run it."""
    return Path("/run/systemd/system").is_dir()


class Systemd:
    """The `Supervisor` for a host with systemd. Anyone may ask it; a change takes root or sudo."""

    def __init__(self, which: ServiceId) -> None:
        self._unit = which.unit

    def restart(self, service: Service) -> None:
        """Have the unit run anew as described, and after each reboot."""
        text = render_unit(service)
        if read_text(self._unit) != text:
            if self._unit.is_symlink():  # it is masked
                as_root(["rm", "-f", str(self._unit)])
            as_root(["tee", str(self._unit)], text)
        # A reload is slow, and systemd reads a unit that it does not remember when asked about it.
        shown = self._show()
        if shown.get("LoadState") != "loaded" or shown.get("NeedDaemonReload") == "yes":
            as_root(["systemctl", "daemon-reload"])
        self._thaw(shown)
        if shown.get("ActiveState") != "inactive":
            self._forget_failures()
        as_root(["systemctl", "enable", "--no-reload", self._unit.name])
        as_root(["systemctl", "restart", self._unit.name])

    def ensure(self, service: Service) -> bool:
        """Restart the unit unless it runs as described, and return whether that was needed."""
        is_same = read_text(self._unit) == render_unit(service)
        if is_same and not self.find_fault() and self.starts_at_boot():
            return False
        self.restart(service)
        return True

    def reload(self, service: Service) -> None:
        """Have systemd run the unit's `ExecReload`."""
        as_root(["systemctl", "reload", self._unit.name])

    def wake(self) -> None:
        """Let the unit carry on if a signal or systemd's freezer has suspended it."""
        if self.find_fault() == SUSPENDED:
            self._thaw(self._show())
            capture([*sudo(), "systemctl", "kill", "--signal=SIGCONT", self._unit.name])

    def remove(self) -> None:
        """Stop the unit and delete it, and leave systemd no memory of it."""
        shown = self._show()
        # A unit outlives its file, for as long as it runs or has failed.
        known = shown.get("ActiveState", "inactive") != "inactive"
        if known:
            self._thaw(shown)
            if shown["ActiveState"] != "failed":
                as_root(["systemctl", "stop", self._unit.name])
            # One that had to be killed counts as failed.
            self._forget_failures()
        if known or self._unit.exists():
            as_root(["rm", "-f", str(ENABLED_UNITS / self._unit.name), str(self._unit)])
            as_root(["systemctl", "daemon-reload"])

    def find_pid(self) -> int | None:
        """Return the unit's main process, if it has one."""
        return int(self._show().get("MainPID", 0)) or None

    def find_fault(self) -> str | None:
        """Return what is wrong with a unit that should be running."""
        shown = self._show()
        if (state := shown.get("ActiveState", "inactive")) not in ("active", "reloading"):
            return STOPPING if state == "deactivating" else NOT_RUNNING
        if _is_frozen(shown) or processes.is_suspended(int(shown["MainPID"])):
            return SUSPENDED
        return None

    def starts_at_boot(self) -> bool:
        """Return whether the unit is enabled."""
        return self._show().get("UnitFileState") == "enabled"

    def read_output(self) -> str:
        """Return the unit's last lines in the journal."""
        return capture(["journalctl", "--no-pager", "-n", "20", "-u", self._unit.name])[1]

    def _show(self) -> dict[str, str]:
        if not has_systemd():
            return {}
        shown = answer(["systemctl", "show", f"--property={_PROPERTIES}", self._unit.name])
        pairs = (line.partition("=") for line in shown.splitlines())
        return {name: value for name, _, value in pairs}

    def _thaw(self, shown: dict[str, str]) -> None:
        if _is_frozen(shown):
            capture([*sudo(), "systemctl", "thaw", self._unit.name])

    def _forget_failures(self) -> None:
        """Reset the start limit too. It fails for a unit that systemd has forgotten already."""
        capture([*sudo(), "systemctl", "reset-failed", self._unit.name])


def _is_frozen(shown: dict[str, str]) -> bool:
    return shown.get("FreezerState", "running") != "running"


def render_unit(service: Service) -> str:
    """Return the unit file's text. A change to it restarts the service on hosts that have it."""
    lines = ["[Unit]", f"Description={service.description}"]
    if service.unit.after:
        lines.append(f"After={' '.join(service.unit.after)}")
    if service.restart == "always":
        lines.append("StartLimitIntervalSec=0")
    lines.append("[Service]")
    if service.user:
        lines.append(f"User={_literal(service.user)}")
    lines += service.unit.before_start
    if service.environment_file:
        lines.append(f"EnvironmentFile={_literal(str(service.environment_file))}")
    if service.log:
        rotate = ["/bin/mv", "-f", str(service.log), f"{service.log}.previous"]
        lines.append(f"ExecStartPre=-+{quote_command(rotate)}")
    lines.append(f"ExecStart={quote_command(service.argv)}")
    if service.reload_argv:
        lines.append(f"ExecReload={quote_command(service.reload_argv)}")
    if service.log:
        lines.append(f"StandardOutput=append:{_literal(str(service.log))}")
    lines += service.unit.after_start
    lines += [f"Restart={service.restart}", f"RestartSec={service.restart_seconds}"]
    if service.stop_seconds:
        lines.append(f"TimeoutStopSec={service.stop_seconds}")
    lines += [*service.unit.last, "[Install]", "WantedBy=multi-user.target"]
    return "\n".join(lines) + "\n"


def quote(text: str) -> str:
    """Return the text as one word of a unit file."""
    escaped = _literal(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def quote_command(argv: Sequence[str]) -> str:
    """Return the command as a unit file has it."""
    # systemd expands variables in the arguments, and not in the program's path.
    return " ".join([quote(argv[0]), *(quote(word.replace("$", "$$")) for word in argv[1:])])


def _literal(text: str) -> str:
    return text.replace("%", "%%")
