"""Unsealing the stack's state while Python still imports the rest of `status`.

So this module must import nothing that is slow to load.
"""

from llamalift.infra.driver.checkpoint import derive_key_ahead

__all__ = ["derive_key_ahead"]
