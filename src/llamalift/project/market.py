"""What the stack's clouds have in stock."""

from llamalift.clouds import open_cloud
from llamalift.spec.machine import MachineSpec
from llamalift.values.machine import Offer


def in_stock(wanted: MachineSpec) -> list[Offer]:
    return open_cloud(wanted.cloud).offers()
