"""Finding the llama.cpp engines on a host, llamalift's or not, and looking each one over."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from llamalift.debug import suppress
from llamalift.onhost.install.engine import EngineSettings, ask_engine, build_environment
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.logs import evidence
from llamalift.onhost.server.logs.evidence import LOG_BYTES, read_log_ends
from llamalift.onhost.server.strays import MONITOR_MODULE
from llamalift.onhost.system import gpus
from llamalift.onhost.system.paths import ROOTS_HOME, USERS_HOME, Paths
from llamalift.onhost.system.shell import answer, capture, exists, read_text, search_path, sudo

_LAYER_FLAGS = ("-ngl", "--gpu-layers", "--n-gpu-layers")
# A backend is a library of its own, or in a static build shows in what that links to.
_BACKENDS = {
    "CUDA": r"libggml-cuda|libcudart|libcuda\.so",
    "ROCm": r"libggml-hip|libamdhip",
    "Vulkan": r"libggml-vulkan|libvulkan",
    "Metal": r"libggml-metal",
    "SYCL": r"libggml-sycl",
}
_FIND_BINDINGS = "import importlib.util as u; print(u.find_spec('llama_cpp').origin)"
_LONGEST_LISTING = 8000


class _Findings(TypedDict, total=False):
    bindings: bool
    listing: str
    backends: list[str]
    missing: list[str]
    running: bool
    layers: str | None
    device: str | None
    variables: dict[str, str] | None
    container_gpus: bool | None
    log: str


class FoundEngine(_Findings):
    """An engine on the host. `proof.host_checks.Engine` has the same keys, and explains them."""

    name: str


class EndedServer(TypedDict):
    """A container or a unit in which a llama-server has ended."""

    name: str
    log: str


def find_engines(root: Path, program: str | None) -> list[FoundEngine]:
    """Return the engine that is named; or those that run; or else those on PATH."""
    if program:
        path = shutil.which(os.path.expanduser(program), path=search_path())
        if path is None:
            raise HostError(f"The host has no program {program}.", remedy="Check --engine.")
        named = examine_engine(root, _engine_at(os.path.abspath(path)))
        return [each for each in _find_processes(root) if each["name"] == named["name"]] or [named]
    if running := [*_find_processes(root), *_find_containers()]:
        return running
    paths = [
        shutil.which(name, path=search_path()) for name in ("llama-server", "llama", "python3")
    ]
    idle = [_engine_at(path) for path in paths if path]
    return [examine_engine(root, each) for each in idle if _find_library_folders(each)]


def find_ended() -> list[EndedServer]:
    """Return the name and log of the last container, and the last unit, that ran a llama-server."""
    docker, containers = _inspect_containers("--filter=status=exited", "--filter=status=restarting")
    found: list[EndedServer] = []
    if last := max(containers, key=lambda each: each["State"]["FinishedAt"], default=None):
        log = capture([*docker, "logs", "--tail=5000", last["Id"]])[1]
        ending = evidence.describe_container_ending(last["State"])
        found.append({"name": last["Name"].lstrip("/"), "log": log + ending})
    if unit := evidence.find_last_unit():
        found.append(unit)
    return found


def examine_engine(root: Path, engine: EngineSettings) -> FoundEngine:
    """Return the devices that an engine sees, and its backends and missing libraries."""
    found: FoundEngine = {
        "name": engine.get("image") or engine["path"],
        "bindings": engine["kind"] == "bindings",
        "listing": ask_engine(root, engine, "--list-devices")[1][-_LONGEST_LISTING:],
    }
    if engine["kind"] == "image":
        return {**found, "container_gpus": True if engine["access"] else None}
    # A backend whose own libraries are missing is left out without a word.
    files = [each for folder in _find_library_folders(engine) for each in folder.glob("libggml-*")]
    programs = [engine["path"], *sorted({str(file.resolve()) for file in files})]
    links = capture(["ldd", *programs], env=build_environment(engine))[1] + " ".join(programs)
    return {
        **found,
        "backends": [name for name, pattern in _BACKENDS.items() if re.search(pattern, links)],
        "missing": sorted(set(re.findall(r"(?m)^\s*(?!libggml)(\S+) => not found", links))),
    }


def add_layer_settings(
    found: FoundEngine, argv: Sequence[str], variables: Mapping[str, str]
) -> None:
    """Add the layers and the device that a server was started with.

    Only these leave the host, since a command line may hold a key.
    """
    words = [part.replace("_", "-") for word in argv for part in word.split("=", 1)]

    def last(flags: Sequence[str]) -> str | None:
        values = [words[n + 1] for n, word in enumerate(words[:-1]) if word in flags]
        return values[-1][:40] if values else None

    by_variable = variables.get("LLAMA_ARG_N_GPU_LAYERS") or variables.get("N_GPU_LAYERS")
    # The bindings' launcher takes `serve` too, and with it a file of settings.
    has_file = "--config-file" in words or ("serve" in words and not _is_server(argv))
    in_file = "its settings file's" if has_file else None
    found["layers"] = last(_LAYER_FLAGS) or by_variable or in_file
    found["device"] = last(("-dev", "--device")) or variables.get("LLAMA_ARG_DEVICE")


def _engine_at(path: str) -> EngineSettings:
    name = Path(path).name
    if name == "llama":
        return {"kind": "program", "path": path, "subcommand": ["serve"]}
    return {"kind": "bindings" if name.startswith("python") else "program", "path": path}


def _is_server(argv: Sequence[str]) -> bool:
    name = Path(argv[0]).name
    return name == "llama-server" or (name == "llama" and list(argv[1:2]) == ["serve"])


def _is_bindings_server(argv: Sequence[str]) -> bool:
    if not Path(argv[0]).name.startswith("python"):
        return False
    has_launcher = any(re.search(r"llamalift/.*/launcher\.py$", word) for word in argv)
    return has_launcher or "llama_cpp.server" in argv


def _is_in_container(process: Path) -> bool:
    """Return whether the process has more ids than the agent, one for each namespace."""

    def count_ids(folder: Path) -> int:
        return len("".join(re.findall(r"NSpid:(.*)", read_text(folder / "status"))).split())

    return count_ids(process) > count_ids(Path("/proc/self"))


def _find_library_folders(engine: EngineSettings) -> list[Path]:
    if engine["kind"] == "bindings":
        origin = answer([engine["path"], "-c", _FIND_BINDINGS])
        return [Path(origin).parent / "lib"] if origin else []
    folder = Path(engine["path"]).resolve().parent
    return [folder, folder.parent / "lib"]


def _find_processes(root: Path) -> Iterator[FoundEngine]:
    for process in Path("/proc").glob("[0-9]*"):
        argv = read_text(process / "cmdline").split("\0")
        bindings = _is_bindings_server(argv)
        # One in a container is looked at through Docker.
        if not (bindings or _is_server(argv)) or _is_in_container(process):
            continue
        variables = _parse_variables(read_text(process / "environ").split("\0"))
        found: FoundEngine = {"name": argv[0], "bindings": bindings}
        with suppress(OSError):
            # Only the path that it was started by leads to its virtual environment.
            started = shutil.which(argv[0], path=variables.get("PATH")) or argv[0]
            path = os.path.join(os.readlink(process / "cwd"), started)
            path = os.path.normpath(path) if bindings else os.readlink(process / "exe")
            # The agent must not run another user's program.
            if os.geteuid() == process.stat().st_uid:
                found = examine_engine(root, _engine_at(path))
        add_layer_settings(found, argv, variables)
        log = (
            read_log_ends(process / "fd/2")
            or _read_parents_log(process)
            or _read_journal(process.name)
        )
        yield {
            **found,
            "running": True,
            "variables": gpus.pick_variables(variables) if variables else None,
            "log": log,
        }


def _read_parents_log(process: Path) -> str:
    """Return the log that the monitor writes for its server, or a router for its models."""
    parent = Path("/proc", "".join(re.findall(r"PPid:\s*(\d+)", read_text(process / "status"))))
    command = read_text(parent / "cmdline")
    if not re.search(MONITOR_MODULE, command) and not _is_server(command.split("\0")):
        return ""
    return read_log_ends(parent / "fd/2") or _read_parents_log(parent)


def _inspect_containers(*filters: str) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the command that reaches Docker, and what it knows of its llama-servers."""
    if not exists("docker"):
        return [], []
    refused, _ = capture(["docker", "ps", "--quiet"])
    docker = [*sudo(), "docker"] if refused else ["docker"]
    ids = answer([*docker, "ps", "--quiet", *filters]).split()
    containers = json.loads(answer([*docker, "inspect", *ids]) or "[]")
    return docker, [each for each in containers if Path(each["Path"]).name == "llama-server"]


