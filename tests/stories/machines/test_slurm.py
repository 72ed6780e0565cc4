"""A stack as a job on real Slurm: its life, from the queue to each way of ending."""

import json
import os
import signal
from urllib.parse import urlsplit

import pytest

from llamalift.project.scaffold import write_project
from tests.support.clients import HELLO, client, status_of
from tests.support.lab.cluster import NODES
from tests.support.processes import command_lines, kill_family
from tests.support.waiting import read_until, until

pytestmark = pytest.mark.exhaustive

FROM_MODULE = {"install": "existing", "path": "llama-server"}
MODULES = {"modules": "module load llama.cpp/11312"}
# Stands between us and Slurm's own, and holds its answer back.
SLOW_SBATCH = """\
#!/bin/sh
case "$*" in *--test-only*) exec /usr/bin/sbatch "$@" ;; esac
hold() { touch /tmp/held; while [ -e /tmp/held ]; do sleep 0.1; done; }
%s
"""


def write(user, cluster, slurm=None, **sections):
    stack = cluster.stack({**MODULES, **(slurm or {})}, **{"engine": FROM_MODULE, **sections})
    user.write_stack("dev", stack)


def run(user, command, *words):
    return user.run(command, "-s", "dev", *words)


def up(user, *words):
    return run(user, "up", "--yes", "--json", *words)


def answers(details):
    reply = client(details).chat.completions.create(model="tiny", messages=HELLO, max_tokens=4)
    return reply.choices[0].message.content


def listeners(cluster, node):
    return cluster.hosts[node].sh("ss -Hltn | awk '{print $4}'").split()


@pytest.mark.hosts
def test_a_job_serves_through_the_login_node_and_is_cancelled(cluster, user):
    # Someone else has the node's first GPU, on which nothing would fit.
    other = cluster.occupy("-w node2 --gres=gpu:1 --mem=10")
    form = {"cluster": "lab", "account": "physics", "partition": "gpu", "hours": "90m", "cpus": 2}
    extra = {"sbatch_args": ["--nodelist node2", "--comment=it's $(mine); 100%"]}
    write(user, cluster, {**form, **extra}, machine={"gpu": "RTX A6000"})
    run(user, "up").fails(2, "--yes")
    assert cluster.jobs() == [other]

    with command_lines() as commands:
        first = up(user, "--connect").ok().json
    job, port = first["machine"]["id"], urlsplit(run(user, "up", "--json").json["base_url"]).port
    shown = cluster.as_user(f"scontrol show job {job}; scontrol write batch_script {job} -")
    for asked in ("Account=physics", "TimeLimit=01:30:00", "CPUs/Task=2", "MinMemoryNode=2G"):
        assert asked in shown
    assert "gres:gpu:a6000:1" in shown
    assert "Comment=it's $(mine); 100%" in shown
    assert first["machine"]["job"]["node"] == "node2"
    assert (first["proof"]["verdict"], first["proof"]["backend"]) == ("full", "cuda")
    assert port >= 49152
    assert f"127.0.0.1:{port}" in listeners(cluster, "node2")
    assert first["base_url"] == "http://127.0.0.1:8080/v1"
    assert answers(first)
    assert status_of({**first, "api_key": "another"}, "/props") == 401
    opencode = json.loads(run(user, "connect", "--format", "opencode").ok().stdout)
    assert first["base_url"] in json.dumps(opencode)

    status = run(user, "status", "--json").ok().json
    assert (status["state"], 0 < status["seconds_left"] <= 5400) == ("ready", True)
    (gpu,) = run(user, "status", "--watch", "--json").ok().json["gpus"]
    assert gpu["total_mib"] == 49140
    doctor = run(user, "doctor").ok().stdout
    assert "full:" in doctor
    assert "CUDA_VISIBLE_DEVICES=1" in doctor
    logs = run(user, "logs", "-n", "1000").ok().stdout
    assert f"job {job} is on node2" in logs
    assert "n_threads = 2" in logs
    inside = "echo $(hostname) $CUDA_VISIBLE_DEVICES $SITE_MODULE; exit 3"
    assert run(user, "run", "--", "sh", "-c", inside).fails(3).stdout == "node2 1 llama\n"
    assert "node2 1" in run(user, "ssh", "--", inside).fails(3).stdout
    (user.project / "data.bin").write_bytes(data := os.urandom(3 << 20))
    run(user, "push", "data.bin").ok()
    (user.project / "data.bin").unlink()
    run(user, "pull", "data.bin").ok()
    assert (user.project / "data.bin").read_bytes() == data
    key = first["api_key"]
    assert not any(key in text for text in [shown, logs, *commands])
    assert cluster.login.sh("stat -c %a /scratch/ubuntu/llamalift") == "700"

    write(user, cluster, {**form, **extra, "cpus": 3}, machine={"gpu": "RTX A6000"})
    up(user).fails(2, "submitted with cpus 2", "--replace")
    run(user, "run", "--detach", "--", "sleep", "9999").ok()
    assert f"job {job} on node2" in run(user, "down").ok().stdout
    assert cluster.jobs() == [other]
    left = "pgrep -f 'llama-serve[r]|sleep 999[9]' || true"
    until(lambda: not cluster.hosts["node2"].sh(left), "the job's processes are gone")
    assert cluster.login.sh(f"grep -rl {key} /scratch /home || true") == ""
    assert "tiny.gguf" in cluster.login.sh("ls /scratch/ubuntu/llamalift/models/*")
    assert run(user, "status", "--json").json["state"] == "absent"


