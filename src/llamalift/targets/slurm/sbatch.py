"""sbatch's options and the job's script. Other users can read both, so neither holds a secret."""

import math
import re
import shlex
from collections.abc import Sequence

from llamalift.errors import suggest
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.slurm import has_option
from llamalift.values.catalog.gpus import find_gpu
from llamalift.values.job import Allocation, JobPlan

OUTPUT = "output.log"
_GPU_OPTIONS = ("--gpus-per-node", "--gpus-per-task", "--gpus-per-socket")
_MEMORY_OPTIONS = ("--mem-per-cpu", "--mem-per-gpu")
_LOAD = """\
type module >/dev/null 2>&1 || {{ echo "llamalift: this node has no module command"; exit 1; }}
module load {modules} || {{ echo "llamalift: the modules did not load"; exit 1; }}
"""


def job_name(label: str) -> str:
    """Return the name that all of a stack's jobs have in the queue."""
    return f"llamalift-{label}"


def options(job: JobPlan, label: str, folder: str, gres: str) -> list[str]:
    """Return sbatch's options. `gres` is what `sinfo` lists of the partition's resources."""
    asked = job.allocation
    own, resources = _without_gres(asked.sbatch_args)
    if asked.gpus and not _asks_for_gpus(own, resources):
        # This form works with every select plugin, and --gpus does not.
        resources = [f"gpu{_gpu_type(asked, gres)}:{asked.gpus}", *resources]
    asks_for_memory = any(has_option(own, each) for each in _MEMORY_OPTIONS)
    chosen = {
        "account": asked.account,
        "partition": asked.partition,
        "time": math.ceil(round(asked.hours * 60, 6)),
        "cpus-per-task": asked.cpus,
        "mem": None if asks_for_memory else f"{job.memory_mib}M",
        "gres": ",".join(resources),
    }
    return [
        f"--job-name={job_name(label)}",
        f"--chdir={folder}",
        f"--output={OUTPUT}",
        # A job that came back by itself would have no server, and a twin must never run.
        "--no-requeue",
        "--dependency=singleton",
        "--nodes=1",
        "--ntasks=1",
        *(f"--{name}={value}" for name, value in chosen.items() if value),
        *own,
    ]


def script(modules: Sequence[str], command: Sequence[str]) -> str:
    """Return the job's script, for a login shell: that is where sites define `module`."""
    loading = _LOAD.format(modules=shlex.join(modules)) if modules else ""
    return f"#!/bin/bash -l\n{loading}exec {shlex.join(command)}\n"


def _asks_for_gpus(arguments: tuple[str, ...], resources: list[str]) -> bool:
    """Return whether the stack's own sbatch_args ask for GPUs."""
    return (
        has_option(arguments, "--gpus", "-G")
        or any(has_option(arguments, option) for option in _GPU_OPTIONS)
        or any(re.match(r"(gres[:/])?(gpu|mps|shard)\b", each) for each in resources)
    )


def _without_gres(arguments: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """Return the other arguments, and what --gres names. A second --gres replaces the first."""
    others: list[str] = []
    resources: list[str] = []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name == "--gres":
            names = value if equals else next(words, "")
            resources += filter(None, names.split(","))
        else:
            others.append(word)
    return tuple(others), resources


def _gpu_type(asked: Allocation, gres: str) -> str:
    """Return the site's word for the stack's GPU. A site with no such words has only one kind."""
    types = sorted(set(re.findall(r"\bgpu:([^:,(\s]+):\d", gres)))
    if not (asked.gpu and types):
        return ""
    same = [each for each in types if each.lower() == asked.gpu]
    card = find_gpu(asked.gpu)
    alike = [each for each in types if card and find_gpu(each.replace("_", " ")) == card]
    if found := same or alike:
        return f":{found[0]}"
    # A bare size is only there to fit the model to.
    if re.fullmatch(r"\d+ ?gi?b?", asked.gpu):
        return ""
    raise BadKey(
        "machine.gpu", f"the cluster has no {asked.gpu} there. {suggest(asked.gpu, types)}"
    )
