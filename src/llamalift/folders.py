"""The user's folders, outside any project. They follow the XDG variables."""

from pathlib import Path

import platformdirs


def state_folder() -> Path:
    """Return the folder of what must not be lost: Pulumi's state, keys and launch records."""
    return platformdirs.user_state_path("llamalift")


def cache_folder() -> Path:
    """Return the folder of what can be fetched or made again."""
    return platformdirs.user_cache_path("llamalift")


def local_cache_folder() -> Path:
    """Return the folder in which stacks on `local` share their models and engines."""
    return cache_folder() / "local"


def data_folder() -> Path:
    """Return the folder where stacks on `local` keep their settings and log."""
    return platformdirs.user_data_path("llamalift")
