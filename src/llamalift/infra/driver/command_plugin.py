"""pulumi-command's plugin, which only stacks with hooks need."""

import os
import platform
import pwd
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import file_sha256, read_json
from llamalift.infra.driver.install.installer import find_pulumi
from llamalift.infra.properties import SERVER, plain
from llamalift.project.project import Project
from llamalift.values.progress import ignore

if TYPE_CHECKING:
    from llamalift.spec.stack import Mirrors, Timeouts

_PROVIDER = "pulumi:providers:command"
_NO_DOWNLOADS = "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION"


def _installed_sdks() -> dict[str, str]:
    """Return the version of each provider's plugin that a Python package asks for."""
    marks = (mark for folder in sys.path for mark in Path(folder).glob("pulum*/pulumi-plugin.json"))
    return {
        each["name"]: each.get("version", "") for each in map(read_json, marks) if "name" in each
    }


def plugin_variables() -> dict[str, str]:
    """Return the variables that keep Pulumi from fetching plugins by itself.

    It would fetch this one for any stack, merely because its package is installed. Whoever has
    installed other providers' packages needs those downloads, and so keeps them.
    """
    return {} if set(_installed_sdks()) - {"command"} else {_NO_DOWNLOADS: "true"}


def require_command_plugin(mirrors: "Mirrors", timeout: float) -> None:
    """Install the plugin that the program's hooks need, unless it is there."""
    version = _installed_sdks()["command"]
    if not _is_installed(version):
        _install(str(find_pulumi(mirrors.conda, ignore).program), version, mirrors, timeout)


def require_plugins_of_state(
    pulumi: Path, project: Project, stack: str, deployment: dict[str, Any]
) -> None:
    """Install the versions of the plugin that a stack's state names.

    A refresh and a destroy load them without running the program, on a computer that may never
    have run it.
    """
    resources = plain(deployment.get("resources") or [])
    providers = [each.get("inputs", {}) for each in resources if each["type"] == _PROVIDER]
    for version in sorted({each.get("version") or "" for each in providers}):
        version = version or _installed_sdks()["command"]
        if not _is_installed(version):
            mirrors, timeouts = _settings_of(project, stack, resources)
            _install(str(pulumi), version, mirrors, 5 * timeouts.stall)


def _settings_of(
    project: Project, stack: str, resources: list[dict[str, Any]]
) -> "tuple[Mirrors, Timeouts]":
    """Return the stack file's mirrors and timeouts, or without one those of the last `up`."""
    # Slow to load, and `export_ahead` has no use for them.
    from llamalift.spec.load import load_sections
    from llamalift.spec.stack import FetchSections, Mirrors, Timeouts

    with suppress(BadInput):
        spec = load_sections(FetchSections, project.stack_file(stack))
        return spec.mirrors, spec.timeouts
    plans = [each["inputs"]["plan"] for each in resources if each["type"] == SERVER]
    plan = plans[0] if plans else {}
    return Mirrors(**plan.get("mirrors", {})), Timeouts(**plan.get("timeouts", {}))


def _is_installed(version: str) -> bool:
    # Pulumi looks in the account's home, whatever HOME says.
    home = Path(os.environ.get("PULUMI_HOME") or f"{pwd.getpwuid(os.getuid()).pw_dir}/.pulumi")
    folder = home / "plugins" / f"resource-command-v{version}"
    whole = folder.is_dir() and not folder.with_name(f"{folder.name}.partial").exists()
    return whole or bool(shutil.which("pulumi-resource-command"))


def _install(pulumi: str, version: str, mirrors: "Mirrors", timeout: float) -> None:
    argv = [pulumi, "plugin", "install", "resource", "command", version]
    try:
        done = subprocess.run(
            [*argv, *_source(mirrors, version)],
            env={**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"},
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
            "launched."
        )


def _source(mirrors: "Mirrors", version: str) -> list[str]:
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
