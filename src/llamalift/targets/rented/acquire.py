"""TRANSITION."""

from llamalift.targets.acquire import acquire as acquire
from llamalift.targets.acquire import resume as resume
