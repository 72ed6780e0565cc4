"""`bench` on rented machines: real Pulumi, hosts and servers behind the clouds' stand-ins."""

import csv
import json
import signal
from pathlib import Path

import pytest

from llamalift.files import file_sha256
from llamalift.spec.load import parse_spec
from tests.standins import quantacloud
from tests.standins.cloud import Cut
from tests.support.benching import (
    ENDLESS,
    LEAN,
    SHORT,
    journal,
    movable_clock,
    movable_clock_everywhere,
    nothing_is_left,
    started,
)
from tests.support.gguf.models import write_tiny_model
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

BENCH = ("bench", "-s", "dev", "--yes", "--json")
PRICES = {"rtx-a6000": 0.48, "rtx-6000-ada": 0.79, "h100-pcie-80gb": 2.59}


@pytest.fixture
def stack(lab, user, hub):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    return {
        "machine": {"cloud": "quantacloud", "gpu": "rtx-a6000"},
        "engine": {"path": ENGINE, "backend": "rpc", "rpc": [RPC]},
        "models": [{"source": "a/b", **LEAN}],
    }


def is_under_load(rental):
    return "round" in rental.host.sh("cat /home/*/.llamalift/*/jobs/load.json || true")


@pytest.mark.hosts
def test_a_matrix_is_measured_ranked_and_cleared_away(user, cloud, hub, stack, tmp_path):
    other = write_tiny_model(tmp_path / "other.gguf", seed=1)
    commit = hub.publish("a/c", {"m-Q8_0.gguf": other})
    bench = {**SHORT, "gpus": ["rtx-6000-ada", "a6000", "l40s"], "models": ["a/b", "a/c"]}
    bench |= {"concurrency": [1, 4], "budget": 5, "target": {"ttft_ms": "600s"}}
    stack["machine"] |= {"protect": True}
    stack |= {"server": {"gateway": {"members": ["ann"]}}, "hooks": [{"remote": "exit 1"}]}
    user.write_stack("dev", {**stack, "bench": bench})
    (user.project / "infra/__main__.py").write_text("raise SystemExit('the program of the user')")
    identity = "-c user.name=a -c user.email=a@b.example"
    user.execute(["sh", "-ec", f"git init -q; git add -A; git {identity} commit -qm a"]).ok()
    # Neither goes on until both have been launched.
    cloud.held.add("provisioning")
    with started(user, *BENCH) as bench:
        bench.until(lambda: len(cloud.billing) == 2, "both machines are launched")
        user.run(*BENCH).fails(1, "Another `bench` of the stack dev is running")
        living = user.run("reap", "--json").ok().json["machines"]
        assert [each["why"] for each in living] == ["within its limits"] * 2
        cloud.held.clear()
        done = bench.finish().ok()

    results = done.json["results"]
    assert len({(r["gpu"], r["model"], r["concurrency"]) for r in results}) == len(results) == 8
    costs = [result["usd_per_million_tokens"] for result in results]
    assert costs == sorted(costs)
    for result in results:
        hourly = result["usd_per_million_tokens"] * result["tokens_per_second"] * 3600 / 1e6
        assert hourly == pytest.approx(PRICES[result["gpu"]], rel=1e-3)
        assert (result["verdict"], result["errors"], result["prompt_tokens"]) == ("full", 0, 32)
        assert result["requests"] == 2 * result["concurrency"] == 2 * result["parallel"]
        assert 0 < result["ttft_ms"] <= result["ttft_p95_ms"]
        assert result["inter_token_ms"] <= result["inter_token_p95_ms"]
    (file,) = next(result for result in results if result["model"] == "a/c")["files"]
    assert (file["commit"], file["sha256"]) == (commit, file_sha256(other))
    assert {each["gpu"] for each in done.json["skipped"]} == {"l40s"}
    assert 0 < done.json["spent_usd"] <= 5
    (counted,) = user.run("history", "--json").ok().json["stacks"]
    assert (counted["stack"], counted["machines"]) == ("bench-dev", 2)

    # Each model went to each machine once.
    assert (len(cloud.deployments), len(hub.cdn.downloads())) == (2, 4)
    assert nothing_is_left(user, cloud)
    assert user.execute(["git", "status", "--porcelain"]).ok().stdout == ""

    best, files = done.json["best"], done.json["files"]
    assert best == results[0]
    assert best["stack_file"] in done.stderr
    spec = parse_spec(Path(files["stack_file"]).read_text(), "best")
    assert (spec.machine.gpu, spec.models[0].parallel) == (best["gpu"], best["concurrency"])
    assert (spec.machine.protect, spec.hooks, spec.server.gateway) == (False, (), None)
    assert json.loads(Path(files["json"]).read_text())["results"] == results
    with open(files["csv"], newline="") as table:
        assert [float(row["usd_per_million_tokens"]) for row in csv.DictReader(table)] == costs
    written = [
        path for path in user.home.rglob("*") if path.is_file() and "my cache" not in path.parts
    ]
    stored = done.text + "".join(path.read_text(errors="replace") for path in written)
    assert quantacloud.KEY not in stored


