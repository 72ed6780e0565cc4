"""Asking the cache on this computer for a model, without an agent."""

from llamalift.folders import local_cache_folder
from llamalift.onhost.download.checked_file import CheckedFile
from llamalift.plan.part import Part


def is_cached(part: Part) -> bool:
    """Return whether a stack on `local` would find all of the part's files, and download none."""
    cache = local_cache_folder()
    return all(CheckedFile.under(cache, file).is_whole() for file in part.host_files())
