"""The agent's download and hash against `aria2c -x8` then `sha256sum`, on unshaped loopback.

    python -m benchmarks.download [OPTIONS]

That is short for `python -m benchmarks.rebuild --cases download`. It needs aria2c, and no root.
"""

import os
import re
import shutil
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.rebuild.log import Failed
from benchmarks.rebuild.payloads import noise
from benchmarks.rebuild.servers import hasten
from llamalift.errors import LlamaliftError
from llamalift.files import read_chunks, read_json
from llamalift.onhost.download.downloader import download_all
from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost
from tests.standins.files import Files
from tests.support import assets

_SIZES = (500_000_000, 5_000_000_000)
_NAME, _BLOCK = "model.gguf", 1 << 26


def measure(results, scale, runs):
    if not shutil.which("aria2c"):
        sys.exit("Cannot measure the download: install aria2, or leave the case out with --cases.")
    for size in (int(size * scale) for size in _SIZES):
        folder = assets.cached("bench-download", size, partial(_write, size))
        # So that the first contender does not pay for the server's disk.
        for _ in read_chunks(folder / _NAME):
            pass
        with hasten(Files("127.0.0.1", {"files": folder})) as server:
            file = {"path": f"models/{_NAME}", "size": size, "url": f"{server.url}/files/{_NAME}"}
            file["sha256"] = (folder / "sha256").read_text()
            for _ in range(runs):
                for name, fetch in {"llamalift": _ours, "aria2c": _theirs}.items():
                    with tempfile.TemporaryDirectory(dir=assets.CACHE) as target:
                        run = partial(fetch, file, Path(target))
                        results.record("download", f"{size / 1e9:g} GB", name, run)


def _write(size, folder):
    with (folder / _NAME).open("wb") as file:
        for start in range(0, size, _BLOCK):
            file.write(noise(min(_BLOCK, size - start), seed=start))
    (folder / "sha256").write_text(assets.sha256(folder / _NAME))


def _ours(file, folder, log):
    with patch.dict(os.environ, XDG_DATA_HOME=str(folder)):
        agent = Agent(LocalHost(), "benchmark")
        agent.install()
    root = Path(agent.root)
    with _peaks(root / "jobs/models.json") as peaks:
        log.start()
        try:
            start = agent.start(download_all, name="models", report=lambda at: log.say(str(at)))
            start(files=[file], stall=60)
        except LlamaliftError as error:
            raise Failed(error) from error
        seconds = log.seconds
    assert assets.sha256(root / file["path"]) == file["sha256"], "it saved another file"
    return {"seconds": seconds, **({"peak_mb": max(peaks) / 1e6} if peaks else {})}


def _theirs(file, folder, log):
    options = ["--no-conf", "-x8", "-s8", "--file-allocation=falloc", "--out", _NAME]
    log.run(["aria2c", *options, file["url"]], cwd=folder, env={"PATH": os.environ["PATH"]})
    seconds = log.run(["sha256sum", _NAME], cwd=folder)
    assert file["sha256"] in log.path.read_text(), "it saved another file"
    return {"seconds": seconds}


@contextmanager
def _peaks(state):
    """The job's own high-water mark of memory, in bytes, read for as long as it runs."""
    peaks, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            with suppress(OSError, KeyError):
                status = Path(f"/proc/{read_json(state)['pid']}/status").read_text()
                peaks.extend(int(kib) << 10 for kib in re.findall(r"VmHWM:\s+(\d+)", status))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


if __name__ == "__main__":
    command = [sys.executable, "-m", "benchmarks.rebuild", "--cases", "download"]
    os.execv(sys.executable, [*command, *sys.argv[1:]])
