"""Keeping gRPC's remarks about forks out of the output.

Where Python starts a subprocess by fork, as on macOS, gRPC logs a line each time. Its fork support
is for children that go on using gRPC, and llamalift has none.
"""

import os

FORK_VARIABLE = "GRPC_ENABLE_FORK_SUPPORT"


def silence_fork_logs() -> None:
    """Turn gRPC's fork support off. This works only before grpc is imported."""
    os.environ.setdefault(FORK_VARIABLE, "0")
