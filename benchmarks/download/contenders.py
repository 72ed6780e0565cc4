"""What is timed: the three floors, llamalift's agent, and the peers."""

import hashlib
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from benchmarks.download import hub
from llamalift.files import read_json
from llamalift.onhost.download.downloader import download_all
from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost
from tests.support import assets

_HF = ("huggingface_hub==2.8.0", "hf_xet==1.8.2")


@dataclass
class Trial:
    """One run: which files to bring from where, into which empty folder."""

    files: list[dict]
    url: str
    folder: Path
    certificate: Path

    def address(self, file):
        return f"{self.url}/{hub.REPOSITORY}/resolve/{hub.COMMIT}/{file['name']}"

    @property
    def environment(self):
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "SSL_CERT_FILE": str(self.certificate),
        }


@dataclass
class Result:
    seconds: float = 0.0
    unchecked: float | None = None
    """The seconds until a peer exited, with its files neither hashed nor synced."""
    peak_mb: float | None = None
    cpu: float | None = None
    busy_cores: float = 0.0
    """The whole computer's, and so the server's too."""


def sha256_of(size):
    digest = hashlib.sha256()
    for piece in hub.content(size):
        digest.update(piece)
    return digest.hexdigest()


def hash_alone(trial):
    """SHA-256 of bytes that are in memory, on one core."""
    with _timed() as result:
        for file in trial.files:
            sha256_of(file["size"])
    return result


def write_alone(trial):
    """Bytes from memory until they are on the disk, which a second thread keeps busy all along."""
    with _timed() as result:
        for file in trial.files:
            with (trial.folder / file["name"]).open("wb", buffering=0) as output:
                with _repeating(lambda output=output: os.fsync(output.fileno()), 0.01):
                    output.writelines(hub.content(file["size"]))
                os.fsync(output.fileno())
    return result


def fetch_alone(trial):
    """curl, which throws the bytes away. One connection costs the least on loopback."""
    argv = ["curl", "-q", "--fail", "--silent", "--show-error", "--location"]
    with _timed() as result:
        for file in trial.files:
            assets.run(*argv, "-o", os.devnull, trial.address(file), env=trial.environment)
    return result


def llamalift(trial):
    """The agent's operation, as `up` starts it. It ends once each file is verified and synced."""
    files = [
        {**file, "path": f"models/{file['name']}", "url": trial.address(file)}
        for file in trial.files
    ]
    with patch.dict(os.environ, trial.environment, clear=True):
        agent = Agent(LocalHost(), "benchmark")
        agent.install()
        root = Path(agent.root)
        start = agent.start(download_all, name="models", report=lambda progress: None)
        with _timed() as result, _watched(result, lambda: read_json(root / "jobs/models.json")):
            start(files=files, stall=60, last=True)
    for file in files:
        assert (root / file["path"]).stat().st_size == file["size"]
    return result


def aria2c(trial):
    options = ["--no-conf", "--quiet", "-x8", "-s8", "--file-allocation=falloc"]
    options += [f"--ca-certificate={trial.certificate}", "--force-sequential"]
    return _run_peer(trial, ["aria2c", *options, *map(trial.address, trial.files)])


def hf_xet(trial, **variables):
    argv = [install_hf(), "download", hub.REPOSITORY, "--local-dir", trial.folder, "--quiet"]
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    return _run_peer(trial, argv, HF_ENDPOINT=trial.url, **quiet, **variables)


def hf_xet_fast(trial):
    return hf_xet(trial, HF_XET_HIGH_PERFORMANCE="1")


def hf_http(trial):
    return hf_xet(trial, HF_HUB_DISABLE_XET="1")


def install_hf():
    def make(folder):
        assets.run(sys.executable, "-m", "venv", folder)
        assets.run(folder / "bin/pip", "install", *_HF, env=assets.OUTER_ENVIRONMENT)

    return assets.cached("bench-hf", _HF, make) / "bin/hf"


def _run_peer(trial, argv, **variables):
    """Run a peer, and then do what it leaves undone: hash its files and sync them, all at once."""
    environment = {**trial.environment, **variables}
    paths = [trial.folder / file["name"] for file in trial.files]
    with _timed() as result:
        began = time.monotonic()
        peer = subprocess.Popen(argv, cwd=trial.folder, env=environment, stdout=subprocess.DEVNULL)
        with _watched(result, lambda: {"pid": peer.pid}):
            assert peer.wait() == 0, f"{argv[0]} failed"
        result.unchecked = time.monotonic() - began
        with ThreadPoolExecutor(2 * len(paths)) as pool:
            synced = pool.map(_sync, paths)
            found = list(pool.map(assets.sha256, paths))
            list(synced)
    assert found == [file["sha256"] for file in trial.files], f"{argv[0]} saved other bytes"
    return result


def _sync(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def _timed():
    result = Result()
    began, busy = time.monotonic(), _busy_seconds()
    yield result
    result.seconds = time.monotonic() - began
    result.busy_cores = (_busy_seconds() - busy) / result.seconds


def _busy_seconds():
    user, nice, system, _, _, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def _watched(result, find_process):
    """Note a process's peak memory and its CPU time, for as long as it runs."""

    def read():
        with suppress(OSError, KeyError, TypeError):
            folder = Path(f"/proc/{find_process()['pid']}")
            peak = re.search(r"VmHWM:\s+(\d+)", (folder / "status").read_text())
            result.peak_mb = int(peak[1]) * 1024 / 1e6
            ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
            result.cpu = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    return _repeating(read, 0.05)


@contextmanager
def _repeating(action, interval):
    done = threading.Event()

    def repeat():
        while not done.wait(interval):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