def test_the_budget_stops_a_machine_and_counts_across_resumes(user, cloud, stack):
    # The dearer machine's hour fits the budget, but not after that of the first.
    cloud.offers = [quantacloud.offer("l4", "L4", 24, 1), quantacloud.offer("a10", "A10", 24, 1.5)]
    bench = {**ENDLESS, "gpus": ["a10", "l4"], "max_hours": 1, "budget": 1.60}
    user.write_stack("dev", {**stack, "bench": bench})
    put_ahead = movable_clock(user)
    with started(user, *BENCH) as bench:
        bench.until(lambda: "proof: on the GPU" in bench.said(), "the server is proven")
        bench.until(lambda: is_under_load(cloud.billing[0]), "the load runs")
        # The stop begins three minutes before the deadline.
        put_ahead(57 * 60)
        first = bench.finish().fails(1, "at its deadline of 1 h", "Raise bench.budget")
    reasons = {each["gpu"]: each["reason"] for each in first.json["unfinished"]}
    assert ("deadline" in reasons["l4"], "The budget has" in reasons["a10"]) == (True, True)
    assert [rental.offer["gpu"]["slug"] for rental in cloud.deployments] == ["l4"]
    assert first.json["spent_usd"] >= 0.95
    assert nothing_is_left(user, cloud)

    user.run(*BENCH).fails(2, "the cheapest machine may cost $1.00", "Nothing was rented")
    assert len(cloud.deployments) == 1
    anew = user.run("bench", "-s", "dev", "--fresh", "--dry-run", "--json").ok().json
    assert (anew["spent_usd"], anew["machines"][0]["within_budget"]) == (0, True)


def test_a_killed_run_is_cleared_up_and_resumed(user, cloud, stack):
    gpus = {"gpus": ["rtx-a6000", "rtx-6000-ada"], "at_once": 1, "concurrency": 1, "budget": 5}
    user.write_stack("dev", {**stack, "bench": {**SHORT, **gpus}})
    with started(user, *BENCH) as bench:
        # The second launch takes effect, and `bench` dies while Pulumi waits for the answer.
        cloud.faults[cloud.LAUNCH] = [None, Cut(bench.process.kill, after=True)]
        assert bench.finish().code == -signal.SIGKILL
    (kept,) = journal(user)["results"]
    assert [each.offer["gpu"]["slug"] for each in cloud.billing] == ["rtx-6000-ada"]
    (saved,) = user.project.glob("bench/dev/*/results.json")
    assert [result["key"] for result in json.loads(saved.read_text())["results"]] == [kept["key"]]

    done = user.run(*BENCH).ok()
    assert "measured already" in done.stderr
    slugs = [rental.offer["gpu"]["slug"] for rental in cloud.deployments]
    assert slugs == ["rtx-a6000", "rtx-6000-ada", "rtx-6000-ada"]
    times = {result["gpu"]: result["measured_at"] for result in done.json["results"]}
    assert (times["rtx-a6000"], len(times)) == (kept["measured_at"], 2)
    costs = [lease["spent"] for lease in journal(user)["leases"]]
    assert (len(costs), all(costs)) == (3, True)
    assert done.json["spent_usd"] == pytest.approx(sum(costs), abs=1e-4)
    assert nothing_is_left(user, cloud)


def test_reap_clears_up_after_a_kill_in_the_middle_of_a_load(user, cloud, stack):
    guard = {"max_hours": 2, "enforce": "host"}
    user.write_stack("dev", {**stack, "guard": guard, "bench": {**ENDLESS, "max_hours": 1}})
    stranger = cloud.stranger()
    with started(user, *BENCH) as bench:
        bench.until(lambda: "proof: on the GPU" in bench.said(), "the server is proven")
        (_, rental) = cloud.billing
        bench.until(lambda: is_under_load(rental), "the load runs")
        bench.process.kill()
    settings = json.loads(rental.host.sh("cat /var/lib/llamalift-guard/settings.json"))
    assert (settings["acts"], settings["span"]) == (True, 3600)

    for flags, verdict in ((["--dry-run"], "overdue"), ([], "stopped")):
        assert cloud.billing == [stranger, rental]
        found = user.run("reap", "--json", *flags, cwd="/").ok().json["machines"]
        verdicts = {each["id"]: each["verdict"] for each in found}
        assert verdicts == {rental.id: verdict, stranger.id: "not ours"}
    cloud.end(stranger)
    assert nothing_is_left(user, cloud)


