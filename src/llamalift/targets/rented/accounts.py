"""The cloud and the account that a machine belongs to, and what they say of it."""

import time

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import Cloud, Status
from llamalift.targets.errors import OtherAccount
from llamalift.values.machine import Machine

NOT_READABLE_YET = Status("booting", "not readable yet")
"""Of a machine that its cloud does not know, and that is too new to be taken for gone."""


def cloud_of(machine: Machine) -> Cloud:
    """Return the client of the machine's cloud, for its region."""
    return open_cloud(machine.cloud, machine.region)


def pin_name(machine: Machine) -> str:
    """Name the pin of its host key by id, since a cloud hands an old address to a new machine."""
    return f"{machine.cloud}-{machine.id}".lower()


def require_same_account(machine: Machine) -> None:
    """Refuse a key that is not of the machine's account, under which it would seem to be gone."""
    if not machine.account:
        return
    if set(machine.account.split()).isdisjoint(cloud_of(machine).account().split()):
        raise OtherAccount(
            f"{machine} was launched by another {machine.cloud} account than this key's, and may "
            "still be billing.",
            remedy="Use that account's key. If you know that it has ended, run "
            f"`llamalift down -s {machine.stack} --forget`.",
        )


def describe_remnant(status: Status) -> str:
    """Say what a container that has stopped, and is not deleted, still costs."""
    if not status.price:
        return f"{status.detail} and not deleted, at no cost"
    return f"{status.detail} and not deleted, so its disk bills ${status.price * 24:.2f} a day"


def ask_status(machine: Machine, cloud: Cloud | None = None) -> Status:
    """Ask the cloud. A machine is `gone` only on a definite answer, from its own account."""
    if machine.id is None:
        return Status("booting", "launch not confirmed")
    cloud = cloud or cloud_of(machine)
    if status := cloud.status(machine.id):
        return status
    # A new machine may not be readable yet, so "not found" takes a second opinion.
    require_same_account(machine)
    for listed in cloud.billing():
        if listed.id == machine.id:
            return listed.status
    if time.time() - machine.launched_at < machine.lag:
        return NOT_READABLE_YET
    return Status("gone", "unknown to the cloud")