def test_a_job_that_is_pre_empted_or_out_of_time_is_followed_by_another(cluster, user):
    write(user, cluster)
    first = up(user, "--connect").ok().json

    urgent = cluster.occupy("-p urgent -N 2 --exclusive")
    until(lambda: cluster.jobs() == [urgent], "ours has ended")
    status = run(user, "status", "--json").json
    assert (status["state"], status["reason"]) == ("gone", "it was pre-empted")
    assert "pre-empted" in run(user, "doctor").text
    assert "PREEMPTION" in run(user, "logs", "-n", "100").ok().stdout

    with user.start("up", "-s", "dev", "--yes") as waiting:
        assert "tiny is there" in read_until(waiting, "is PENDING (Resources)")
        status = run(user, "status", "--json").json
        assert (status["state"], "(Resources)" in status["reason"]) == ("starting", True)
        waiting.send_signal(signal.SIGINT)
        assert "still in the queue" in waiting.stdout.read()
    (queued,) = set(cluster.jobs()) - {urgent}
    cluster.login.sh(f"scancel {urgent}")
    assert up(user).ok().json["machine"]["id"] == queued
    # With the same key, and through the tunnel that was open all along.
    until(lambda: status_of(first, "/props") == 200, "the tunnel has followed")

    cluster.login.sh(f"scontrol update job={queued} EndTime=now+1seconds")
    until(lambda: not cluster.jobs(), "its time has run out", 300)
    assert run(user, "status", "--json").json["reason"] == "its time ran out"
    assert cluster.login.sh(f"grep -rl {first['api_key']} /scratch || true") == ""
    user.shell("pulumi up --yes --skip-preview --stack dev").ok()
    assert len(cluster.jobs()) == 1
    until(lambda: status_of(first, "/props") == 200, "the tunnel has followed again")
    user.shell("pulumi destroy --yes --skip-preview --stack dev").ok()
    assert cluster.jobs() == []


def test_where_ssh_to_nodes_is_forbidden_the_server_takes_the_cluster_address(cluster, user):
    for node in NODES:
        cluster.hosts[node].sh("systemctl stop ssh")
    server = {"port": 50123, "api_key": "myfixedkey123"}
    write(user, cluster, server=server)
    first = up(user).ok()
    assert "ssh_to_nodes: false" in first.stderr

    write(user, cluster, {"ssh_to_nodes": False}, server=server)
    second = up(user, "--connect").ok()
    assert "Everyone on the cluster can reach it" in second.stderr
    assert cluster.jobs() == [first.json["machine"]["id"]]
    node = second.json["machine"]["job"]["node"]
    ports = [each for each in listeners(cluster, node) if each.endswith(":50123")]
    assert ports == [f"{cluster.addresses[node]}:50123"]
    assert second.json["api_key"] == "myfixedkey123"
    assert answers(second.json)


def test_a_job_is_not_lost_to_another_login_or_with_its_checkout(cluster, user):
    write(user, cluster)
    job = up(user).ok().json["machine"]["id"]
    run(user, "extend", "1h").fails(2, "machine.slurm.hours")

    # What a colleague on a team's backend has: the same record, and another login.
    cluster.login.sh("mv /usr/bin/id /usr/bin/own-id")
    try:
        cluster.login.write("/usr/bin/id", "#!/bin/sh\necho 1001\n", 0o755)
        cluster.login.write("/usr/local/bin/squeue", "#!/bin/sh\n", 0o755)
        up(user).fails(2, "another login")
        run(user, "down").fails(2, "another login")
    finally:
        cluster.login.sh("mv /usr/bin/own-id /usr/bin/id; rm -f /usr/local/bin/squeue")
    assert cluster.jobs() == [job]

    user.project.rename(user.project.with_name("moved"))
    write_project(user.project.with_name("other"))
    said = user.run("status", cwd=user.project.with_name("other")).ok().stderr
    assert f"down --machine {job}" in said
    user.project.mkdir()
    assert f"job {job} on node" in user.run("down", "--machine", job).ok().stdout
    assert cluster.jobs() == []