def _find_containers() -> Iterator[FoundEngine]:
    docker, containers = _inspect_containers("--filter=status=running")
    for container in containers:
        variables = _parse_variables(container["Config"]["Env"] or [])
        host = container["HostConfig"]
        has_devices = any(host[key] for key in ("DeviceRequests", "Devices", "Privileged"))
        ask = [*docker, "exec", container["Id"], container["Path"], "--list-devices"]
        found: FoundEngine = {
            "name": container["Name"].lstrip("/"),
            "listing": capture(ask)[1][-_LONGEST_LISTING:],
            "running": True,
            "variables": gpus.pick_variables(variables),
            "container_gpus": has_devices or host["Runtime"] == "nvidia",
            "log": _read_stack_log(container["Name"]) or _read_docker_log(docker, container),
        }
        add_layer_settings(found, container["Args"], variables)
        yield found


def _read_stack_log(container: str) -> str:
    """Return the log of a container of llamalift's, which is a file in its stack's folder."""
    label = container.removeprefix("/llamalift-")
    if "/" in label:
        return ""
    homes = (Path.home() / USERS_HOME, ROOTS_HOME)
    return "".join(read_log_ends(Paths(home / label).log) for home in homes)


def _read_docker_log(docker: list[str], container: dict[str, Any]) -> str:
    since = ["--since", container["State"]["StartedAt"]]
    return _ends_of(capture([*docker, "logs", *since, container["Id"]])[1])


def _read_journal(pid: str) -> str:
    return _ends_of(answer(["journalctl", "--boot", "--quiet", "--output=cat", f"_PID={pid}"]))


def _ends_of(log: str) -> str:
    return log[:LOG_BYTES] + log[LOG_BYTES:][-LOG_BYTES:]


def _parse_variables(assignments: Sequence[str]) -> dict[str, str]:
    return {name: value for name, _, value in (each.partition("=") for each in assignments) if name}
