"""Docker: making it ready for GPUs, the image, and the command that runs the server in it."""

import csv
import io
import json
import os
import re
from pathlib import Path
from typing import TypedDict

from llamalift.files import read_json, write_whole
from llamalift.onhost.install import ptx_cache
from llamalift.onhost.install.debian import apt, changes
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system import gpus, limits, open_files
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import answer, exists, read_text, sudo

OPEN_FILES = f"--ulimit=nofile={open_files.ENOUGH}"
"""A container does not inherit the limit, and newer Dockers give it 1,024."""

_SETTINGS = Path("/etc/docker/daemon.json")
_NOBODY = 65534

# Runs at each start, since the device files may differ after a reboot.
#
# `--gpus` lets a hook open the GPUs behind systemd's back, and `systemctl daemon-reload` then
# closes them again. Devices that are named as well stay open, provided that /dev/char links to
# them, which NVIDIA's driver does not see to.
_RUN = """\
docker=$1 access=$2; shift 2
case $access in
nvidia*) nvidia-container-cli --load-kmods info >/dev/null 2>&1; files='/dev/nvidia* /dev/dxg';;
render) files='/dev/kfd /dev/dri/*';;
*) files=;;
esac
for file in $files; do
  [ -c "$file" ] || continue
  link=/dev/char/$((0x$(stat -Lc %t "$file"))):$((0x$(stat -Lc %T "$file")))
  [ -e "$link" ] || { mkdir -p /dev/char && ln -sf "$file" "$link"; } 2>/dev/null
  set -- --device "$file" "$@"
  group=$(stat -Lc %g "$file")
  [ "$group" = 0 ] || set -- --group-add "$group" "$@"
done
exec "$docker" run "$@"
"""
_ACCESS = {
    "nvidia": ["--gpus", "all"],
    "nvidia-graphics": ["--gpus", "all", "--env", "NVIDIA_DRIVER_CAPABILITIES=all"],
}


class _ImageKeys(TypedDict, total=False):
    image: str
    as_root: bool
    access: str | None
    """How the container reaches the GPUs: nvidia, nvidia-graphics or render."""
    older_driver: bool
    inner_port: int | None
    """The port that is published. With none, the container shares the host's network."""


class ImageSettings(_ImageKeys):
    """What Docker needs to know of an engine. One that is no image has only its `path`."""

    path: str
    """The program to run, which for an image is Docker's client."""


class DockerState(TypedDict):
    """How ready Docker is to run a server."""

    running: bool
    toolkit: bool
    """NVIDIA's Container Toolkit is installed."""
    knows_nvidia: bool
    busy: bool
    """Some container runs."""


def sudo_for(engine: ImageSettings) -> list[str]:
    """Return the words to put before a command of the engine."""
    return sudo() if engine.get("as_root") else []


@call
def read_state(root: Path, *, as_root: bool) -> DockerState:
    """Return how ready Docker is to run a server."""
    runtimes = _ask("info", "--format", "{{json .Runtimes}}", as_root=as_root)
    # Older clients exit 0 without a daemon, and print null.
    running = "runc" in runtimes
    return {
        "running": running,
        "toolkit": exists("nvidia-ctk"),
        "knows_nvidia": running and "nvidia" in runtimes,
        "busy": running and bool(_ask("ps", "--quiet", as_root=as_root)),
    }


@operation(as_root=True)
def make_ready(operation: Operation, *, nvidia: bool, lock_timeout: float) -> None:
    """Have Docker run and, with `nvidia`, be able to hand out GPUs."""
    fresh = nvidia and not exists("nvidia-ctk")
    if fresh:
        apt.install(operation, ["nvidia-container-toolkit"], lock_timeout)
    found = read_state(operation.root, as_root=True)
    # Docker finds the Container Toolkit only when it starts.
    restart = nvidia and (fresh or not found["knows_nvidia"])
    if restart and found["busy"]:
        raise HostError(
            "Docker has to restart before it can hand out GPUs, which would stop the containers "
            "that run there.",
            remedy="When that suits you, run `sudo systemctl restart docker`.",
        )
    if restart:
        _add_runtime(operation)
    if restart or not found["running"]:
        # Docker's unit refuses to start once it has reached its start limit.
        operation.attempt(["systemctl", "reset-failed", "docker.service", "docker.socket"])
        operation.run(["systemctl", "restart", "docker"])


@call
def find_digest(root: Path, *, as_root: bool, image: str) -> str | None:
    """Return the image's digest, if the host has the image."""
    digests = _ask("image", "inspect", "--format", "{{.RepoDigests}}", image, as_root=as_root)
    if not digests:
        return None
    # An image may have several digests, and then the one in its name counts.
    match = re.search(r"sha256:[0-9a-f]{64}", f"{image} {digests}")
    return match[0] if match else None


