"""Disposable containers, as RunPod and Vast run them: the start command is the first process."""

import socket
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.lab.hosts import BRIDGE, Host
from tests.support.waiting import until

_V1 = Path("/sys/fs/cgroup/cpu")
_PERIOD = 100_000
# Docker's default, less the one for the kernel's audit log.
_CAPABILITIES = (
    "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,"
    "+net_raw,+sys_chroot,+mknod,+setfcap"
)
_IMAGE_VARIABLES = {
    "PATH": "/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LD_LIBRARY_PATH": "/usr/local/cuda/lib64",
    "NVIDIA_VISIBLE_DEVICES": "all",
    "HOME": "/root",
}
# What NVIDIA's runtime does before the first process. The RPC device is for stacks that name it.
_ADD_GPU = """\
ln -sfn /proc/self/fd /dev/fd
mknod -m 666 /dev/nvidia0 c 240 0
mknod -m 666 /dev/nvidiactl c 240 255
/opt/llama.cpp/ggml-rpc-server -H 127.0.0.1 -p 50052 -t 1 >/dev/null 2>&1 &
exec "$@"
"""


class Container:
    """It is reached at `address` and `port`, which leads to its port 22."""

    address = BRIDGE
    cpus = 1.5
    """Its quota, though it sees every core."""

    def __init__(self, root, address, files, shares, command, env, *, restarts):
        """With `restarts`, a start command that ends is run again on an empty disk."""
        variables = [f"{name}={value}" for name, value in {**_IMAGE_VARIABLES, **env}.items()]
        self.inside = _Confined(root, address, files, shares, self.cpus)
        self.inside.first_process = [
            *("/usr/bin/setpriv", f"--bounding-set={_CAPABILITIES}"),
            *("/usr/bin/env", "-i", "/bin/sh", "-c", _ADD_GPU, "sh"),
            *("/usr/bin/env", "-i", *variables, *command),
        ]
        self.sh, self.write, self.disk = self.inside.sh, self.inside.write, self.inside.disk
        self.has_halted = self.inside.has_halted
        self.files, self.restarts = files, restarts
        self.port = self._listener = None
        self.starts = 0
        self._lock = threading.RLock()

    def boot(self, port=0):
        with self._lock:
            self.inside.boot()
            self.starts += 1
            self._listener = socket.create_server((BRIDGE, port))
            self.port = self._listener.getsockname()[1]
            for job in (self._forward, self._start_again_at_exit):
                threading.Thread(target=job, args=(self._listener,), daemon=True).start()
        return self

    def await_ssh(self):
        until(lambda: _greets(self.address, self.port), "the container's sshd answers")
        return self

    def log(self):
        """All that its first processes have printed."""
        with suppress(FileNotFoundError):
            return (self.disk / "log").read_text(errors="replace")
        return ""

    def restart(self, wipe=True, keep_port=False):
        with self._lock:
            self.power_off()
            if wipe:
                self.inside.lay_disk(self.files)
            return self.boot(self.port if keep_port else 0)

    def power_off(self):
        with self._lock:
            if self._listener:
                self._listener.shutdown(socket.SHUT_RDWR)
                self._listener.close()
            self._listener = None
            self.inside.power_off()

    def delete(self):
        with self._lock:
            self.power_off()
            self.inside.delete()

    def _start_again_at_exit(self, listener):
        while self.restarts and self._listener is listener:
            threading.Event().wait(0.5)
            with self._lock:
                if self._listener is listener and self.has_halted():
                    self.restart()

    def _forward(self, listener):
        """As Docker's proxy does, it takes a connection whether or not anything listens."""
        with suppress(OSError):
            while True:
                outer = listener.accept()[0]
                threading.Thread(target=self._join, args=(outer,), daemon=True).start()

    def _join(self, outer):
        address = (self.inside.address, 22)
        with suppress(OSError), outer, socket.create_connection(address, 5) as inner:
            inner.settimeout(None)
            threading.Thread(target=_pump, args=(outer, inner), daemon=True).start()
            _pump(inner, outer)


class _Confined(Host):
    """A host under a CPU quota, whose image has no host keys."""

    host_keys = ()

    def __init__(self, root, address, files, shares, cpus):
        super().__init__(root, address, files, shares)
        self._quota = round(cpus * _PERIOD)
        self._v1 = None
        if _V1.exists():
            groups = (line.split(":") for line in Path("/proc/self/cgroup").read_text().split())
            own = next(path for _, names, path in groups if "cpu" in names.split(","))
            self._v1 = _V1 / own.lstrip("/") / f"llamalift-test-{self.disk.name}"
            self.shares = [*shares, f"{self._v1}:{_V1}:ro"]

    def confine(self, cgroup):
        if not self._v1:
            (cgroup / "cpu.max").write_text(f"{self._quota} {_PERIOD}")
            return []
        self._v1.mkdir()
        (self._v1 / "cpu.cfs_quota_us").write_text(str(self._quota))
        return [self._v1]

    def power_off(self):
        super().power_off()
        if self._v1 and self._v1.exists():
            self._v1.rmdir()


def _pump(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _greets(address, port):
    with suppress(OSError), socket.create_connection((address, port), 5) as link:
        return link.recv(4) == b"SSH-"
    return False
