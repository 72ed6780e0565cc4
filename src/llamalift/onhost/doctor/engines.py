"""Finding the llama.cpp engines on a host, ours or not, and looking each one over."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from llamalift.debug import suppress
from llamalift.onhost.install import engine
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import evidence
from llamalift.onhost.server.evidence import LOG_BYTES, log_of
from llamalift.onhost.server.strays import MONITOR_MODULE
from llamalift.onhost.system import gpus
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
_WHERE = "import importlib.util as u; print(u.find_spec('llama_cpp').origin)"


def find(root: Path, program: str | None) -> list[dict[str, Any]]:
    """The one that is named; or those that run; or else those on PATH."""
    if program:
        path = shutil.which(os.path.expanduser(program), path=search_path())
        if path is None:
            raise HostError(f"The host has no program {program}. Check --engine.")
        named = examine(root, _engine(os.path.abspath(path)))
        return [each for each in _processes(root) if each["name"] == named["name"]] or [named]
    if running := [*_processes(root), *_containers()]:
        return running
    paths = [
        shutil.which(name, path=search_path()) for name in ("llama-server", "llama", "python3")
    ]
    idle = [_engine(path) for path in paths if path]
    return [examine(root, each) for each in idle if _library_folders(each)]


def find_ended() -> list[dict[str, str]]:
    """Return the name and log of the last container, and the last unit, that ran a llama-server."""
    docker, containers = _llama_containers("--filter=status=exited", "--filter=status=restarting")
    found = []
    if last := max(containers, key=lambda each: each["State"]["FinishedAt"], default=None):
        log = capture([*docker, "logs", "--tail=5000", last["Id"]])[1]
        ending = evidence.container_ending(last["State"])
        found.append({"name": last["Name"].lstrip("/"), "log": log + ending})
    if unit := evidence.last_unit():
        found.append(unit)
    return found


def examine(root: Path, found: engine.Engine) -> dict[str, Any]:
    described = {
        "name": found.get("image") or found["path"],
        "bindings": found["kind"] == "bindings",
    }
    described["listing"] = engine.ask(root, found, "--list-devices")[1][-8000:]
    if found["kind"] == "image":
        return {**described, "container_gpus": bool(found["access"]) or None}
    # A backend whose own libraries are missing is left out without a word.
    files = [each for folder in _library_folders(found) for each in folder.glob("libggml-*")]
    programs = [found["path"], *sorted({str(file.resolve()) for file in files})]
    links = capture(["ldd", *programs], env=engine.environment(found))[1] + " ".join(programs)
    return {
        **described,
        "backends": [name for name, sign in _BACKENDS.items() if re.search(sign, links)],
        "missing": sorted(set(re.findall(r"(?m)^\s*(?!libggml)(\S+) => not found", links))),
    }


def layer_setting(argv: Sequence[str], variables: Mapping[str, str]) -> dict[str, Any]:
    """Only these leave the host, since a command line may hold a key."""
    words = [part.replace("_", "-") for word in argv for part in word.split("=", 1)]

    def last(flags: Sequence[str]) -> str | None:
        values = [words[n + 1] for n, word in enumerate(words[:-1]) if word in flags]
        return values[-1][:40] if values else None

    by_variable = variables.get("LLAMA_ARG_N_GPU_LAYERS") or variables.get("N_GPU_LAYERS")
    # The bindings' launcher takes `serve` too, and with it a file of settings.
    has_file = "--config-file" in words or ("serve" in words and not _is_server(argv))
    in_file = "its settings file's" if has_file else None
    return {
        "layers": last(_LAYER_FLAGS) or by_variable or in_file,
        "device": last(("-dev", "--device")) or variables.get("LLAMA_ARG_DEVICE"),
    }


def _engine(path: str) -> engine.Engine:
    name = Path(path).name
    if name == "llama":
        return {"kind": "program", "path": path, "subcommand": ["serve"]}
    return {"kind": "bindings" if name.startswith("python") else "program", "path": path}


def _is_server(argv: Sequence[str]) -> bool:
    name = Path(argv[0]).name
    return name == "llama-server" or (name == "llama" and list(argv[1:2]) == ["serve"])


def _library_folders(found: engine.Engine) -> list[Path]:
    if found["kind"] == "bindings":
        origin = answer([found["path"], "-c", _WHERE])
        return [Path(origin).parent / "lib"] if origin else []
    folder = Path(found["path"]).resolve().parent
    return [folder, folder.parent / "lib"]


def _processes(root: Path) -> Iterator[dict[str, Any]]:
    for process in Path("/proc").glob("[0-9]*"):
        argv = read_text(process / "cmdline").split("\0")
        python = Path(argv[0]).name.startswith("python")
        launcher = any(re.search(r"llamalift/.*/launcher\.py$", word) for word in argv)
        bindings = python and ("llama_cpp.server" in argv or launcher)
        if not (bindings or _is_server(argv)):
            continue
        # A container's process has a second id, and is looked at through Docker.
        ids = [
            re.findall(r"NSpid:(.*)", read_text(p / "status"))
            for p in (process, Path("/proc/self"))
        ]
        if len("".join(ids[0]).split()) > len("".join(ids[1]).split()):
            continue
        variables = _variables(read_text(process / "environ").split("\0"))
        found: dict[str, Any] = {"name": argv[0], "bindings": bindings}
        with suppress(OSError):
            # Only the path that it was started by leads to its virtual environment.
            started = shutil.which(argv[0], path=variables.get("PATH")) or ""
            path = os.path.join(os.readlink(process / "cwd"), started or argv[0])
            path = os.path.normpath(path) if bindings else os.readlink(process / "exe")
            # Another user's program is not ours to run.
            if os.geteuid() == process.stat().st_uid:
                found = examine(root, _engine(path))
        yield {
            **found,
            **layer_setting(argv, variables),
            "running": True,
            "variables": gpus.variables(variables) if variables else None,
            "log": log_of(process / "fd/2") or _parents_log(process) or _journal(process.name),
        }


def _parents_log(process: Path) -> str:
    """Our sentry writes the log for its server, and a router for its models."""
    parent = Path("/proc", "".join(re.findall(r"PPid:\s*(\d+)", read_text(process / "status"))))
    command = read_text(parent / "cmdline")
    if not re.search(MONITOR_MODULE, command) and not _is_server(command.split("\0")):
        return ""
    return log_of(parent / "fd/2") or _parents_log(parent)


def _llama_containers(*filters: str) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the command that reaches Docker, and what it knows of its llama-servers."""
    if not exists("docker"):
        return [], []
    docker = [*(sudo() if capture(["docker", "ps", "--quiet"])[0] else []), "docker"]
    ids = answer([*docker, "ps", "--quiet", *filters]).split()
    containers = json.loads(answer([*docker, "inspect", *ids]) or "[]")
    return docker, [each for each in containers if Path(each["Path"]).name == "llama-server"]


