"""How apt fails in the field. Each fault is first shown to be real, and then got past."""

import subprocess

import pytest

from tests.standins.machine import nvidia_smi
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

LISTS = "/etc/apt/sources.list.d"
# Runs a command on a terminal, as `ssh -t` would, until it ends or asks its question.
ON_A_TERMINAL = """\
import os, pty, sys
pid, terminal = pty.fork()
if not pid:
    os.execvp("su", ["su", "ubuntu", "-c", sys.argv[1]])
seen = b""
try:
    while b"should be restarted?" not in seen:
        seen += os.read(terminal, 4096)
except OSError:
    pass
print(seen.decode())
"""


@pytest.fixture
def host(lab, user, boot):
    host = boot(nvidia_smi())
    user.write_stack("dev", user.ssh_stack(host, engine={"install": "source"}, mirrors=lab.mirrors))
    return host


def entry(lab, key):
    return f"deb [signed-by={key}] {lab.mirrors['nvidia']}/debian12/x86_64/ /\n"


def doctor(user, log):
    (user.project / "apt.log").write_text(log)
    return user.run("doctor", "--log", "apt.log", "--json").fails(1).json["remedy"]


@pytest.mark.parametrize(
    ("lock", "command"), [("dpkg/lock-frontend", "install -y git"), ("apt/lists/lock", "update")]
)
def test_a_held_lock_is_waited_for(user, host, lock, command):
    user.fab(host, "keyring").ok()
    hold = f"f = open('/var/lib/{lock}', 'w'); fcntl.lockf(f, 2); open('/run/held', 'w')"
    host.sh(f'systemd-run -u upgrades python3 -c "import fcntl, time; {hold}; time.sleep(900)"')
    until(lambda: "held" in host.sh("ls /run").split(), "the lock is held")
    assert "Never delete" in doctor(user, host.sh(f"apt-get {command} 2>&1 || true"))

    fab = [*user.fab_command(host), "cuda"]
    with subprocess.Popen(fab, cwd=user.project, env=user.env, stdout=subprocess.PIPE) as process:
        assert any(b"release apt's lock" in line for line in process.stdout)
        host.sh("systemctl stop upgrades")
        assert b"CUDA 12.8 installed" in process.communicate()[0]


def test_a_repository_that_the_image_lists_is_not_added_again(lab, user, host):
    host.write("/etc/apt/keyrings/theirs.gpg", (lab.nvidia.folder / "key.gpg").read_bytes())
    host.write(f"{LISTS}/theirs.list", entry(lab, "/etc/apt/keyrings/theirs.gpg"))
    host.write(f"{LISTS}/keyring.list", entry(lab, "/usr/share/keyrings/cuda-archive-keyring.gpg"))
    assert "Remove one" in doctor(user, host.sh("apt-get update 2>&1 || true"))
    user.fab(host, "tools").fails(1, "Signed-By", "Remove one of the two entries")

    host.sh(f"rm {LISTS}/keyring.list")
    said = user.fab(host, "keyring", "cuda").ok().stdout
    assert "lists NVIDIA's repository already" in said
    assert "CUDA 12.8 installed" in said
    assert host.sh(f"ls {LISTS}") == "theirs.list"
    assert "Candidate: (none)" in host.sh("apt-cache policy nvidia-driver")


@pytest.mark.parametrize("name", ["cuda.list", "cuda.sources"])
def test_an_entry_with_a_retired_key_is_replaced(lab, user, host, name):
    other = "/usr/share/keyrings/debian-archive-keyring.gpg"
    address = f"{lab.mirrors['nvidia']}/debian12/x86_64/"
    stanza = f"Types: deb\nURIs: {address}\nSuites: /\nSigned-By: {other}\n"
    text = entry(lab, other) if name.endswith(".list") else stanza
    host.write(f"{LISTS}/{name}", text)
    assert "NO_PUBKEY" in host.sh("apt-get update 2>&1 || true")

    said = user.fab(host, "keyring", "cuda").ok().stdout
    assert "replaced apt's entry" in said
    assert "CUDA 12.8 installed" in said
    host.sh("apt-get update --error-on=any")
    user.fab(host, "remove").ok()
    assert host.sh(f"cat {LISTS}/*") == text.strip()


def test_needrestart_neither_asks_nor_restarts(user, host):
    install = "apt-get install -y --no-install-recommends"
    host.sh(f"apt-get update; DEBIAN_FRONTEND=noninteractive {install} needrestart")
    # As an upgrade leaves it: a service runs on a library that has been replaced.
    host.sh("cd /usr/lib/*-gnu; f=$(readlink libstdc++.so.6); cp $f new; mv new $f")
    host.write("/opt/terminal.py", ON_A_TERMINAL)
    exported = f"export DEBIAN_FRONTEND=noninteractive; TERM=dumb sudo {install} ninja-build"
    shown = host.sh(f"python3 /opt/terminal.py '{exported}'")
    assert "NEEDRESTART_SUSPEND" in doctor(user, shown)

    # Ubuntu's can be set to restart services unasked.
    host.write("/etc/needrestart/conf.d/auto.conf", "$nrconf{restart} = 'a';\n")
    pid = host.sh("systemctl show -p MainPID gpu")
    assert "CUDA 12.8 installed" in user.fab(host, "keyring", "cuda").ok().stdout
    assert host.sh("systemctl show -p MainPID gpu") == pid


def test_a_later_upgrade_leaves_the_driver_alone(lab, user, host):
    for name in ("nvidia-driver", "libglx-nvidia0"):
        package = lab.nvidia.add(name, "570.124.06-1", [], {})
        host.write("/opt/driver.deb", package.read_bytes())
        package.unlink()
        host.sh("dpkg -i /opt/driver.deb")
    user.fab(host, "keyring", "cuda").ok()
    host.sh("apt-get dist-upgrade -y")
    assert "610" not in host.sh("dpkg-query -W '*nvidia*'")

    host.sh("rm /etc/apt/preferences.d/llamalift-*")
    assert "Inst nvidia-driver" in host.sh("apt-get --simulate upgrade")
