"""Moved."""  # TRANSITION

from llamalift.onhost.install.debian.apt import install as install
from llamalift.onhost.install.debian.apt import undo_changes

undo = undo_changes