def _containers() -> Iterator[dict[str, Any]]:
    docker, containers = _llama_containers("--filter=status=running")
    for container in containers:
        variables, host = _variables(container["Config"]["Env"] or []), container["HostConfig"]
        given = host["DeviceRequests"] or host["Devices"] or host["Privileged"]
        ask = [*docker, "exec", container["Id"], container["Path"], "--list-devices"]
        # One of ours logs to a file in its stack's folder, and not through Docker.
        label = container["Name"].removeprefix("/llamalift-")
        logs = [
            home / label / "server/log"
            for home in (Path.home() / ".llamalift", Path("/var/lib/llamalift"))
        ]
        own = "".join(log_of(path) for path in logs if "/" not in label)
        yield {
            "name": container["Name"].lstrip("/"),
            "listing": capture(ask)[1][-8000:],
            **layer_setting(container["Args"], variables),
            "running": True,
            "variables": gpus.variables(variables),
            "container_gpus": bool(given or host["Runtime"] == "nvidia"),
            "log": own or _since_start(docker, container),
        }


def _since_start(docker: list[str], container: dict[str, Any]) -> str:
    since = ["--since", container["State"]["StartedAt"]]
    return _ends_of(capture([*docker, "logs", *since, container["Id"]])[1])


def _journal(pid: str) -> str:
    return _ends_of(answer(["journalctl", "--boot", "--quiet", "--output=cat", f"_PID={pid}"]))


def _ends_of(log: str) -> str:
    return log[:LOG_BYTES] + log[LOG_BYTES:][-LOG_BYTES:]


def _variables(assignments: Sequence[str]) -> dict[str, str]:
    return {name: value for name, _, value in (each.partition("=") for each in assignments) if name}
