"""A real Slurm cluster on disposable hosts: a login node and two compute nodes that are offline."""

import secrets
import shlex
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.standins import machine
from tests.support import assets
from tests.support.lab.hosts import BRIDGE
from tests.support.waiting import until

NODES = ("node1", "node2")
# With these plugins Slurm confines nothing and finds processes by their parents: the laxest site.
_SLURM = """\
ClusterName=lab
SlurmctldHost=login
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MessageTimeout=60
ReturnToService=2
GresTypes=gpu
NodeName=node[1-2] CPUs=4 RealMemory=16000 Gres=gpu:a6000:2
PartitionName=gpu Nodes=ALL Default=YES MaxTime=4:00:00
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
_MODULE = "#%Module\nprepend-path PATH {path}\nsetenv SITE_MODULE {name}\n"
# As on many clusters: chatty, with defaults that hide jobs, and the only place that knows things.
_PROFILE = """\
echo "Welcome to the cluster"
export SCRATCH=/scratch/$USER SQUEUE_PARTITION=urgent
"""
_NO_SUDO = '#!/bin/sh\necho "$*" >>/tmp/sudo-was-tried\nexit 1\n'


class Cluster(ExitStack):
    def __init__(self, lab, image):
        super().__init__()
        self.lab, self.image = lab, image

    def __enter__(self):
        self.shared = Path(tempfile.mkdtemp(dir=assets.CACHE / "disks"))
        self.callback(shutil.rmtree, self.shared)
        for folder in ("home/ubuntu", "scratch/ubuntu"):
            (self.shared / folder).mkdir(parents=True)
            shutil.chown(self.shared / folder, 1000, 1000)
        self.addresses = {name: self.lab.address() for name in ("login", *NODES)}
        self.hosts = {name: self._boot(name) for name in self.addresses}
        self.login = self.hosts["login"]
        key = secrets.token_bytes(128)
        for name, host in self.hosts.items():
            host.await_ssh().write("/etc/munge/munge.key", key, 0o600)
            host.sh("chown munge: /etc/munge/munge.key; systemctl restart munge")
            if name in NODES:
                host.sh(f"ip route add prohibit {BRIDGE}/32")
            host.sh(f"touch /run/go; systemctl start {'slurmd' if name in NODES else 'slurmctld'}")
        self.reset()
        return self

    def welcome(self, user):
        for host in self.hosts.values():
            host.write("/etc/ssh/keys", f"{user.ssh_key()}\n")

    def reset(self):
        self.login.sh("scancel -u ubuntu")
        until(lambda: not self.jobs(), "the queue is empty")
        self.login.sh("rm -rf /scratch/ubuntu/* /usr/local/bin/sbatch /etc/llamalift")
        for host in self.hosts.values():
            host.sh("systemctl start ssh")
        until(lambda: self.login.sh("sinfo -h -p gpu -o %T") == "idle", "the nodes are idle")

    def jobs(self, field="%i"):
        return self.login.sh(f"squeue -h -o {field}").split()

    def as_user(self, script):
        return self.login.sh(f"cd /; runuser -u ubuntu -- sh -ec {shlex.quote(script)}")

    def occupy(self, *options):
        """A job of the user's own that only holds what it is given. Returns its id."""
        job = self.as_user(
            f"sbatch --parsable -o /dev/null {' '.join(options)} --wrap 'sleep 9000'"
        )
        until(lambda: f"{job}:RUNNING" in self.jobs("%i:%T"), "that job runs")
        return job

    def stack(self, slurm=None, machine=None, **sections):
        login = {"cloud": "slurm", "host": f"ubuntu@{self.login.address}", **(machine or {})}
        return {
            "machine": {**login, "slurm": {"scratch": "$SCRATCH", **(slurm or {})}},
            "models": ["./tiny.gguf"],
            "mirrors": self.lab.mirrors,
            **sections,
        }

    def _boot(self, name):
        hosts = "".join(f"{address} {each}\n" for each, address in self.addresses.items())
        daemon = "slurmd" if name in NODES else "slurmctld"
        files = {
            "/etc/hostname": f"{name}\n",
            "/etc/hosts": f"127.0.0.1 localhost\n{hosts}",
            "/etc/slurm/slurm.conf": _SLURM,
            "/etc/slurm/gres.conf": "Name=gpu Type=a6000 File=/dev/nvidia[0-1]\n",
            # Unused, but slurmd refuses to guess on a machine that has both versions.
            "/etc/slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\n",
            "/etc/profile.d/site.sh": _PROFILE,
            "/usr/bin/sudo": (_NO_SUDO, 0o755),
            "/etc/ccache.conf": self.lab.ccache_settings("/scratch"),
        }
        for each in ("slurmd", "slurmctld"):
            needs = "/run/go" if each == daemon else "/never"
            drop_in = f"/etc/systemd/system/{each}.service.d/lab.conf"
            files[drop_in] = f"[Unit]\nConditionPathExists={needs}\n"
        if name in NODES:
            # Nothing fits on the second node's first card.
            files |= machine.nvidia_smi(mib=(49140 if name == NODES[0] else 64, 49140))
            wrapper = machine.gpu_build(
                "/opt/llama.cpp", "CUDA0", "/dev/nvidia$CUDA_VISIBLE_DEVICES"
            )
            files["/opt/site/bin/llama-server"] = (wrapper, 0o755)
            module = _MODULE.format(path="/opt/site/bin", name="llama")
            files["/usr/share/modules/modulefiles/llama.cpp/11312"] = module
        host = self.lab.host([], self.addresses[name], files, self.image)
        host.shares += [f"{self.shared}/{each}:/{each}:rw" for each in ("home", "scratch")]
        self.callback(host.delete)
        return host.boot()
