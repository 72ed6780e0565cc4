"""A machine that is only an SSH server, for tests that launch hundreds. It boots in no time."""

import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import paramiko

from llamalift.clouds.container import FINGERPRINT_PREFIX

_NOBODY = 65534
_HOST_KEY = paramiko.ECDSAKey.generate()
_numbers = itertools.count()


class Doorway(paramiko.ServerInterface):
    """It listens on port 22 of a loopback address, so it belongs in a private network."""

    port = 22

    def __init__(self, public_keys, files=None, login="ubuntu"):
        self.login = login
        self.keys = [key.split()[1] for key in public_keys]
        high, low = divmod(next(_numbers), 100)
        self.address = f"127.1.{high % 256}.{low + 1}"
        self.home = tempfile.mkdtemp()
        os.chown(self.home, _NOBODY, _NOBODY)
        # It must not show this computer's own GPU.
        program = Path(self.home, "bin/nvidia-smi")
        program.parent.mkdir()
        program.write_text("#!/bin/sh\nexit 2\n")
        program.chmod(0o755)
        self._listener, self._transports = None, []

    @classmethod
    def for_container(cls, image, command, env, shares=(), restarts=False):
        """It runs no start command, and lets in the keys that this holds."""
        return cls(re.findall(r"(?:ssh|ecdsa)-\S+ AAAA[\w+/=]+", " ".join(command)), login="root")

    def log(self):
        return f"{FINGERPRINT_PREFIX}{_HOST_KEY.fingerprint}\n"

    def boot(self):
        self._listener = socket.create_server((self.address, 22))
        threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()
        return self

    def has_halted(self):
        return False

    def power_off(self):
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()
        for transport in self._transports:
            transport.close()
        self._listener, self._transports = None, []

    def delete(self):
        self.power_off()
        shutil.rmtree(self.home, ignore_errors=True)

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        known = username == self.login and key.get_base64() in self.keys
        return paramiko.AUTH_SUCCESSFUL if known else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        threading.Thread(target=self._run, args=(channel, command), daemon=True).start()
        return True

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                connection = listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._transports.append(transport := paramiko.Transport(connection))
                transport.add_server_key(_HOST_KEY)
                transport.start_server(threading.Event(), self)

    def _run(self, channel, command):
        with suppress(OSError, EOFError), channel:
            done = subprocess.run(
                ["/bin/sh", "-c", command],
                input=channel.makefile("rb").read(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env={
                    "HOME": self.home,
                    "PATH": f"{self.home}/bin:/usr/local/bin:/usr/bin:/bin",
                    "LD_LIBRARY_PATH": f"{self.home}/lib",
                },
                cwd=self.home,
                user=_NOBODY,
            )
            channel.sendall(done.stdout)
            channel.send_exit_status(done.returncode)
