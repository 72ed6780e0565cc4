"""The cloud and the account that a machine belongs to."""

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import Cloud
from llamalift.errors import BadInput
from llamalift.values.machine import Machine


class OtherAccount(BadInput):
    """The key is good, but not of the account that launched the machine."""


def cloud_of(machine: Machine) -> Cloud:
    return open_cloud(machine.cloud, machine.offer.region if machine.offer else None)


def require_same_account(machine: Machine) -> None:
    if machine.account and set(machine.account.split()).isdisjoint(
        cloud_of(machine).account().split()
    ):
        raise OtherAccount(
            f"{machine} was launched by another {machine.cloud} account than this key's, and may "
            "still be billing. Use that account's key. If you know that it has ended, run "
            f"`llamalift down -s {machine.stack} --forget`."
        )
