"""Renting and stopping below Pulumi, as its plugin does."""

import os
import threading
import time

from llamalift.clouds import lambda_cloud
from llamalift.clouds.runpod import logs
from llamalift.clouds.vast import quota
from llamalift.project import records
from llamalift.project.keys import project_ssh_key
from llamalift.targets import polling
from llamalift.targets.acquire import acquire
from llamalift.targets.bad_hosts import arrival
from llamalift.targets.kinds import target_for
from llamalift.targets.values import AcquireRequest
from llamalift.values.intent import Intent
from llamalift.values.machine import replica_name
from llamalift.values.progress import ignore
from tests.standins.images import default_mirrors
from tests.support.plans import plan

TIMEOUTS = {"lag": 0.2, "boot": 30, "ssh": 30, "stop": 30}


def up(project, stack="dev", report=ignore, warn=ignore, timeouts=None, guard=None, **machine):
    """Other keywords are the stack's `machine`, but for `intent`, `cancel` and `name`."""
    intent = machine.pop("intent", None) or Intent.from_variables(os.environ)
    cancel = machine.pop("cancel", None) or threading.Event()
    request = AcquireRequest(
        project=project,
        stack=stack,
        name=machine.pop("name", "llama"),
        plan=plan(
            machine=machine,
            timeouts=TIMEOUTS | (timeouts or {}),
            guard=guard or {},
            mirrors=default_mirrors(),
        ),
        intent=intent,
        private_key=project_ssh_key(project),
        report=report,
        cancel=cancel,
        lock_file=project.lock_file(stack),
        warn=warn,
    )
    return acquire(request)


def up_replicas(project, count=3, **options):
    """Rent that many side by side. Raises the first failure once all have ended."""
    names = [replica_name("llama", number + 1) for number in range(count)]
    outcomes = polling.side_by_side(lambda name: up(project, name=name, **options), names)
    return [outcome.result() for outcome in outcomes]


def down(project, stack="dev"):
    for machine in records.load(project, stack):
        release(project, machine)


def target(project, subject, **flags):
    return target_for(project, subject, Intent(**flags))


def status_of(project, machine):
    return target(project, machine).status(machine)


def has_ended(project, machine):
    return target(project, machine).has_ended(machine)


def release(project, machine, regardless=False, **flags):
    return target(project, machine, **flags).release(machine, ignore, regardless=regardless)


def hurry(change=setattr, tries_gpus=False):
    """Shorten the client's pauses. Lambda's stand-in must then be without its rate limits."""
    if not tries_gpus:
        # That takes longer than all the rest of a launch on a bare SSH server, which has no GPU.
        change(arrival, "needs_gpu", lambda plan: False)
    sleep = time.sleep
    change(time, "sleep", lambda seconds: sleep(min(seconds, 0.005)))
    change(polling.poll, "__defaults__", (0.02, None, 0.001))
    for name in ("REQUEST_SECONDS", "LAUNCH_SECONDS", "KEYS_FRESH_SECONDS"):
        change(lambda_cloud, name, 0)
    change(logs, "SILENCE_SECONDS", 0.02)
    change(quota, "FRESH_SECONDS", 0)
