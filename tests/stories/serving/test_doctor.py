"""`doctor` on a stack, and on a host that somebody set up by hand."""

import pytest

from tests.standins.machine import gpu_build, nvidia_smi
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

CUDA_BUILD = {
    "/opt/cuda/llama-server": (gpu_build("/opt/llama.cpp", "CUDA0", "/dev/nvidiactl"), 0o755)
}
MISMATCH = "#!/bin/sh\necho 'Failed to initialize NVML: Driver/library version mismatch'; exit 18\n"


@pytest.mark.hosts
def test_it_walks_the_chain_of_any_host_and_leaves_nothing(user, boot, tmp_path):
    host = boot({**nvidia_smi(), **CUDA_BUILD})
    host.write("/opt/m.gguf", user.model.read_bytes())

    def doctor(*words):
        where = ["--host", f"ubuntu@{host.address}", *words]
        done = user.run("doctor", *where, "--json", cwd=tmp_path)
        assert done.code == (done.json["verdict"] != "full"), done.text
        assert "hush" not in done.text
        return done.json["verdict"], f"{done.json['cause']} {done.json['remedy']}"

    def expect(verdict, words, *options):
        found = doctor(*options)
        assert (found[0], words in found[1]) == (verdict, True), found

    def start(flags, variables=""):
        run = f"systemd-run -u theirs --uid ubuntu {variables} {ENGINE} -m /opt/m.gguf"
        host.sh(f"systemctl stop theirs || true; {run} --port 8080 --api-key hush {flags}")
        until(lambda: "ok" in host.sh("curl -s 127.0.0.1:8080/health || true"), "it has loaded")

    expect("unknown", "--engine")
    expect("none", "is a CPU-only build", "--engine", ENGINE)
    expect("unknown", "Nothing stands in the GPU's way", "--engine", "/opt/cuda/llama-server")
    host.sh("cp -aL /opt/llama.cpp /opt/cut; rm /opt/cut/libmtmd*")
    expect("failed", "Not found: libmtmd", "--engine", "/opt/cut/llama-server")

    start(f"--rpc {RPC} --device RPC0 -lv 4")
    expect("full", "None")
    host.sh("usermod -aG adm,systemd-journal ubuntu; systemctl kill --signal=SIGKILL theirs")
    until(lambda: "9/KILL" in host.sh("journalctl -u theirs"), "systemd has seen it end")
    expect("failed", "It was killed (SIGKILL)")
    host.sh("systemctl reset-failed theirs")
    start(f"--rpc {RPC} --device RPC0 -lv 4 -ngl 1")
    expect("partial", "Only 1 of 3 layers")
    start(f"--rpc {RPC} --device RPC0 -ngl 0")
    expect("none", "0 layers")
    start("", "-E CUDA_VISIBLE_DEVICES=-1")
    expect("none", 'CUDA_VISIBLE_DEVICES="-1" hides every GPU')
    host.write("/usr/bin/nvidia-smi", MISMATCH, 0o755)
    expect("none", "Reboot the host")
    host.sh("rm /usr/bin/nvidia-smi; touch /.dockerenv; systemctl stop theirs")
    expect("none", "--gpus all")
    assert ".llamalift" not in host.sh("ls -A /home/ubuntu")


def test_on_a_stack_it_follows_the_server_and_the_steps(lab, user, boot):
    host = boot({**nvidia_smi(), **CUDA_BUILD})
    user.write_stack("dev", user.ssh_stack(host, engine={"path": "/opt/cuda/llama-server"}))
    user.run("up", "-s", "dev").ok()
    assert "MiB on CUDA0" in user.run("doctor", "-s", "dev").ok().stdout
    assert "of GPU memory in use" in user.run("status", "-s", "dev").ok().stdout

    # With the monitor killed too, only the journal tells.
    no_restart = "[Service]\nRestart=no\n"
    host.write("/run/systemd/system/llamalift-.service.d/once.conf", no_restart)
    host.sh("systemctl daemon-reload; systemctl kill --signal=SIGKILL llamalift-*")
    user.run("doctor", "-s", "dev").fails(1, "failed:", "It was killed (SIGKILL)")
    assert "It was killed (SIGKILL)" in user.run("status", "-s", "dev").ok().stdout
    user.run("up", "-s", "dev").ok()

    host.sh("systemctl stop llamalift-*")
    user.run("doctor", "-s", "dev").fails(1, "failed:", "the server is not running")

    # The driver's tool still answers, and the GPU is gone.
    host.sh("rm /dev/nvidiactl")
    user.run("up", "-s", "dev").fails(1, "does not see CUDA0", "shows the engine no GPU")
    user.run("doctor", "-s", "dev").fails(1, "FAIL  backends", "shows the engine no GPU")

    host.write("/usr/bin/nvidia-smi", MISMATCH, 0o755)
    user.run("up", "-s", "dev").fails(1, "Step facts failed", "Reboot the host")
    user.run("doctor", "-s", "dev").fails(1, "FAIL  driver", "Reboot the host")
