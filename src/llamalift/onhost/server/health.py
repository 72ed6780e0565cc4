"""Old names."""  # TRANSITION

from llamalift.onhost.server.checks.health import LEFT_THE_GPU

__all__ = ["LEFT_THE_GPU"]
