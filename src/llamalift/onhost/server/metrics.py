"""Old names."""  # TRANSITION

from llamalift.onhost.server.checks.metrics import read_token_mark as tokens

__all__ = ["tokens"]
