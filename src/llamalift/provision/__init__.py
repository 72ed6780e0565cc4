"""Hosts, their facts, and the steps that turn one into a proven server."""
