"""Moved."""  # TRANSITION

from llamalift.values.lock import Fitted, LockedModel, ModelFile

__all__ = ["Fitted", "LockedModel", "ModelFile"]
