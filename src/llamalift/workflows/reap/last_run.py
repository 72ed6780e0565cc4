"""TRANSITION: use project.reap_state."""

from llamalift.project.reap_state import last_success as last_success  # TRANSITION
from llamalift.project.reap_state import note_success as note_success  # TRANSITION
