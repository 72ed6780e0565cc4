"""Disposable hosts with real systemd, sshd, sudo and apt, on a network that nothing can leave."""

import ctypes
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.assets import CACHE, run
from tests.support.waiting import until

BRIDGE = "198.18.0.1"
_NETWORK_NAMESPACE = 0x40000000
_PROGRAMS = (
    "mmdebstrap ip unshare nsenter dpkg-scanpackages dpkg-deb gcc gpg git ssh ssh-agent zstd"
)


def obstacle():
    """Why hosts cannot be booted here, if they cannot."""
    if os.geteuid() != 0:
        return "disposable hosts need root"
    if missing := [program for program in _PROGRAMS.split() if not shutil.which(program)]:
        return f"disposable hosts need {', '.join(missing)}; .ci/run installs them"
    if not _cgroup_mount() or subprocess.run(["unshare", "-nmpf", "true"]).returncode:
        return "disposable hosts need namespaces and cgroup2"
    return None


@contextmanager
def private_network():
    """Move this thread, and so all that it starts, to a network with one bridge and no route."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outer:
        assert libc.unshare(_NETWORK_NAMESPACE) == 0, os.strerror(ctypes.get_errno())
        try:
            run("ip", "link", "set", "lo", "up")
            # Unless it has an address of its own, a bridge changes it as hosts come and go.
            run("ip", "link", "add", "lab", "address", "02:00:00:00:00:01", "type", "bridge")
            run("ip", "address", "add", f"{BRIDGE}/24", "dev", "lab")
            run("ip", "link", "set", "lab", "up")
            yield
        finally:
            assert libc.setns(outer.fileno(), _NETWORK_NAMESPACE) == 0


def in_private_network():
    """Whether this thread is within `private_network`."""
    return "lab" in (name for _, name in socket.if_nameindex())


def is_open(address, port):
    with suppress(OSError), socket.create_connection((address, port), 1):
        return True
    return False


class Host:
    first_process = ("/usr/bin/env", "-i", "container=other", "/lib/systemd/systemd")
    host_keys = ("ed25519", "ecdsa")

    def __init__(self, image, address, files, shares):
        """`files` maps a path to its text, or to (text, mode). Shares are SOURCE:TARGET:MODE."""
        self.image, self.address, self.shares = image, address, shares
        (CACHE / "disks").mkdir(exist_ok=True)
        self.disk = Path(tempfile.mkdtemp(dir=CACHE / "disks"))
        self._process = None
        self.lay_disk(files)

    def lay_disk(self, files):
        """Give it a disk with nothing but the image, new host keys and `files`."""
        upper = self.disk / "upper"
        for name in ("upper", "work", "root"):
            shutil.rmtree(self.disk / name, ignore_errors=True)
            (self.disk / name).mkdir()
        (upper / "etc/ssh").mkdir(parents=True)
        for kind in self.host_keys:
            run("ssh-keygen", "-qN", "", "-t", kind, "-f", upper / f"etc/ssh/ssh_host_{kind}_key")
        names = {"/etc/hosts": "127.0.0.1 localhost host\n", "/etc/hostname": "host\n"}
        for name, content in {**names, **files}.items():
            text, mode = content if isinstance(content, tuple) else (content, 0o644)
            path = upper / name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(mode)

    def boot(self):
        self._link = f"h{secrets.token_hex(4)}"
        self._cgroup = _cgroup_mount() / f"llamalift-test-{self._link}"
        self._cgroup.mkdir()
        script = Path(__file__).with_name("boot.sh")
        join = []
        for cgroup in (self._cgroup, *self.confine(self._cgroup)):
            join += ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs"]
        boot = ["unshare", "-nmpuiCf", "sh", script, self.image, self.disk, self.address]
        self._process = subprocess.Popen(
            [*join, *boot, *self.shares, "--", *self.first_process],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        # Ends the host when its input closes, which also happens if the tests are killed.
        switch = ["sh", "-c", 'read -r _; echo 1 >"$0"', self._cgroup / "cgroup.kill"]
        self._switch = subprocess.Popen(switch, stdin=subprocess.PIPE, start_new_session=True)
        assert self._process.stdout.readline() == b"waiting\n"
        pid = self._process.pid
        # The same address always has the same hardware address, so no neighbour's cache is stale.
        hardware = f"02:00:00:00:01:{int(self.address.rpartition('.')[2]):02x}"
        peer = ["peer", "name", "eth0", "address", hardware, "netns", pid]
        run("ip", "link", "add", self._link, "type", "veth", *peer)
        run("ip", "link", "set", self._link, "master", "lab", "up")
        self._init = run("pgrep", "-P", pid).strip()
        self._process.stdin.write(b"go\n")
        self._process.stdin.close()
        return self

    def confine(self, cgroup):
        """Set the limits of its cgroup, and return any others that it is to join."""
        return []

    def await_ssh(self):
        until(lambda: is_open(self.address, 22), "the host's sshd listens")
        # systemd lets users log in only once the boot is over.
        self.sh("systemctl is-system-running --wait || true")
        return self

    def write(self, path, content, mode=0o644):
        target = Path(f"/proc/{self._init}/root{path}")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        target.chmod(mode)

    def sh(self, script):
        """Run a script as root, from the side: this does not go through sshd."""
        path = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        return run(*self.entry(), "sh", "-ec", script, env=path).strip()

    def entry(self):
        """The words that run a command on the host."""
        return ["nsenter", "-t", self._init, "-a"]

    def has_halted(self):
        return self._process is not None and self._process.poll() is not None

    def power_off(self):
        if self._process is None:
            return
        # One that has halted by itself took its link with it.
        subprocess.run(["ip", "link", "delete", self._link], capture_output=True)
        self._switch.communicate()
        self._process.wait()
        self._process.stdout.close()
        self._process = None
        until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text(), "it is off")
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def delete(self):
        self.power_off()
        shutil.rmtree(self.disk, ignore_errors=True)


def _cgroup_mount():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    return next((Path(mount[1]) for mount in mounts if mount[2] == "cgroup2"), None)
