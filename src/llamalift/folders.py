"""The user's folders, outside any project. They follow the XDG variables."""

from pathlib import Path

import platformdirs


def state_folder() -> Path:
    """What must not be lost: Pulumi's state, passphrases, keys and launch records."""
    return platformdirs.user_state_path("llamalift")


def cache_folder() -> Path:
    """What can be fetched or made again."""
    return platformdirs.user_cache_path("llamalift")


def data_folder() -> Path:
    """Where stacks on `local` keep their engine, models and log."""
    return platformdirs.user_data_path("llamalift")
