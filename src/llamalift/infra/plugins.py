"""pulumi-command's plugin, which only stacks with hooks need."""

import os
import platform
import pwd
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from llamalift.errors import LlamaliftError
from llamalift.files import file_sha256, read_json
from llamalift.spec.stack import Mirrors

_NO_DOWNLOADS = "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"


def _installed_sdks() -> dict[str, str]:
    """The version of each provider's plugin that a Python package asks for."""
    marks = (mark for folder in sys.path for mark in Path(folder).glob("pulum*/pulumi-plugin.json"))
    return {
        each["name"]: each.get("version", "") for each in map(read_json, marks) if "name" in each
    }


def plugin_variables() -> dict[str, str]:
    """Pulumi would fetch the plugin for any stack, merely because its package is installed.

    Whoever has installed other providers' packages needs those downloads, and so keeps them.
    """
    return {} if set(_installed_sdks()) - {"command"} else {_NO_DOWNLOADS: "true"}


def require_command_plugin(mirrors: Mirrors, timeout: float) -> None:
    version = _installed_sdks()["command"]
    # Pulumi looks in the account's home, whatever HOME says.
    home = Path(os.environ.get("PULUMI_HOME") or f"{pwd.getpwuid(os.getuid()).pw_dir}/.pulumi")
    folder = home / "plugins" / f"resource-command-v{version}"
    whole = folder.is_dir() and not folder.with_name(f"{folder.name}.partial").exists()
    if whole or shutil.which("pulumi-resource-command"):
        return
    argv = ["pulumi", "plugin", "install", "resource", "command", version]
    try:
        done = subprocess.run(
            [*argv, *_source(mirrors, version)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        reason = done.stderr.strip().rpartition("\n")[2] if done.returncode else None
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    if reason is not None:
        raise LlamaliftError(
            f"The stack's hooks need Pulumi's command plugin {version}, which cannot be installed "
            f"({reason[:300]}). Check the network, or set mirrors.command_plugin. No machine was "
            "launched or changed."
        )


def _source(mirrors: Mirrors, version: str) -> list[str]:
    mirror, checksum = mirrors.command_plugin, mirrors.command_plugin_sha256
    if not (mirror and mirror.startswith("file:")):
        flags = {"server": mirror, "checksum": checksum}
        return [f"--{flag}={value}" for flag, value in flags.items() if value]
    arch = "amd64" if platform.machine() == "x86_64" else "arm64"
    name = f"pulumi-resource-command-v{version}-{sys.platform}-{arch}.tar.gz"
    archive = Path(unquote(urlsplit(mirror).path), name)
    # Pulumi checks only what it downloads.
    if checksum and file_sha256(archive) != checksum:
        raise OSError(f"{archive} has another SHA-256 than mirrors.command_plugin_sha256")
    return ["--file", str(archive)]
