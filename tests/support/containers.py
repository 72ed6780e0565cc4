"""Containers that a cloud's stand-in has launched, with no host behind them."""

import time

from llamalift.clouds import open_cloud
from llamalift.plan.offers import with_disk
from llamalift.project import records
from llamalift.project.keys import project_ssh_key, public_key
from llamalift.targets.rented.launch import make_launch_request
from llamalift.values.clouds import CLOUDS
from tests.support.plans import plan
from tests.support.stacks import machine

CONTAINER_CLOUDS = [name for name, row in CLOUDS.items() if row.rents_containers]


def launch_container(project, name, stack="dev", **changes):
    """Launch the cloud's cheapest offer, and record it as the stack's machine of an hour ago."""
    wanted, client = plan(machine={"cloud": name}), open_cloud(name)
    offer = with_disk(wanted, min(client.offers(wanted.machine), key=lambda each: each.price))
    key = public_key(project_ssh_key(project))
    new = machine(project, stack, cloud=name, id=None, offer=offer, public_key=key, token=stack)
    order = make_launch_request(new, wanted, new.token, "ubuntu:22.04")
    launched = {"id": client.launch(order, client.prepare(order)), "account": client.account()}
    changes = {**launched, "launched_at": time.time() - 3600, **changes}
    return records.save(project, new.model_copy(update=changes))
