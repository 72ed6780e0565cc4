"""A stack's volumes, as `up`, `plan` and `status` show them."""

from collections.abc import Iterable

from llamalift.values.machine import Machine, Volume


def describe_volumes(volumes: Iterable[Volume], machines: Iterable[Machine | None]) -> str:
    """Return a line for each volume, which says if none of these machines has it."""
    used = {machine.volume.name for machine in machines if machine and machine.volume}
    return "\n".join(
        str(volume) if volume.name in used else f"{volume}, which no machine uses"
        for volume in volumes
    )


def volumes_json(volumes: Iterable[Volume]) -> list[dict[str, object]]:
    """Return the value of the key `volumes`."""
    return [volume.summary() for volume in volumes]
