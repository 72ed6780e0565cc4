"""TRANSITION."""

from llamalift.provision.engine.solver import find_build as find_build  # TRANSITION
