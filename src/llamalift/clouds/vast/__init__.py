"""Vast.ai: a market in which each offer is a container on one named host."""
