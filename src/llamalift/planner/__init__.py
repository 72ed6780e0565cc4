"""From a stack file and its lock to a plan, with the checks that come before renting."""
