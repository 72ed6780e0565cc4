"""Old names."""  # TRANSITION

from llamalift.onhost.system.processes import is_suspended

__all__ = ["is_suspended"]
