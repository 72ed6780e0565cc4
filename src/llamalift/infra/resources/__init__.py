"""What the three resources do when Pulumi creates, compares, reads and deletes them."""

from llamalift.infra.properties import KEYS, MACHINE, SERVER
from llamalift.infra.resources.base import Resource
from llamalift.infra.resources.keys import KeysResource
from llamalift.infra.resources.machine import MachineResource
from llamalift.infra.resources.server import ServerResource

RESOURCES: dict[str, Resource] = {
    KEYS: KeysResource(),
    MACHINE: MachineResource(),
    SERVER: ServerResource(),
}
