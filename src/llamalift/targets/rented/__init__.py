"""Machines that are rented from a cloud."""
