import pytest

from llamalift.errors import BadInput
from llamalift.plan.routes.source import server_options
from llamalift.plan.routes.versions import PINNED_SOURCE
from llamalift.plan.slurm_job import plan_job, require_suits_slurm, why_job_unsuited
from llamalift.spec.load import parse_spec
from llamalift.targets.slurm import sbatch
from tests.support.plans import facts, plan

SITE = "gpu:a100:4(S:0-1)\ngpu:rtx_a6000:2,lscratch:800\n"


def read(slurm="", machine="", rest=""):
    section = f"{{cloud: slurm, host: hpc, slurm: {{scratch: /s, {slurm}}}, {machine}}}"
    return parse_spec(f"machine: {section}\nmodels: a/b\n{rest}", "x")


def job(slurm="", machine="", rest=""):
    return plan_job(read(slurm, machine, rest), plan({"context": 8192}).models)


def options(*keys):
    return sbatch.options(job(*keys), "dev-1", "/s/job", SITE)


@pytest.mark.parametrize(
    ("typed", "minutes"), [("4", 240), ("90m", 90), ("'02:30:00'", 150), ("1-12:00:00", 2160)]
)
def test_hours_are_read_as_people_write_them(typed, minutes):
    assert f"--time={minutes}" in options(f"hours: {typed}")


@pytest.mark.parametrize(
    ("slurm", "machine", "gres"),
    [
        ("", "", ["--gres=gpu:1"]),
        ("", "gpu: RTX A6000, gpus: 2", ["--gres=gpu:rtx_a6000:2"]),
        ("", "gpu: 24gb", ["--gres=gpu:1"]),
        ("sbatch_args: -p gpu --qos gpu", "", ["--gres=gpu:1"]),
        ("sbatch_args: --gres lscratch:100", "", ["--gres=gpu:1,lscratch:100"]),
        ("sbatch_args: '--gres=lscratch:1,gpu:a100:1'", "", ["--gres=lscratch:1,gpu:a100:1"]),
        ("sbatch_args: --gpus-per-node=1", "", []),
    ],
)
def test_the_job_asks_for_its_gpus_once(slurm, machine, gres):
    assert [each for each in options(slurm, machine) if "--gres" in each] == gres


def test_memory_follows_from_the_plan_unless_it_is_given():
    on_gpu, on_cpu = job(), job(rest="engine: {backend: cpu}")
    assert 5 * 1024 < on_gpu.memory_mib < on_cpu.memory_mib < 16 * 1024
    assert "--mem=32768M" in options("memory: 32G")
    assert not any("--mem=" in each for each in options("sbatch_args: --mem-per-cpu=8G"))
    with pytest.raises(BadInput, match="the server needs"):
        job("memory: 1", rest="engine: {backend: cpu}")


def test_only_what_was_submitted_takes_another_job():
    assert why_job_unsuited(job(), job("ssh_to_nodes: false", rest="server: {port: 50000}")) is None
    assert (
        why_job_unsuited(job("account: a"), job("account: b")) == "it was submitted with account a"
    )


@pytest.mark.parametrize(("programs", "generator"), [((), "Unix Makefiles"), (("ninja",), "Ninja")])
def test_a_job_builds_with_what_its_node_has(programs, generator):
    node = facts(in_job=True, programs=programs)
    assert server_options(plan(), PINNED_SOURCE, node, "cpu", None)[0] == f"-G{generator}"


def test_a_modules_name_stays_text():
    assert "module load cuda/12 'a;b' ||" in sbatch.script(["cuda/12", "a;b"], ["true"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (["hours: '2:30'"], "minutes and seconds"),
        (["sbatch_args: --out=x.log"], "--output is not taken"),
        (["sbatch_args: -Mother"], "set cluster"),
        (["sbatch_args: qos=x"], "not an option"),
        (["", "partition: gpu"], "indent partition under slurm"),
        (["", "", "engine: {install: docker}"], "no Docker"),
        (["", "", "keep: results"], "outlive the job"),
    ],
)
def test_what_a_job_cannot_have_is_refused(keys, words):
    with pytest.raises(BadInput, match=words):
        require_suits_slurm(read(*keys))
