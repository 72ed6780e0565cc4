"""Renting and stopping below Pulumi, as its plugin does."""

import threading
import time

from llamalift.clouds import lambda_cloud
from llamalift.project import records
from llamalift.project.keys import project_ssh_key
from llamalift.targets import polling
from llamalift.targets.rented.acquire import acquire
from llamalift.targets.rented.launch import Request
from llamalift.targets.rented.release import release
from llamalift.values.progress import ignore
from tests.support.plans import plan

TIMEOUTS = {"lag": 0.2, "boot": 30, "ssh": 30, "stop": 30}


def up(project, stack="dev", report=ignore, warn=ignore, timeouts=None, guard=None, **machine):
    wanted = plan(machine=machine, timeouts=TIMEOUTS | (timeouts or {}), guard=guard or {})
    key, lock = project_ssh_key(project), project.lock_file(stack)
    return acquire(
        Request(project, stack, "llama", wanted, key, report, threading.Event(), lock, warn)
    )


def down(project, stack="dev"):
    for machine in records.load(project, stack):
        release(project, machine, ignore)


def hurry(change=setattr):
    """Shorten the client's pauses. Lambda's stand-in must then be without its rate limits."""
    sleep = time.sleep
    change(time, "sleep", lambda seconds: sleep(min(seconds, 0.005)))
    change(polling.poll, "__defaults__", (0.02, None, 0.001))
    for name in ("REQUEST_SECONDS", "LAUNCH_SECONDS"):
        change(lambda_cloud, name, 0)
