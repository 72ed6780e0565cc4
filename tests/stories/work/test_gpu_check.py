"""`scripts/test --gpu`, on a host with an imitated GPU, no network, no root and no Pulumi."""

import json
import shlex
import shutil
import sys

import pytest

from llamalift.plan.routes.versions import PINNED_PROGRAM
from tests.standins import gpu_hosts
from tests.standins.machine import gpu_build, nvidia_smi
from tests.standins.prebuilt import Bucket
from tests.support import assets
from tests.support.assets import ROOT
from tests.support.gguf.experts import write_experts_model
from tests.support.lab.lab import ENGINE
from tests.support.user import Result
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

CHECKS = ["facts", "proof", "token", "sizing", "doctor", "guard", "hidden", "cleanup"]
CUDA_BUILD = "/opt/cuda build/llama-server"
GIVEN = ["--engine", CUDA_BUILD, "--model", "/mnt/experts.gguf", "--context", "512"]
REPORT = "/home/ubuntu/gpu-report.json"
SECRET = "hush-" * 4
# The imitated GPU is as busy as the process that computes for it.
_LOAD = """\
#!/bin/sh
ticks() { awk '{ print $14 + $15 }' "/proc/$(pgrep -o ggml-rpc-server)/stat"; }
while before=$(ticks); sleep 0.5; do
    echo $((($(ticks) - before) * 2)) >/run/gpu-load.new; mv /run/gpu-load.new /run/gpu-load
done
"""


def _packages(*more):
    """Return a folder with what the manual says to bring, for the hosts' Python."""
    listed = [ROOT / "scripts/gpu_check/requirements.txt", ROOT / "constraints.txt"]

    def make(folder):
        pip = [sys.executable, "-m", "pip", "install", "--target", folder]
        wanted = ["-r", listed[0], "-c", listed[1], *more]
        for_hosts = ["--python-version=3.11", "--only-binary=:all:"]
        assets.run(*pip, *for_hosts, *wanted, env=assets.OUTER_ENVIRONMENT)

    return assets.cached("gpu-check", [[path.read_text() for path in listed], more], make)


@pytest.fixture(scope="module")
def packages():
    """They need the real network, so they are asked for before the lab."""
    to_fetch = ["httpx", "huggingface_hub", "py-rattler"]
    return {"least": _packages(), "more": _packages("gguf", *to_fetch)}


@pytest.fixture
def host(packages, lab, user, tmp_path):
    carried = tmp_path / "carried"
    for name in ("scripts", "src"):
        shutil.copytree(ROOT / name, carried / "a checkout" / name)
    write_experts_model(carried / "experts.gguf")
    files = {
        **nvidia_smi(),
        CUDA_BUILD: (gpu_build("/opt/llama.cpp", "CUDA0", "/dev/nvidiactl"), 0o755),
        "/opt/gpu-load": (_LOAD, 0o755),
        "/etc/sudoers.d/ubuntu": "",
    }
    host = lab.host([user.ssh_key()], files=files)
    gpu_hosts.install(host, gpu_hosts.gpu(compute_cap="8.6"))
    host.shares += [f"{carried}:/mnt:ro", *(f"{p}:/opt/{name}:ro" for name, p in packages.items())]
    try:
        host.boot().await_ssh().sh("systemd-run -u gpu-load /opt/gpu-load")
        yield host
    finally:
        host.delete()


def command(*words, user="ubuntu", packages="least", **variables):
    variables = {"PYTHONPATH": f"/opt/{packages}", "HF_TOKEN": SECRET, **variables}
    assigned = [f"{name}={value}" for name, value in variables.items()]
    program = ["/mnt/a checkout/scripts/test", "--gpu", *words]
    return shlex.join(
        ["runuser", "-u", user, "--", "env", "-C", "/home/ubuntu", *assigned, *program]
    )


def check(host, *words, **options):
    code = host.sh(f"{command(*words, **options)} >/tmp/said 2>&1 && echo 0 || echo $?")
    return Result(int(code), host.sh("cat /tmp/said"), "")


def report(host):
    return {each["name"]: each for each in json.loads(host.sh(f"cat {REPORT}"))["checks"]}


def not_passed(host):
    found = report(host)
    assert list(found) == CHECKS
    return {name: each["outcome"] for name, each in found.items() if each["outcome"] != "passed"}


def left_behind(host):
    running = host.sh("ps -eo args | grep -E '[l]lama-server|[s]entry|[/]agent-' || true")
    return running + host.sh("find /home /root /tmp -type d -name '*gpu-check*'")


@pytest.mark.hosts
def test_a_healthy_gpu_passes_each_check(host):
    done = check(host, *GIVEN).ok()
    found = report(host)
    assert not_passed(host) == {}
    assert found["facts"]["driver"]["gpus"][0]["name"] == "NVIDIA RTX A6000"
    assert found["facts"]["trial"]["has_started"]
    assert found["proof"]["proof"]["weights_mib"]["CUDA0"] > 48
    assert found["token"]["answer"] in done.stdout
    assert 48 <= found["sizing"]["used_mib"] <= found["sizing"]["allowed_mib"]
    assert all(found["sizing"]["logged_mib"][part] for part in ("weights", "cache", "compute"))
    assert found["doctor"]["of_server"]["verdict"] == "full"
    assert found["guard"]["busy_gpu_is_use"]
    assert "All weights are in system memory" in found["hidden"]["by_flag"]
    assert "last good server put back" in found["hidden"]["summary"]
    assert left_behind(host) == ""


def test_root_can_do_with_a_model_that_is_made_on_the_spot(host):
    check(host, "--engine", CUDA_BUILD, "--random-model", user="root", packages="more").ok()
    assert report(host)["sizing"]["logged_mib"]["weights"] > 90
    assert left_behind(host) == ""


