"""Moved."""  # TRANSITION

from llamalift.values.shape import HEAD_KINDS, HeadKind, head_architecture, head_kind

__all__ = ["HEAD_KINDS", "HeadKind", "head_architecture", "head_kind"]
