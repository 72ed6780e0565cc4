"""Frozen values that pass between the layers."""
