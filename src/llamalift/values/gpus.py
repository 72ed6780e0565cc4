"""Moved."""  # TRANSITION

from llamalift.values.catalog.gpus import (
    COMMON,
    MEMORY_MIB,
    capability,
    find,
    find_card,
    has_size,
    is_amd,
    is_named,
    is_slice,
    memory_mib,
    split_size,
    suggest_gpu,
)

__all__ = [
    "COMMON",
    "MEMORY_MIB",
    "capability",
    "find",
    "find_card",
    "has_size",
    "is_amd",
    "is_named",
    "is_slice",
    "memory_mib",
    "split_size",
    "suggest_gpu",
]
