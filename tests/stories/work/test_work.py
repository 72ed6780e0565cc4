"""The user's own work on a rented machine: jobs, copies, and results that outlive the disk."""

import json
import signal
import sys

import pytest

from llamalift.plan.routes.versions import PINNED_BINDINGS
from tests.standins.s3 import SECRET, names
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import read_until, until

pytestmark = pytest.mark.exhaustive

HOME = "/home/ubuntu"
GATE = "until [ -e gate ]; do sleep 0.05; done"
SCRIPT = """\
import os, pathlib, sys, time
import llama_cpp, pathspec

model = llama_cpp.Llama(os.environ["LLAMALIFT_MODEL_PATH"], verbose=False)
print("loaded")
while not os.path.exists("gate"):
    time.sleep(0.05)
pathlib.Path("results").mkdir(exist_ok=True)
pathlib.Path("results/score").write_text(f"{model.n_vocab()} {pathspec.__version__}")
print("scored")
sys.exit(7)
"""
ASK = """\
import json, os, urllib.request as web
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
body = json.dumps({"model": "tiny", "prompt": "a", "max_tokens": 1}).encode()
reply = web.urlopen(web.Request(os.environ["OPENAI_BASE_URL"] + "/completions", body, headers))
print(reply.status, os.environ["LLAMALIFT_MODEL"], os.environ["TOKEN"], os.getcwd())
"""


def rented(lab, **sections):
    return {
        "machine": {"cloud": "quantacloud"},
        "engine": {"path": ENGINE, "rpc": [RPC]},
        "models": [{"source": "./tiny.gguf", "context": 512}],
        "keep": ["results"],
        "mirrors": lab.mirrors,
        **sections,
    }


def up(user, cloud, *flags):
    result = user.run("up", "-s", "dev", "--yes", *flags).ok()
    (machine,) = cloud.billing
    return machine.host, result


def await_stop(cloud):
    (machine,) = cloud.billing
    until(lambda: machine.status == "stopping", "the host has asked for its stop")
    cloud.end(machine)


@pytest.mark.hosts
def test_a_researchers_day(lab, user, cloud):
    lab.publish_wheel("cpu", version=PINNED_BINDINGS)
    engine = {"install": "wheel", "version": PINNED_BINDINGS, "serve": False, "rpc": [RPC]}
    user.write_stack("dev", rented(lab, engine=engine, packages=["pathspec"]))
    host, _ = up(user, cloud)
    locked = json.loads((user.project / "stacks/dev.lock.json").read_text())["observed"]
    ((wheel, checksum),) = locked["requirements"].items()
    assert len(checksum) == 64
    (user.project / "score.py").write_text(SCRIPT)
    assert user.run("push", "-s", "dev", "score.py", "--json").ok().json["files"] == 1

    # The laptop is closed, and later the link drops.
    with user.start("run", "-s", "dev", "--then", "down", "--", "python", "score.py") as first:
        read_until(first, "loaded")
        first.kill()
    with user.start("run", "-s", "dev", "--attach") as second:
        try:
            read_until(second, "loaded")
            host.sh("kill -KILL $(ps -o pid= -o user= -C sshd | awk '$2 == \"ubuntu\" {print $1}')")
            read_until(second, "Reconnecting")
            host.write(f"{HOME}/gate", "")
            rest = second.stdout.read()
            second.wait()
        finally:
            second.kill()
    assert second.returncode == 7, rest
    assert (rest.count("scored"), rest.count("loaded")) == (1, 0)
    assert (user.project / "kept/dev/results/score").read_text() == f"259 {wheel.split('-')[1]}"
    assert cloud.billing == []
    assert user.run("status", "-s", "dev", "--json").ok().json["state"] == "absent"


