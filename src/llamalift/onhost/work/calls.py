"""The agent's calls for the user's own work on the host."""

from collections.abc import Callable
from typing import Any

from llamalift.onhost.work import file_stream, jobs, keep_timer, packages

CALLS: dict[str, Callable[..., Any]] = {
    "scan": file_stream.scan,
    "lacking": file_stream.lacking,
    "give_files": file_stream.give,
    "take_files": file_stream.take,
    "runs": jobs.listing,
    "start_run": jobs.start,
    "follow_run": jobs.follow,
    "stop_run": jobs.stop,
    "choose_packages": packages.choose,
    "restored": keep_timer.restored,
    "keep_arm": keep_timer.arm,
    "keep_disarm": keep_timer.disarm,
    "keep_fault": keep_timer.find_fault,
    "keep_renew": keep_timer.renew,
    "keep_place": keep_timer.make_place,
    "keep_now": keep_timer.copy_now,
    "keep_copy": keep_timer.copy,
    "keep_loop": keep_timer.loop,
}
JOBS: dict[str, Callable[..., Any]] = {"packages": packages.install, "keep": keep_timer.restore}
