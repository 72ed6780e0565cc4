"""The server's log: writing it within a bound, following it, and what it says of an ending."""

from llamalift.onhost.server.logs.follow import Tail  # TRANSITION

JOB_OUTPUT = "job/output.log"  # TRANSITION
__all__ = ["JOB_OUTPUT", "Tail"]
