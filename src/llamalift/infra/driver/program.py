"""Which machines the project's Pulumi program declares, found out before it may rent any."""

import ast
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llamalift.debug import log_swallowed
from llamalift.files import fingerprint, write_whole
from llamalift.project.project import DEFAULT_NAME, Project

if TYPE_CHECKING:
    from llamalift.plan.plan import Plan

SURVEY_VARIABLE = "LLAMALIFT_SURVEY"
"""Names the folder in which the plugin leaves the plan of each machine during a preview."""

_STANDARD_IMPORTS = {"import pulumi", "from llamalift import LlamaServer"}
_STANDARD_SERVER = f"server = LlamaServer.from_stack_file('{DEFAULT_NAME}')"
_STANDARD_EXPORTS = {
    f"pulumi.export('{output}', server.{output})": output
    for output in ("base_url", "api_key", "models", "machine", "proof", "replicas")
}


@dataclass(frozen=True)
class Ports:
    """Where the program and the plugin listen. Pulumi itself starts one that has no port."""

    program: int | None = None
    plugin: int | None = None

    def as_arguments(self) -> list[str]:
        """Return the flags with which the Automation API names an inline program."""
        if self.program is None:
            return []
        return [f"--client=127.0.0.1:{self.program}", "--exec-kind=auto.inline"]

    def as_variables(self) -> dict[str, str]:
        """Return the variable that has Pulumi attach to a provider which is running."""
        if self.plugin is None:
            return {}
        return {"PULUMI_DEBUG_PROVIDERS": f"llamalift:{self.plugin}"}


NO_PORTS = Ports()


def read_yaml(path: Path) -> dict[str, Any]:
    """Read one of Pulumi's own files. What is wrong with it is left for Pulumi to say."""
    # Late, since most runs of the plugin read no YAML.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        content = YAML(typ="safe", pure=True).load(path)
    except (OSError, ValueError, YAMLError) as error:
        log_swallowed(error)
        return {}
    return content if isinstance(content, dict) else {}


def read_settings(project: Project) -> dict[str, Any]:
    """Return what the project's Pulumi.yaml holds."""
    return read_yaml(project.root / "Pulumi.yaml")


def program_path(project: Project) -> Path:
    """Return the program's folder, or its file, as Pulumi.yaml names it."""
    return project.root / str(read_settings(project).get("main") or ".")


def is_standard(project: Project) -> bool:
    """Return whether the program is as `init` wrote it: the stack file's server, and no more."""
    return read_standard_outputs(project) is not None


def read_standard_outputs(project: Project) -> list[str] | None:
    """Return the outputs that the program exports, or None unless it is the standard program."""
    try:
        module = ast.parse((program_path(project) / "__main__.py").read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        log_swallowed(error)
        return None
    body = module.body[1:] if ast.get_docstring(module) else module.body
    statements = [ast.unparse(each) for each in body]
    known = {*_STANDARD_IMPORTS, *_STANDARD_EXPORTS}
    if [each for each in statements if each not in known] != [_STANDARD_SERVER]:
        return None
    return [_STANDARD_EXPORTS[each] for each in statements if each in _STANDARD_EXPORTS]


def record_declared(folder: Path, name: str, plan: dict[str, Any]) -> None:
    """Leave a machine's plan for `read_declared`. It may hold a signed URL."""
    path = folder / f"{fingerprint(name)}.json"
    write_whole(path, json.dumps({"name": name, "plan": plan}), 0o600)


def read_declared(folder: Path) -> "dict[str, Plan]":
    """Return the plans that the plugin left, by name, with the stack file's server first."""
    # Late, so that `export_ahead` can start before the planning modules are loaded.
    from llamalift.plan.plan import Plan
    from llamalift.values.machine import split_replica_name

    found = [json.loads(path.read_bytes()) for path in folder.glob("*.json")]
    found.sort(key=lambda each: split_replica_name(each["name"]))
    found.sort(key=lambda each: split_replica_name(each["name"])[0] != DEFAULT_NAME)
    return {each["name"]: Plan(**each["plan"]) for each in found}