def test_a_killed_runs_machine_is_named_and_then_stopped_at_its_deadline(
    user, cloud, hub, stack, tmp_path
):
    user.write_stack("dev", {**stack, "bench": {**ENDLESS, "max_hours": 1}})
    put_ahead = movable_clock_everywhere(user, tmp_path)
    with started(user, *BENCH) as bench:
        bench.until(hub.cdn.downloads, "the machine is being set up")
        assert "Only this computer keeps the budget" in bench.said()
        bench.process.kill()
    assert "of the $0.48 set aside" in user.run("status", "-s", "dev").ok().stderr

    # As when the computer has slept through the deadline.
    put_ahead(2 * 3600)
    until(lambda: journal(user)["leases"][0]["spent"], "the timekeeper has stopped it")
    assert cloud.billing == []
    assert "went over its budget: a machine cost about $0.9" in user.run("reap").ok().stderr
    assert nothing_is_left(user, cloud)


def test_a_suspended_runs_machine_is_stopped_at_its_deadline(user, cloud, hub, stack, tmp_path):
    user.write_stack("dev", {**stack, "bench": {**ENDLESS, "max_hours": 1}})
    put_ahead = movable_clock_everywhere(user, tmp_path)
    with started(user, *BENCH) as bench:
        bench.until(hub.cdn.downloads, "the machine is being set up")
        bench.process.send_signal(signal.SIGSTOP)
        put_ahead(3600)
        until(lambda: not cloud.billing, "the timekeeper has stopped it")
        bench.process.send_signal(signal.SIGCONT)
        bench.finish().fails(1)
    assert len(cloud.deployments) == 1
    assert nothing_is_left(user, cloud)


def test_ctrl_c_under_load_stops_every_machine(user, clouds, stack):
    aws = clouds("aws")
    bench = {**ENDLESS, "gpus": ["l4", "t4"], "max_hours": 1}
    user.write_stack("dev", {**stack, "machine": {"cloud": "aws"}, "bench": bench})
    with started(user, *BENCH) as bench:
        bench.until(lambda: bench.said().count("proof: on the GPU") == 2, "both serve")
        bench.process.send_signal(signal.SIGINT)
        done = bench.finish().fails(1, "The run was interrupted")
    assert (len(done.json["unfinished"]), done.json["failed"], aws.leftovers()) == (2, [], [])
    assert done.stderr.count("SSH is open to every address") == 1
    assert nothing_is_left(user, aws)


def test_two_machines_at_once_keep_to_lambdas_rate_limits(user, clouds, stack):
    cloud = clouds("lambda")
    bench = {**SHORT, "gpus": ["a10", "a6000"], "concurrency": 1, "budget": 5}
    user.write_stack("dev", {**stack, "machine": {"cloud": "lambda"}, "bench": bench})
    results = user.run(*BENCH).ok().json["results"]
    assert sorted(result["gpu"] for result in results) == ["a10", "rtx-a6000"]
    assert len(cloud.deployments) == 2
    assert nothing_is_left(user, cloud)


def test_a_signal_during_the_boot_leaves_no_machine(user, cloud, stack):
    user.write_stack("dev", {**stack, "bench": SHORT})
    cloud.held.add("provisioning")
    with started(user, *BENCH) as bench:
        bench.until(lambda: cloud.billing, "it is launched")
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            bench.process.send_signal(number)
        bench.until(lambda: any(call.endswith("/stop") for call in cloud.calls), "it is stopping")
        cloud.held.clear()
        bench.finish().fails(1, "The run was interrupted")
    assert len(cloud.deployments) == 1
    assert nothing_is_left(user, cloud)


def test_a_machine_that_cannot_be_had_does_not_end_the_others(user, cloud, stack):
    cloud.balance = 1
    bench = {**SHORT, "gpus": ["h100", "rtx-a6000"], "concurrency": 1}
    user.write_stack("dev", {**stack, "bench": bench})
    done = user.run(*BENCH).fails(1, "1 of 2 cells were not measured")
    (failed,) = done.json["failed"]
    assert (failed["gpu"], "balance" in failed["reason"]) == ("h100", True)
    assert [result["gpu"] for result in done.json["results"]] == ["rtx-a6000"]
    assert nothing_is_left(user, cloud)


def test_after_a_stop_that_fails_nothing_more_is_rented(user, cloud, stack):
    bench = {**SHORT, "gpus": ["rtx-a6000", "rtx-6000-ada"], "at_once": 1, "concurrency": 1}
    user.write_stack("dev", {**stack, "timeouts": {"stop": 1}, "bench": bench})
    cloud.held.add("stopping")
    done = user.run(*BENCH).fails(1, "has not confirmed the stop", "so no more are rented")
    assert [result["gpu"] for result in done.json["results"]] == ["rtx-a6000"]
    user.run(*BENCH).fails(1, "may still be billing, so no other is rented")
    assert len(cloud.deployments) == 1

    cloud.end(cloud.deployments[0])
    user.run("reap").ok()
    assert nothing_is_left(user, cloud)