@operation
def pull_image(operation: Operation, *, as_root: bool, image: str) -> None:
    """Pull the image, and note it so that it can be removed again."""
    pulled = Paths(operation.root).images
    write_whole(pulled, json.dumps({**read_json(pulled), image: as_root}))
    argv = _command("pull", image, as_root=as_root)
    layers = set()
    with operation.fetching() as fetched:

        def watch(line: str) -> None:
            layer, _, status = line.partition(": ")
            if status == "Pulling fs layer":
                layers.add(layer)
            elif status in ("Download complete", "Pull complete") and layer in layers:
                layers.remove(layer)
                if not layers:
                    fetched()
            operation.progress(line)

        code, output = operation.attempt(argv, on_line=watch)
    if code and re.search(r"manifest unknown|not found|no matching manifest", output):
        raise HostError(
            f"The registry has no {image} for this host.",
            remedy="Not every build has an image: check engine.version, or run `llamalift lock` if "
            "the lock file names it.",
        )
    if code:
        operation.run(argv)


def remove_images(root: Path, keep: str | None = None) -> None:
    """Remove the images that the stack pulled. Docker refuses while any container uses one."""
    record = Paths(root).images
    pulled = read_json(record)
    for image, as_root in list(pulled.items()):
        if image == keep:
            continue
        if keep and find_digest(root, as_root=as_root, image=image) == keep.partition("@")[2]:
            continue
        _ask("image", "rm", image, as_root=as_root)
        del pulled[image]
        write_whole(record, json.dumps(pulled))


def build_command(
    root: Path, engine: ImageSettings, words: list[str], files: list[str], port: int
) -> list[str]:
    """Return the command that runs the image, with no privileges, on these arguments.

    Only a server has `files`, its models, and a `port`.
    """
    user, group = _choose_user(files)
    access = engine["access"] or "none"
    options = ["--rm", "--pull=never", "--log-driver=none", "--user", f"{user}:{group}"]
    options += ["--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only", "--tmpfs=/tmp"]
    options += ["--env", "HOME=/tmp", "--env", "LC_ALL=C", *_ACCESS.get(access, [])]
    variables = gpus.pick_variables(os.environ)
    if engine.get("older_driver"):
        # The image asks for a driver of its own CUDA. Its machine code does with less.
        variables["NVIDIA_DISABLE_REQUIRE"] = "1"
    if port and access == "nvidia":
        cache = ptx_cache.make_folder(root, user)
        options += ["--mount", _fields("type=bind", f"src={cache}", f"dst={cache}")]
        variables |= ptx_cache.variables(cache)
    for name, value in variables.items():
        options += ["--env", f"{name}={value}"]
    options += _mount_options(words, files)
    options += _network_options(engine, port)
    if port:
        # With no value, the key passes from the client's environment and is in no command line.
        options += ["--name", _name(root), "--env", "LLAMA_API_KEY", OPEN_FILES]
        if limits.cpu_limit():
            options += ["--env", limits.THREADS_VARIABLE, "--env", limits.HTTP_THREADS_VARIABLE]
    return ["/bin/sh", "-c", _RUN, "sh", engine["path"], access, *options, engine["image"], *words]


def build_removal(root: Path, engine: ImageSettings) -> list[str]:
    """Return the command that ends and removes the server's container."""
    return [engine["path"], "rm", "--force", _name(root)]


def find_server_pid(root: Path, engine: ImageSettings) -> int | None:
    """Return the container's main process as the host, and so the driver, sees it."""
    pid = _ask("inspect", "--format", "{{.State.Pid}}", _name(root), as_root=engine["as_root"])
    return int(pid) if pid.isdigit() else None


def _choose_user(files: list[str]) -> tuple[int, int]:
    """Return the container's user and group. Root gives way to nobody, if that can read all."""
    if os.geteuid() == 0 and all(Path(file).stat().st_mode & 0o004 for file in files):
        return _NOBODY, _NOBODY
    return os.geteuid(), os.getegid()


def _mount_options(words: list[str], files: list[str]) -> list[str]:
    # extra_args may name a template to read, or a folder to write in.
    named = [
        word for word in words if word.startswith("/") and word != "/" and os.path.exists(word)
    ]
    options = []
    for path in dict.fromkeys([*files, *named]):
        fields = ["type=bind", f"src={os.path.realpath(path)}", f"dst={path}"]
        if not os.path.isdir(path):
            fields.append("ro")
        options += ["--mount", _fields(*fields)]
    return options


def _network_options(engine: ImageSettings, port: int) -> list[str]:
    if not port:
        return ["--network=none"]
    if engine["inner_port"]:
        return ["--publish", f"127.0.0.1:{port}:{engine['inner_port']}"]
    return ["--network=host", "--no-healthcheck"]


def _add_runtime(operation: Operation) -> None:
    # nvidia-ctk edits a copy, so that the original can be put back.
    copy = Paths(operation.root).jobs / "daemon.json.new"
    write_whole(copy, read_text(_SETTINGS) or "{}", 0o600)
    operation.run(["nvidia-ctk", "runtime", "configure", "--runtime=docker", f"--config={copy}"])
    changes.write_file(operation.root, _SETTINGS, copy.read_text())
    copy.unlink()


def _name(root: Path) -> str:
    return f"llamalift-{root.name}"


def _fields(*fields: str) -> str:
    """Join the fields of a --mount. Docker reads them as CSV, and a path may hold a comma."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()


def _command(*words: str, as_root: bool) -> list[str]:
    return [*sudo(), "docker", *words] if as_root else ["docker", *words]


def _ask(*words: str, as_root: bool) -> str:
    return answer(_command(*words, as_root=as_root))
