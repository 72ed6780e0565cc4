"""What `bench` says, and refuses, before it spends."""

import pytest

from llamalift.bench.matrix.planning import MatrixPlanner
from llamalift.bench.matrix.workload import read_workload
from llamalift.planner.planning import StackPlanner
from llamalift.project.project import Project
from llamalift.spec.stack import Spec
from llamalift.values.intent import Intent
from llamalift.values.progress import ignore
from tests.support.gguf.hollow import publish_quantisations

STACK = {
    "machine": {"cloud": "quantacloud"},
    "models": [{"source": "a/b:Q4_K_M", "context": 4096}],
}
BENCH = {
    "gpus": ["rtx-a6000", "l40s", "h100-pcie"],
    "models": ["a/b:Q4_K_M", "a/b:BF16"],
    "concurrency": [1, 16],
    "budget": 10,
}


@pytest.fixture(autouse=True)
def repo(hub, cloud, tmp_path):
    publish_quantisations(hub, "a/b", tmp_path)
    yield
    assert cloud.deployments == []


def test_it_shows_the_matrix_what_does_not_fit_and_the_cost_and_then_asks(user):
    user.write_stack("dev", {**STACK, "bench": BENCH})
    shown = user.run("bench", "-s", "dev", "--dry-run", "--json").ok()
    machines = [(m["offer"]["gpu"], len(m["cells"])) for m in shown.json["machines"]]
    assert machines == [("rtx-a6000", 2), ("h100-pcie-80gb", 4)]
    reasons = {(each["gpu"], each["model"]): each["reason"] for each in shown.json["skipped"]}
    assert "GiB; 1 x RTX A6000 has 45.0" in reasons["rtx-a6000", "a/b:BF16"]
    assert "No machine with 1 x l40s is in stock" in reasons["l40s", "a/b:Q4_K_M"]
    assert 0 < shown.json["estimated_usd"] < shown.json["most_usd"] <= 10
    assert not (user.project / "bench").exists()
    said = ("12 cells", "cannot run", "Estimate: roughly", "Rent 2 machines, for at most", "--yes")
    user.run("bench", "-s", "dev").fails(2, *said)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bench": {"budget": 0.05}}, "Raise bench.budget"),
        ({"bench": {"gpus": ["rtx-a600"]}}, "dev.yaml:7: bench.gpus: rtx-a600 is not a GPU"),
        ({"bench": {"models": ["a/b:Q4_K_M", "a/b:Q9"]}}, "Q9"),
        ({"bench": {"gpus": ["t4"]}}, "No cell can run"),
        ({"bench": {"prompt_tokens": "64k"}}, "Lower bench.prompt_tokens"),
        ({"bench": {"prompts": "none.txt"}}, "bench.prompts: cannot read"),
        ({"engine": {"install": "wheel"}}, "Use server: llama-server"),
    ],
)
def test_what_cannot_work_is_refused_with_nothing_rented(user, changes, words):
    user.write_stack("dev", {**STACK, **changes})
    user.run("bench", "-s", "dev", "--yes").fails(2, words, "Nothing was rented")


def test_a_cluster_is_refused_before_it_is_reached(user):
    machine = {"cloud": "slurm", "host": "127.0.0.1:9", "slurm": {"scratch": "/scratch"}}
    user.write_stack("dev", {**STACK, "machine": machine})
    user.run("bench", "-s", "dev").fails(2, "dev.yaml:2: machine.cloud", "does not run on slurm")


def matrix(user, measured=(), **bench):
    spec = Spec(**STACK, bench=bench)
    load = read_workload(spec.bench, user.project)
    planner = StackPlanner(Project(user.project), Intent(), commit=False)
    return MatrixPlanner(planner, "dev", spec, load).plan(set(measured), ignore)


def test_each_client_gets_a_slot_with_room_for_its_whole_request(user):
    cells = matrix(user, concurrency=[2, 16, 64], prompt_tokens=800, gpus="h100").cells
    found = [(m.parallel, m.context, m.kv) for cell in cells for m in cell.plan.models]
    assert found == [(2, 4096, "shared"), (16, 16384, "shared"), (64, 1024, "per_slot")]


def test_a_result_is_kept_whatever_the_stock_but_not_for_another_load(user, cloud):
    keys = [cell.key for cell in matrix(user, gpus="h100").cells]
    assert matrix(user, keys, gpus="h100", output_tokens=64).measured == []
    cloud.offers.pop()
    assert [cell.key for cell in matrix(user, keys, gpus="h100", budget=1).measured] == keys
