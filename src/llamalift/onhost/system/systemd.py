"""Bringing a systemd unit to the wanted state, from whatever state it is in."""

from pathlib import Path

from llamalift.onhost.system import vitals
from llamalift.onhost.system.shell import answer, as_root, capture, read_text, sudo

STOPPING = "is stopping"
_SUSPENDED = "is suspended"
_PROPERTIES = "LoadState,ActiveState,FreezerState,UnitFileState,NeedDaemonReload,MainPID"


def main_pid(unit: Path) -> int | None:
    """Return the unit's main process, if it has one."""
    return int(_show(unit).get("MainPID", 0)) or None


def find_fault(unit: Path) -> str | None:
    """Return what is wrong with a unit that should be running, such as "is suspended"."""
    shown = _show(unit)
    if (state := shown.get("ActiveState", "inactive")) not in ("active", "reloading"):
        return STOPPING if state == "deactivating" else "is not running"
    if _is_frozen(shown) or vitals.is_suspended(int(shown["MainPID"])):
        return _SUSPENDED
    return None


def is_enabled(unit: Path) -> bool:
    """Return whether the unit would start after a reboot."""
    return _show(unit).get("UnitFileState") == "enabled"


def wake(unit: Path) -> None:
    """Let a unit that is suspended carry on, with the connections that it has."""
    if find_fault(unit) == _SUSPENDED:
        _thaw(unit, _show(unit))
        capture([*sudo(), "systemctl", "kill", "--signal=SIGCONT", unit.name])


def restart(unit: Path, text: str) -> None:
    """Have the unit run anew as `text` describes it, and after each reboot."""
    if read_text(unit) != text:
        if unit.is_symlink():  # it is masked
            as_root(["rm", "-f", str(unit)])
        as_root(["tee", str(unit)], text)
    # A reload is slow, and systemd reads a unit that it does not remember when asked about it.
    shown = _show(unit)
    if shown.get("LoadState") != "loaded" or shown.get("NeedDaemonReload") == "yes":
        as_root(["systemctl", "daemon-reload"])
    _thaw(unit, shown)
    if shown.get("ActiveState") != "inactive":
        _forget_failures(unit)
    as_root(["systemctl", "enable", "--no-reload", unit.name])
    as_root(["systemctl", "restart", unit.name])


def keep_running(unit: Path, text: str) -> None:
    """Restart the unit, unless it runs as `text` describes it."""
    if read_text(unit) != text or find_fault(unit) or not is_enabled(unit):
        restart(unit, text)


def remove(unit: Path) -> None:
    """Stop the unit and delete it, and leave systemd no memory of it."""
    shown = _show(unit)
    # A unit outlives its file, for as long as it runs or has failed.
    known = shown.get("ActiveState", "inactive") != "inactive"
    if known:
        _thaw(unit, shown)
        if shown["ActiveState"] != "failed":
            as_root(["systemctl", "stop", unit.name])
        # One that had to be killed counts as failed.
        _forget_failures(unit)
    if known or unit.exists():
        link = unit.parent / "multi-user.target.wants" / unit.name
        as_root(["rm", "-f", str(link), str(unit)])
        as_root(["systemctl", "daemon-reload"])


def _show(unit: Path) -> dict[str, str]:
    if not Path("/run/systemd/system").exists():
        return {}
    lines = answer(["systemctl", "show", f"--property={_PROPERTIES}", unit.name]).splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def _is_frozen(shown: dict[str, str]) -> bool:
    return shown.get("FreezerState", "running") != "running"


def _thaw(unit: Path, shown: dict[str, str]) -> None:
    if _is_frozen(shown):
        capture([*sudo(), "systemctl", "thaw", unit.name])


def _forget_failures(unit: Path) -> None:
    """This also resets the start limit. It fails for a unit that systemd has forgotten already."""
    capture([*sudo(), "systemctl", "reset-failed", unit.name])
