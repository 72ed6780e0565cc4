"""Moved."""  # TRANSITION

from llamalift.plan.model_options.purpose import Purpose

__all__ = ["Purpose"]
