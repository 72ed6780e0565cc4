"""A ready machine of each kind, as a record. None of them exists."""

from llamalift.values.job import Allocation, JobPlan, Site, SlurmJob
from llamalift.values.machine import Address, Machine, Offer


def changed(value, **changes):
    return value.model_copy(update=changes)


ADDRESS = Address(host="192.0.2.1", user="ubuntu")
LOCAL = Machine(stack="dev", name="llama", label="dev-1", cloud="local", id="dev-1", ready=True)
SSH = changed(LOCAL, cloud="ssh", address=ADDRESS)
RENTED = changed(
    SSH,
    cloud="quantacloud",
    id="d-1",
    launched_at=1000,
    offer=Offer(
        cloud="quantacloud",
        id="o-1",
        gpu="a6000",
        gpu_name="RTX A6000",
        gpus=1,
        gpu_mib=49140,
        price=0.48,
        region="us-east-1",
    ),
)
SLURM = changed(
    SSH,
    cloud="slurm",
    id="7",
    launched_at=1000,
    job=SlurmJob(
        plan=JobPlan(
            allocation=Allocation(scratch="/scratch", hours=1, gpus=1, modules=(), sbatch_args=()),
            memory_mib=8192,
            prompt_cache_mib=512,
            random_port=True,
            exposed=False,
        ),
        site=Site(uid=1000, home="/scratch/llamalift", python="python3", srun=("srun",)),
    ),
)
