import json
import os
import subprocess
import sys

import pytest

from llamalift.onhost.runtime.bootstrap import render_start
from llamalift.onhost.server import strays
from llamalift.onhost.server.monitor import REFUSED, build_command, find_shortfall, measure_on_gpus
from llamalift.onhost.system.paths import Paths
from llamalift.proof.diagnose import diagnose_log
from llamalift.proof.log import read_log


def log(weights, cache):
    return (
        "loaded meta data with 9 tensors from /m/a.gguf (version GGUF V3)\n"
        f"load_tensors: {weights} model buffer size = 1000.00 MiB\n"
        f"llama_kv_cache: {cache} KV buffer size = 100.00 MiB\n"
        "sched_reserve: CUDA0 compute buffer size = 10.00 MiB\n"
    )


def load(weights, cache, projector="CUDA0"):
    return measure_on_gpus(
        read_log(f"{log(weights, cache)}clip_ctx: CLIP using {projector} backend\n")
    )


def test_a_start_is_held_to_what_was_proven():
    proven = load("CUDA0", "CUDA0")
    assert find_shortfall(load("CUDA1", "CUDA1"), proven) is None
    assert "100.0 MiB on the GPU, where 1,100.0" in find_shortfall(
        load("CPU_Mapped", "CUDA0"), proven
    )
    assert "1,000.0 MiB" in find_shortfall(load("CUDA0", "CUDA_Host"), proven)
    assert "projector of a.gguf" in find_shortfall(load("CUDA0", "CUDA0", "CPU"), proven)


def test_a_server_that_was_proven_on_the_cpu_may_start_there():
    assert find_shortfall(load("CPU", "CPU", "CPU"), load("CPU", "CPU", "CPU")) is None


@pytest.mark.parametrize("words", ["clip_ctx: CLIP using", "mtmd_backends: using"])
@pytest.mark.parametrize(("device", "refused"), [("CPU", True), ("CUDA0", False)])
def test_the_monitor_refuses_a_projector_that_has_left_the_gpu(tmp_path, words, device, refused):
    (tmp_path / "server").mkdir()
    argv = ["echo", f"{log('CUDA0', 'CUDA0')}{words} {device} backend"]
    (tmp_path / "server/settings.json").write_text(json.dumps({"argv": argv, "removal": None}))
    Paths(tmp_path).proven.write_text(json.dumps({"gpu_mib": load("CUDA0", "CUDA0")}))
    written = subprocess.run(build_command(tmp_path), capture_output=True, text=True).stdout
    assert f"{words} {device}" in written
    assert (f"{REFUSED}the vision projector of a.gguf" in written) == refused


@pytest.mark.parametrize(
    ("ending", "words"),
    [("kill -SEGV $$", "Segmentation fault"), ("exit 137", "SIGKILL"), ("exit 3", "exit code 3")],
    ids=["a signal", "a container's signal", "an exit code"],
)
def test_the_log_tells_how_a_proven_server_ended(tmp_path, ending, words):
    (tmp_path / "server").mkdir()
    argv = ["sh", "-c", f"echo model loaded; ulimit -c 0; {ending}"]
    (tmp_path / "server/settings.json").write_text(json.dumps({"argv": argv, "removal": None}))
    Paths(tmp_path).proven.write_text(json.dumps({"gpu_mib": {}}))
    found = diagnose_log(
        subprocess.run(build_command(tmp_path), capture_output=True, text=True).stdout
    )
    assert (found.verdict, words in found.cause) == ("failed", True)


@pytest.mark.parametrize("module", ["llamalift.onhost.server.monitor", "llamalift.onhost.sentry"])
def test_a_monitor_is_found_by_its_command_line_under_the_released_name_too(tmp_path, module):
    root = tmp_path / f"dev-{tmp_path.name}"
    script = f"print(flush=True); input()  # {render_start(module)}"
    argv = [sys.executable, "-c", script, f"{root}/agent-1", root]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        found = strays.find_processes(root.name)
        process.communicate(b"\n")
    assert found == {process.pid: root}


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="it sets an affinity")
def test_the_monitor_holds_the_servers_threads_to_its_own_limit(tmp_path):
    (tmp_path / "server").mkdir()
    settings = {"argv": ["env"], "removal": None, "slots": 8}
    (tmp_path / "server/settings.json").write_text(json.dumps(settings))
    argv = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *build_command(tmp_path)]
    variables = subprocess.run(argv, capture_output=True, text=True).stdout.splitlines()
    assert {"LLAMA_ARG_THREADS=1", "LLAMA_ARG_THREADS_HTTP=12"} <= set(variables)


def test_on_standby_the_monitor_runs_the_settings_that_are_saved_afterwards(tmp_path):
    paths = Paths(tmp_path)
    paths.server.mkdir()
    # As a pipe, it tells the test when the monitor has read it.
    os.mkfifo(paths.standby)
    with subprocess.Popen(build_command(tmp_path), stdout=subprocess.PIPE, text=True) as monitor:
        paths.standby.write_text(json.dumps({"argv": ["echo", "early"], "removal": None}))
        paths.settings.write_text(json.dumps({"argv": ["echo", "final"], "removal": None}))
        paths.standby.unlink()
        assert monitor.communicate()[0] == "final\n"


def test_on_standby_the_monitor_starts_the_bindings_at_once(tmp_path):
    paths = Paths(tmp_path)
    paths.server.mkdir()
    early = {"argv": ["echo", "early"], "removal": None, "bindings": {"port": 1}}
    paths.standby.write_text(json.dumps(early))
    started = subprocess.run(build_command(tmp_path), capture_output=True, text=True, timeout=60)
    assert started.stdout == "early\n"
