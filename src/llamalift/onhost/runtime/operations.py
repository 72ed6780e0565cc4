"""The old place of `system.operations`."""  # TRANSITION

from llamalift.onhost.system.operations import Operation as Job
from llamalift.onhost.system.operations import detach, end
from llamalift.onhost.system.operations import list_running as busy

__all__ = ["Job", "busy", "detach", "end"]
