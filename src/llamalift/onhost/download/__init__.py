"""Checked downloads that resume."""
