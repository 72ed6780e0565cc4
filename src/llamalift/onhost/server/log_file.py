"""Old names."""  # TRANSITION

from llamalift.onhost.server.logs.bounded import BoundedLog

__all__ = ["BoundedLog"]
