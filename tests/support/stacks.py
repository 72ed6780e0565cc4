"""Stacks for the tests of workflows: launch records and Pulumi's state, made without Pulumi."""

import time

from llamalift.clouds import open_cloud
from llamalift.infra.properties import KEYS, MACHINE, SERVER
from llamalift.infra.state import PulumiState, parse_state
from llamalift.project import records
from llamalift.targets.kinds import target_for
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.workflows.stack import Stack
from tests.support.plans import plan


def rent(project, cloud, stack="dev", name="llama", **changes):
    """Start a QuantaCloud machine with no host behind it, and record it as the stack's."""
    rental = cloud.stranger()
    offers = open_cloud("quantacloud").offers(plan().machine)
    fields = {
        "id": rental.id,
        "token": rental.id,
        "offer": next(each for each in offers if (each.gpu, each.gpus) == ("rtx-a6000", 1)),
        "launched_at": time.time() - 3600,
        **changes,
    }
    return records.save(project, machine(project, stack, name, cloud="quantacloud", **fields))


def machine(project, stack="dev", name="llama", **changes):
    fields = {"cloud": "local", "id": name, "label": project.label(stack, name), **changes}
    return Machine(stack=stack, name=name, **fields)


def check_offers(plan):
    """Return the offers that a plan could be served on. That needs nothing of a project."""
    return target_for(None, plan, Intent()).check_offers(plan)


def unknown_to_pulumi(project, name="dev"):
    return Stack(project, name, PulumiState())


def state_with(*machines, **server_inputs):
    """Return a state with each machine and its keys; with `server_inputs`, its server too."""
    resources = []
    for each in machines:
        keys = {"api_key": f"key of {each.name}", "ssh_key": f"ssh key of {each.name}"}
        resources += [
            resource(KEYS, each.name, outputs=keys),
            resource(MACHINE, each.name, outputs={"machine": each.plain()}),
        ]
        if server_inputs:
            inputs = {"machine": each.plain(), **server_inputs}
            resources.append(resource(SERVER, each.name, inputs=inputs, outputs={"ready": True}))
    return parse_state({"resources": resources})


def resource(kind, name, **fields):
    return {"urn": f"urn:pulumi:dev::llamalift::{kind}::{name}", "type": kind, **fields}
