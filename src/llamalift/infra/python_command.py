"""The name that the first release's `pulumi-python` launcher imports.

A shell that ran `llamalift env` before an upgrade uses that launcher until a command rewrites it.
"""

from llamalift.infra.driver.install.python_command import main

__all__ = ["main"]