def test_jobs_copies_and_tasks_then_a_replacement_and_a_copy_that_fails(lab, user, cloud):
    stack, kept = rented(lab), user.project / "kept/dev/results"
    guard = {"max_hours": 1, "enforce": "host"}
    user.write_stack("dev", {**stack, "guard": guard})
    assert "results will be lost" in user.run("plan", "-s", "dev").ok().stderr
    user.write_stack("dev", stack)
    host, _ = up(user, cloud)

    def run(*words, **options):
        return user.run("run", "-s", "dev", *words, **options)

    asked = run("-e", "TOKEN", "--", "python3", "-c", ASK, env={"TOKEN": "a b"}).ok()
    assert (asked.stdout, asked.stderr) == (f"200 tiny a b {HOME}\n", "")
    with user.start("run", "-s", "dev", "--", "sh", "-c", f"echo here; {GATE}") as job:
        read_until(job, "here")
        job.send_signal(signal.SIGINT)
        assert "Job 2 goes on" in job.stdout.read()
    assert run("--stop", "--json").ok().json["exit_code"] == 143
    assert [job["exit_code"] for job in run("--list", "--json").ok().json["jobs"]] == [0, 143]

    (user.project / "results").mkdir()
    for name in ("one", "two"):
        (user.project / "results" / name).write_text(name)
    user.run("push", "-s", "dev", "results", "there").fails(2, "--to")
    user.run("push", "-s", "dev", "results").ok()
    host.sh(f"echo changed >{HOME}/results/two; ln -s /etc {HOME}/results/out")
    pulled = user.run("pull", "-s", "dev", f"{user.home}/results", "--json").ok().json
    assert pulled == {"files": 1, "bytes": 8, "unchanged": 1, "skipped": ["out"]}
    user.run("pull", "-s", "dev", "nothing").fails(2, "no file or folder nothing")

    fab = [sys.executable, "-m", "fabric", "-r", "provision"]
    checked = user.execute([*fab, "check", "--folder", "results"]).ok().stdout
    for words in ("proof: on the GPU", "tiny.gguf", "Mounted on"):
        assert words in checked

    user.write_stack("dev", {**stack, "machine": {"cloud": "quantacloud", "gpus": 2}})
    host, again = up(user, cloud, "--replace")
    assert "put 2 files back" in again.stderr
    assert host.sh(f"cat {HOME}/results/two") == (kept / "two").read_text().strip() == "changed"

    # The stack file may be broken by now.
    (user.project / "stacks/dev.yaml").write_text("[")
    host.sh(f"echo new >{HOME}/results/one; chmod 0 {HOME}/results/one")
    user.run("down", "--yes").fails(1, "results/one", "still billing", "--discard")
    assert (len(cloud.billing), (kept / "one").read_text()) == (1, "one")
    host.sh("systemctl stop ssh")
    user.run("down", "--yes", "--discard").ok()
    assert cloud.billing == []


def test_with_a_bucket_the_host_copies_and_stops_with_the_laptop_away(lab, user, cloud, s3):
    guard, cache = {"max_hours": 1, "enforce": "host"}, {"bucket": "s3://team/p"}
    user.write_stack("dev", rented(lab, guard=guard, cache={**cache, "keep_minutes": 0.01}))
    host, _ = up(user, cloud)
    host.sh(f"mkdir {HOME}/results; echo 1 >{HOME}/results/early; chown -R ubuntu {HOME}/results")
    until(lambda: "p/kept/dev/files/results/early" in names(s3), "the interval's copy is there")
    assert SECRET not in host.sh(f"cat {HOME}/.llamalift/*/keep/*.json")

    # Only the copy before the guard's stop can bring this one.
    host.sh(f"systemctl stop 'keep-*'; echo 2 >{HOME}/results/late")
    host.sh(f"cd {HOME}/.llamalift/*; echo test >stop-request")
    await_stop(cloud)
    host, again = up(user, cloud)
    assert "put 2 files back" in again.stderr

    job = "cat results/early results/late >results/both"
    user.run("run", "-s", "dev", "--detach", "--then", "down", "--", "sh", "-c", job).ok()
    await_stop(cloud)
    user.run("run", "-s", "dev", "--attach").fails(1, "has ended", "--kept")
    user.run("pull", "-s", "dev", "--kept").ok()
    assert (user.project / "kept/dev/results/both").read_text() == "1\n2\n"