def test_what_cannot_work_is_refused_and_leaves_no_job(cluster, user):
    for slurm, machine, code, words in [
        ({"partition": "gpus"}, {}, 1, "invalid partition specified: gpus"),
        ({"memory": "1T"}, {}, 1, "asked for 1 x GPU, 1,024 GiB of RAM"),
        ({"sbatch_args": "--no-such-option"}, {}, 1, "unrecognized option"),
        ({"cluster": "another"}, {}, 1, "database"),
        ({}, {"gpus": 3}, 1, "node configuration is not available"),
        ({}, {"gpu": "h100"}, 2, "Choose from: a6000"),
        ({"scratch": "/scratch/other"}, {}, 2, "is closed to you"),
        ({"scratch": "/scratch/ubuntu/$UNSET"}, {}, 2, "not set there"),
        ({"python": "/no/python"}, {}, 2, "no /no/python"),
    ]:
        write(user, cluster, slurm, machine=machine)
        run(user, "plan").fails(code, words)
    write(user, cluster, {"partition": "gpus"})
    up(user).fails(1, "Slurm refuses the job", "invalid partition")
    assert cluster.login.sh("ls /scratch/ubuntu") == ""

    # The test cluster keeps no accounts, and so has no such limits.
    limited = "#!/bin/sh\necho 'sbatch: error: QOSMaxSubmitJobPerUserLimit'; exit 1\n"
    cluster.login.write("/usr/local/bin/sbatch", limited, 0o755)
    write(user, cluster)
    up(user).fails(1, "Slurm refuses the job", "MaxSubmitJob")
    assert cluster.login.sh("rm /usr/local/bin/sbatch; ls /scratch/ubuntu") == ""

    # Slurm takes this one, and would leave it in the queue for ever.
    write(user, cluster, {"hours": 5})
    up(user).fails(1, "PartitionTimeLimit", "No job is left")
    write(user, cluster, {"modules": ["cuda/99"]})
    up(user).fails(1, "it failed", "Unable to locate a modulefile for 'cuda/99'", "No job is left")
    assert cluster.jobs() == []

    # A job whose set-up has failed is mentioned, and gives its node back by itself.
    write(user, cluster, engine={"path": "/no/llama-server"}, timeouts={"boot": 30})
    up(user).fails(1, "no program at /no/llama-server", "still in the queue or running")
    until(lambda: not cluster.jobs(), "it has ended")
    assert "ended by itself" in run(user, "status").stdout


@pytest.mark.parametrize(
    ("body", "then"),
    [
        ('hold; exec /usr/bin/sbatch "$@"', "up"),
        ('/usr/bin/sbatch "$@" >/dev/null; hold', "down"),
    ],
)
def test_a_crash_during_sbatch_leaves_one_job_at_most(cluster, user, body, then):
    write(user, cluster)
    cluster.login.write("/usr/local/bin/sbatch", SLOW_SBATCH % body, 0o755)
    with user.start("up", "-s", "dev", "--yes") as doomed:
        until(lambda: "held" in cluster.login.sh("ls /tmp").split(), "sbatch is under way")
        kill_family(doomed.pid)
    cluster.login.sh("rm /usr/local/bin/sbatch")
    name = "llamalift-" + cluster.login.sh("ls /scratch/ubuntu/llamalift/stacks")
    with user.start(then, "-s", "dev", "--yes") as following:
        waits = "pgrep -f '^flock .* true$' || true"
        until(lambda: cluster.login.sh(waits), "it waits for the first one's sbatch")
        cluster.login.sh("rm /tmp/held")
        said = following.stdout.read()
    assert following.returncode == 0, said
    ever = cluster.login.sh(f"squeue -h -t all -o %T -n {name}").split()
    assert ever == ["RUNNING" if then == "up" else "CANCELLED"]


def test_down_says_that_a_job_has_ended_only_of_the_cluster_that_took_it(cluster, user, boot):
    # Another cluster: a login node whose queue is empty.
    other = boot({"/usr/local/bin/squeue": ("#!/bin/sh\n", 0o755)})
    stack = cluster.stack(MODULES, {"host": "hpc"}, engine=FROM_MODULE)
    user.write_stack("dev", stack)

    def name_login(host):
        (user.home / ".ssh/config").write_text(f"Host hpc\nHostName {host.address}\nUser ubuntu\n")

    name_login(cluster.login)
    up(user).ok()
    name_login(other)
    run(user, "down").fails(2, "another cluster", "--forget")

    name_login(cluster.login)
    cluster.login.sh("rm -r /scratch/ubuntu/llamalift/stacks")
    assert "Slurm confirms" in run(user, "down").ok().stdout
    assert cluster.jobs() == []
    assert not [name for name in NODES if "llama-server" in cluster.hosts[name].sh("ps -e")]
