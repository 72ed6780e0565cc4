"""Old names."""  # TRANSITION

from pathlib import Path

from llamalift.onhost.system.paths import ServiceId
from llamalift.onhost.system.supervisor.service import Service
from llamalift.onhost.system.supervisor.systemd import Systemd


def _of(unit: Path) -> Systemd:
    return Systemd(ServiceId(unit.stem, unit, ""))


def find_fault(unit: Path) -> str | None:
    return _of(unit).find_fault()


def remove(unit: Path) -> None:
    _of(unit).remove()


def keep_running(unit: Path, text: str) -> None:
    said = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
    argv = [said["ExecStart"].strip('"')]
    service = Service(said["Description"], argv, (), said["User"])
    _of(unit).ensure(service._replace(restart="on-failure", restart_seconds=10))
