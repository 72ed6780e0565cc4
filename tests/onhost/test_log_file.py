"""The server's log keeps within its bound, and keeps what the proof reads."""

import os

import pytest

from llamalift.onhost.server.checks import load_log
from llamalift.onhost.server.logs import bounded
from llamalift.onhost.server.logs.bounded import BoundedLog
from llamalift.onhost.server.logs.follow import Tail
from llamalift.onhost.server.monitor import measure_on_gpus
from llamalift.proof.log import read_log

NOISE = "srv  log_server_r: " + "x" * 4000 + "\n"


def load(name, mib, prefix=""):
    lines = [
        f"loaded meta data with 9 tensors from /m/{name}.gguf (version GGUF V3)",
        f"load_tensors: CUDA0 model buffer size = {mib}.00 MiB",
        "llama_kv_cache: CUDA0 KV buffer size = 100.00 MiB",
        "sched_reserve: CUDA0 compute buffer size = 10.00 MiB",
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


def child(name, mib, port):
    spawned = f"spawning server instance with name={name} on port {port}\n"
    return f"{spawned}{load(name, mib, f'[{port}] ')}[{port}] srv: listening on\n"


class Writer:
    def __init__(self, path, descriptor):
        self.path, self._log, self.largest = path, BoundedLog(descriptor), 0

    def write(self, text):
        for line in text.encode().splitlines(keepends=True):
            self._log.write(line)
            self.largest = max(self.largest, self.path.stat().st_size)

    def overflow(self):
        self.write(NOISE * (bounded.LIMIT // len(NOISE) + 1))


@pytest.fixture(params=[os.O_APPEND, 0], ids=["as systemd opens it", "as Slurm opens it"])
def writer(tmp_path, request):
    (tmp_path / "server").mkdir()
    descriptor = os.open(tmp_path / "server/log", os.O_CREAT | os.O_WRONLY | request.param)
    yield Writer(tmp_path / "server/log", descriptor)
    os.close(descriptor)


def test_it_never_passes_the_bound_and_keeps_both_ends(writer):
    start = f"{load('a', 1000)}srv: listening on\n"
    writer.write(start)
    writer.overflow()
    writer.overflow()
    writer.write("the last\n")
    text = writer.path.read_text()
    assert writer.largest <= bounded.LIMIT
    assert (text[: len(start)], text[-9:], "\0" in text) == (start, "the last\n", False)


def test_a_routers_last_load_of_each_model_is_kept(writer, tmp_path):
    writer.write(f"srv: listening on\n{child('a', 1, 40001)}{child('b', 2000, 40002)}")
    writer.write(child("a", 1000, 40003))
    writer.overflow()
    found = measure_on_gpus(read_log(writer.path.read_text()))
    assert (found["/m/a.gguf"], found["/m/b.gguf"]) == (1100, 2100)
    assert "1000.00 MiB" in load_log.cut_router_load(tmp_path, "a")


def test_the_bindings_last_load_of_each_model_is_kept(writer, tmp_path):
    request = "llama_perf_context_print: prompt eval time = 1 ms\n"
    writer.write(f"{load('a', 1)}Uvicorn running\n{load('b', 2000)}{request}")
    writer.write(f"{load('a', 1000)}{request}")
    writer.overflow()
    assert "1000.00 MiB" in load_log.cut_bindings_load(tmp_path, "/m/a.gguf")
    assert "2000.00 MiB" in load_log.cut_bindings_load(tmp_path, "/m/b.gguf")


def test_a_follower_is_not_shown_again_what_a_trim_kept(writer):
    writer.write("srv: listening on\n" + NOISE * (bounded.LIMIT // len(NOISE) - 1))
    tail = Tail(writer.path)
    tail.last(1)
    writer.write(f"{NOISE * 2}the last\n")
    shown = tail.read()
    assert ("listening on" in shown, shown.endswith("the last\n")) == (False, True)