def test_given_nothing_it_fetches_by_the_auto_route(lab, host, hub, tmp_path):
    lab.files.folders["prebuilt"] = tmp_path / "bucket"
    Bucket(tmp_path / "bucket").publish(PINNED_PROGRAM)
    hub.publish(assets.SMOLLM2, {path.name: path for path in assets.smollm2().iterdir()})
    mirror = f"prebuilt={lab.mirrors['prebuilt']}"
    check(host, "--mirror", mirror, "--context", "256", packages="more", HF_ENDPOINT=hub.url).ok()
    found = report(host)
    assert found["proof"]["proof"]["install"] == "prebuilt"
    assert "Paris" in found["token"]["answer"]
    assert left_behind(host) == ""


def test_a_proof_that_fails_leaves_the_other_checks_to_run(host):
    host.write("/run/gpu-kib", "4096")
    check(host, *GIVEN).fails(1, "counts only 4 MiB in use", "rose by only 0 MiB")
    assert not_passed(host) == {"proof": "failed", "sizing": "failed"}
    assert report(host)["hidden"]["summary"] == "refused, and its server stopped"
    assert left_behind(host) == ""


def test_memory_beyond_the_sizing_fails(host):
    greedy = f'#!/bin/sh\necho 9000000 >/run/gpu-kib\nexec "{CUDA_BUILD}" "$@"\n'
    host.write("/opt/greedy/llama-server", greedy, 0o755)
    host.write("/run/gpu-kib", "0", 0o666)
    check(host, *GIVEN, "--engine", "/opt/greedy/llama-server").fails(1, "took 8,789 MiB")
    assert not_passed(host) == {"sizing": "failed"}


def test_a_model_that_cannot_be_hidden_fails(host):
    # The imitated card is there only for a start, and not beside --help.
    on_gpu = '[ "$1" = --help ] || set -- "${@/#none/CUDA0}"'
    deaf = f'#!/bin/bash\n{on_gpu}\nexec "{CUDA_BUILD}" "$@"\n'
    host.write("/opt/deaf/llama-server", deaf, 0o755)
    check(host, *GIVEN, "--engine", "/opt/deaf/llama-server").fails(1, "was not refused")
    assert not_passed(host) == {"hidden": "failed"}


def test_a_gpu_that_never_reads_as_busy_fails(host):
    host.sh("systemctl stop gpu-load; echo 0 >/run/gpu-load")
    check(host, *GIVEN).fails(1, "never read as busy")
    assert not_passed(host) == {"guard": "failed"}


def test_doctor_says_why_an_engine_does_not_serve(host):
    check(host, *GIVEN, "--engine", ENGINE).fails(1, "does not see CUDA0")
    assert "is a CPU-only build" in report(host)["doctor"]["summary"]
    skipped = dict.fromkeys(("token", "sizing", "guard"), "skipped")
    assert not_passed(host) == {**dict.fromkeys(("proof", "doctor", "hidden"), "failed"), **skipped}


def test_no_secret_is_printed_or_reported(host):
    leaks = f'echo "$LLAMA_API_KEY" | tee /tmp/key; echo {SECRET} http://me:pass@x/y?sig=nature'
    script = f'#!/bin/bash\n[[ $2 ]] && {{ {leaks}; exit 1; }}\n"{CUDA_BUILD}" "$@"\n'
    host.write("/opt/leaky/llama-server", script, 0o755)
    done = check(host, *GIVEN, "--engine", "/opt/leaky/llama-server")
    for text in (done.fails(1).text, host.sh(f"cat {REPORT}")):
        assert "[hidden] http://[hidden]@x/y?[hidden]" in text
        assert host.sh("cat /tmp/key") not in text


def test_a_run_that_is_told_to_end_stops_its_server(host):
    hangs = '[[ $* == *"--device none"* ]] && exec -a llama-server sleep infinity'
    host.write("/opt/slow/llama-server", f'#!/bin/bash\n{hangs}\nexec "{CUDA_BUILD}" "$@"\n', 0o755)
    host.sh(f"systemd-run {command(*GIVEN, '--engine', '/opt/slow/llama-server')}")
    until(lambda: "llama-server infinity" in left_behind(host), "the last check's server loads")
    host.sh("kill $(pgrep -f '^/usr/bin/python3 -m gpu_check')")
    until(lambda: "cleanup" not in not_passed(host), "it has cleaned up")
    assert not_passed(host) == {"hidden": "skipped"}
    until(lambda: left_behind(host) == "", "nothing is left")


@pytest.mark.parametrize(
    ("breakage", "said"),
    [
        ("rm /usr/bin/nvidia-smi", "has no nvidia-smi"),
        (
            r"printf '#!/bin/sh\necho No devices were found; exit 6' >/usr/bin/nvidia-smi",
            "No devices were found",
        ),
    ],
)
def test_with_no_gpu_it_says_so_before_it_needs_any_package(host, breakage, said):
    host.sh(breakage)
    done = check(host, packages="none").fails(1, "No GPU was found", said)
    assert len(done.text.splitlines()) == 1


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--engine", "./absent"], "--engine: there is nothing at"),
        (["--model", "./absent.gguf"], "--model: there is nothing at"),
        (["--report", "absent/report.json"], "cannot be written"),
        (["--mirror", "conda"], "write KEY=URL"),
        (["--model", "a/b", "--random-model"], "not allowed with"),
    ],
)
@pytest.mark.hosts
def test_a_wrong_option_is_refused_at_once(user, words, said):
    user.execute([sys.executable, ROOT / "scripts/test", "--gpu", *words]).fails(2, said)
