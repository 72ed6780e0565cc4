"""What helps to choose a machine: the clouds, their offers, and the ceiling on speed."""
