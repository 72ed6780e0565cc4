"""Moved."""  # TRANSITION

from llamalift.values.catalog.flags import (
    GONE,
    FlagTable,
    expand_changes,
    flag_tables,
    listed_options,
    read_usage,
)

__all__ = ["GONE", "FlagTable", "expand_changes", "flag_tables", "listed_options", "read_usage"]
