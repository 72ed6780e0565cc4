"""TRANSITION."""

from llamalift.project.keys import find_ssh_key

known_key = find_ssh_key  # TRANSITION
