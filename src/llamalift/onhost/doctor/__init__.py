"""Surveying a host for `doctor`."""
