"""Turning the results of workflows into text."""
