"""Docker: making it ready for GPUs, the image, and the command that runs the server in it."""

import csv
import io
import json
import os
import re
from pathlib import Path
from typing import Any

from llamalift.files import read_json, write_whole
from llamalift.onhost.install import apt, changes, ptx_cache
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system import gpus, open_files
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


def sudo_for(engine: dict[str, Any]) -> list[str]:
    return sudo() if engine.get("as_root") else []


def state(root: Path, as_root: bool) -> dict[str, bool]:
    runtimes = _docker(as_root, "info", "--format", "{{json .Runtimes}}")
    # Older clients exit 0 without a daemon, and print null.
    running = "runc" in runtimes
    return {
        "running": running,
        "toolkit": exists("nvidia-ctk"),
        "knows_nvidia": running and "nvidia" in runtimes,
        "busy": running and bool(_docker(as_root, "ps", "--quiet")),
    }


def make_ready(job: Job, nvidia: bool, lock_timeout: float) -> None:
    """As root. Docker finds the Container Toolkit only when it starts."""
    fresh = nvidia and not exists("nvidia-ctk")
    if fresh:
        apt.install(job, ["nvidia-container-toolkit"], lock_timeout)
    found = state(job.root, True)
    restart = nvidia and (fresh or not found["knows_nvidia"])
    if restart and found["busy"]:
        raise HostError(
            "Docker has to restart before it can hand out GPUs, which would stop the containers "
            "that run there. When that suits you, run `sudo systemctl restart docker`."
        )
    if restart:
        _add_runtime(job)
    if restart or not found["running"]:
        # Docker's unit refuses to start once it has reached its start limit.
        job.attempt(["systemctl", "reset-failed", "docker.service", "docker.socket"])
        job.run(["systemctl", "restart", "docker"])


def digest_of(root: Path, as_root: bool, image: str) -> str | None:
    """None unless the host has the image."""
    digests = _docker(as_root, "image", "inspect", "--format", "{{.RepoDigests}}", image)
    match = re.search(r"sha256:[0-9a-f]{64}", image) or re.search(r"sha256:[0-9a-f]{64}", digests)
    return match[0] if match and digests else None


def pull(job: Job, as_root: bool, image: str) -> None:
    pulled = job.root / "images.json"
    write_whole(pulled, json.dumps({**read_json(pulled), image: as_root}))
    argv = [*sudo_for({"as_root": as_root}), "docker", "pull", image]
    layers = set()
    with job.fetching() as fetched:

        def watch(line: str) -> None:
            layer, _, status = line.partition(": ")
            if status == "Pulling fs layer":
                layers.add(layer)
            elif status in ("Download complete", "Pull complete") and layer in layers:
                layers.remove(layer)
                if not layers:
                    fetched()
            job.progress(line)

        code, output = job.attempt(argv, on_line=watch)
    if code and re.search(r"manifest unknown|not found|no matching manifest", output):
        raise HostError(
            f"The registry has no {image} for this host. Not every build has an image: check "
            "engine.version, or run `llamalift lock` if the lock file names it."
        )
    if code:
        job.run(argv)


def remove_images(root: Path, keep: str | None = None) -> None:
    """Those that we pulled. Docker refuses while any container uses one."""
    pulled = read_json(root / "images.json")
    for image, as_root in list(pulled.items()):
        if not (keep and digest_of(root, as_root, image) == keep.partition("@")[2]):
            _docker(as_root, "image", "rm", image)
            del pulled[image]
            write_whole(root / "images.json", json.dumps(pulled))


def command(
    root: Path, engine: dict[str, Any], words: list[str], files: list[str], port: int
) -> list[str]:
    user = f"{os.geteuid()}:{os.getegid()}"
    if os.geteuid() == 0 and all(Path(file).stat().st_mode & 0o004 for file in files):
        user = f"{_NOBODY}:{_NOBODY}"
    options = ["--rm", "--pull=never", "--log-driver=none", "--user", user, "--cap-drop=ALL"]
    options += ["--security-opt=no-new-privileges", "--read-only", "--tmpfs=/tmp"]
    options += ["--env", "HOME=/tmp", "--env", "LC_ALL=C", *_ACCESS.get(engine["access"], [])]
    variables = gpus.variables(os.environ)
    if engine.get("older_driver"):
        # The image asks for a driver of its own CUDA. Its machine code does with less.
        variables["NVIDIA_DISABLE_REQUIRE"] = "1"
    if port and engine["access"] == "nvidia":
        cache = ptx_cache.make_folder(root, int(user.partition(":")[0]))
        options += ["--mount", _fields("type=bind", f"src={cache}", f"dst={cache}")]
        variables |= ptx_cache.variables(cache)
    for name, value in variables.items():
        options += ["--env", f"{name}={value}"]
    # extra_args may name a template to read, or a folder to write in.
    named = [
        word for word in words if word.startswith("/") and word != "/" and os.path.exists(word)
    ]
    for path in dict.fromkeys([*files, *named]):
        access = [] if os.path.isdir(path) else ["ro"]
        source = f"src={os.path.realpath(path)}"
        options += ["--mount", _fields("type=bind", source, f"dst={path}", *access)]
    if not port:
        options += ["--network=none"]
    elif engine["inner_port"]:
        options += ["--publish", f"127.0.0.1:{port}:{engine['inner_port']}"]
    else:
        options += ["--network=host", "--no-healthcheck"]
    if port:
        # With no value, the key passes from the client's environment and is in no command line.
        options += ["--name", _name(root), "--env", "LLAMA_API_KEY", OPEN_FILES]
    script = ["/bin/sh", "-c", _RUN, "sh", engine["path"], engine["access"] or "none"]
    return [*script, *options, engine["image"], *words]


def removal(root: Path, engine: dict[str, Any]) -> list[str]:
    return [engine["path"], "rm", "--force", _name(root)]


def server_pid(root: Path, engine: dict[str, Any]) -> int | None:
    """As the host, and so the driver, sees it."""
    pid = _docker(engine["as_root"], "inspect", "--format", "{{.State.Pid}}", _name(root))
    return int(pid) if pid.isdigit() else None


def _add_runtime(job: Job) -> None:
    """nvidia-ctk edits a copy, so that the ledger can put the original back."""
    copy = job.root / "jobs" / "daemon.json.new"
    write_whole(copy, read_text(_SETTINGS) or "{}", 0o600)
    job.run(["nvidia-ctk", "runtime", "configure", "--runtime=docker", f"--config={copy}"])
    changes.write(job.root, _SETTINGS, copy.read_text())
    copy.unlink()


def _name(root: Path) -> str:
    return f"llamalift-{root.name}"


def _fields(*fields: str) -> str:
    """Docker reads --mount as CSV, and a file's name may hold a comma."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()


def _docker(as_root: bool, *words: str) -> str:
    return answer([*(sudo() if as_root else []), "docker", *words])
