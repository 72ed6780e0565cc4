"""What workflows/keys.py replaces."""  # TRANSITION

from llamalift.workflows.stack import StackState


def serving_key(state: StackState) -> str:
    """After a rotation that failed, the server still has the key from before."""
    state.served()
    assert state.server is not None
    return str(state.server["inputs"]["api_key"])
