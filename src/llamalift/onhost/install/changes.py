"""Moved."""  # TRANSITION

from llamalift.onhost.install.debian.changes import lists_stack

lists = lists_stack
