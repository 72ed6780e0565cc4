"""TRANSITION."""

import sys

from llamalift.provision.engine.registry import list_tags as list_tags  # TRANSITION

sys.modules[__name__] = sys.modules[list_tags.__module__]  # TRANSITION
