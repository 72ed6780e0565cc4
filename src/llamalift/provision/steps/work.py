"""Steps for the user's own work on the host."""

from llamalift.provision.setup import Step

STEPS: tuple[Step, ...] = ()
