"""Keeping Pulumi on llamalift's Python in a project whose Pulumi.yaml names no toolchain.

From 3.227 on, Pulumi then picks uv or Poetry by the files in any parent folder, and ignores
PULUMI_PYTHON_CMD. No variable or flag prevents that, only the project's file.
"""

import io
from pathlib import Path

from llamalift.debug import log_swallowed
from llamalift.errors import LlamaliftError
from llamalift.files import write_whole
from llamalift.infra.driver.install.installer import Pulumi

_GUESSES_SINCE = "3.227.0"
_CONFIG_FOLDER = ".llamalift/config"
_SETTING = "`toolchain: pip` under `runtime.options`"


def pin_toolchain(root: Path, pulumi: Pulumi) -> str | None:
    """Name pip in the Pulumi.yaml of a project that `init` made. Return a note if that was new."""
    if not pulumi.is_at_least(_GUESSES_SINCE):
        return None
    path = root / "Pulumi.yaml"
    text = _with_toolchain(path)
    if text is None:
        return None
    try:
        write_whole(path.resolve(), text, path.stat().st_mode & 0o777)
    except OSError as error:
        raise LlamaliftError(
            f"This Pulumi may pick another Python than llamalift's, and {path} cannot be written "
            f"({error.strerror}). Add {_SETTING} there."
        ) from None
    return f"Added {_SETTING} in Pulumi.yaml, so that Pulumi uses llamalift's Python. Commit it."


def _with_toolchain(path: Path) -> str | None:
    """Return the file's new text, or None if it is to stay as it is."""
    # Late, since only a newer Pulumi needs it.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1000
    try:
        settings = yaml.load(path)
        # A program of the user's own may rely on the toolchain that Pulumi picks.
        if settings["stackConfigDir"] != _CONFIG_FOLDER:
            return None
        if settings["runtime"] == "python":
            settings["runtime"] = {"name": "python"}
        options = settings["runtime"].setdefault("options", {})
        if "toolchain" in options:
            return None
        options["toolchain"] = "pip"
    except (OSError, YAMLError, KeyError, TypeError, AttributeError) as error:
        log_swallowed(error)
        return None  # Pulumi says what is wrong with it
    text = io.StringIO()
    yaml.dump(settings, text)
    return text.getvalue()
