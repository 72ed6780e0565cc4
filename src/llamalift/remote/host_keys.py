"""Host keys: trusted at first sight, pinned from then on."""

import base64
import hashlib
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.files import locked, write_whole
from llamalift.folders import state_folder
from llamalift.remote.ssh_config import Hop, find_openssh
from llamalift.values.intent import SWITCH_VARIABLES

_REMEDY = (
    "If you trust it, run the command again with --accept-host-key "
    f"({SWITCH_VARIABLES['accept_host_key']}=1 for pulumi and fab)."
)
# By file, the pins that it could not take. They hold until this process ends.
_UNSAVED: dict[Path, dict[str, str | None]] = {}


class HostKeyRefused(LlamaliftError):
    """A host's key has changed, or it is unknown and the user's settings forbid that."""


def fingerprint_of(key: str) -> str:
    """Return the SHA-256 of a key that is written as `TYPE BASE64`, as ssh-keygen prints it."""
    digest = hashlib.sha256(base64.b64decode(key.split()[1])).digest()
    return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


class HostKeys:
    """A file in the form of known_hosts. Keys are written as `TYPE BASE64`."""

    ask_cloud: Callable[[str], str | None] | None = None
    """Given the fingerprint of a key that is not pinned, it returns the one in the cloud's log."""

    def __init__(self, path: Path, *, accept_changed: bool) -> None:
        """With `accept_changed`, whatever key a host offers becomes its pin."""
        self.path = path
        self._accept_changed = accept_changed

    @classmethod
    def of_user(cls, *, accept_changed: bool) -> "HostKeys":
        """Return the pins for hosts that belong to no one project."""
        with suppress(OSError):
            state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(state_folder() / "known_hosts", accept_changed=accept_changed)

    def pinned(self, name: str) -> str | None:
        """Return the key that is pinned under a name."""
        return self._read().get(name)

    def pin(self, name: str, key: str | None) -> None:
        """Set or drop a pin. A full disk must not keep llamalift from a host that is to stop."""
        try:
            with locked(self.path.with_suffix(".lock")):
                pins = {**self._read(), name: key}
                write_whole(self.path, "".join(f"{n} {k}\n" for n, k in pins.items() if k))
            _UNSAVED.pop(self.path, None)
        except OSError as error:
            log_swallowed(error)
            _UNSAVED.setdefault(self.path, {})[name] = key

    def expected(self, hop: Hop) -> list[str]:
        """Return the hop's pin, or else what the user's own known_hosts files say."""
        if key := self.pinned(hop.pin):
            return [key]
        keys = []
        for file in filter(os.path.isfile, hop.known_files):
            lookup = [find_openssh("ssh-keygen"), "-F", hop.known_as, "-f", file]
            found = subprocess.run(lookup, capture_output=True, text=True).stdout
            keys += re.findall(r"(?m)^[^#@\s]\S* (\S+ \S+)", found)
        return keys

    def check(self, hop: Hop, expected: list[str], offered: str, digest: str) -> None:
        """Pin the key that a hop offers, or raise HostKeyRefused. `digest` is its fingerprint."""
        if offered not in expected and not self._accept_changed:
            self._require_trust(hop, digest, has_changed=bool(expected))
        if self.pinned(hop.pin) != offered:
            self.pin(hop.pin, offered)

    def _require_trust(self, hop: Hop, digest: str, *, has_changed: bool) -> None:
        """Refuse a key that is not pinned, unless the cloud vouches for it or it is the first."""
        shown = self.ask_cloud(digest) if self.ask_cloud else None
        if shown == digest:
            return
        if shown:
            raise HostKeyRefused(
                f"The host key of {hop.host} on port {hop.port} is {digest}, but the machine's log "
                f"at the cloud shows {shown}. Another machine may answer in its place.",
                remedy=_REMEDY,
            )
        if has_changed:
            raise HostKeyRefused(
                f"The host key of {hop.host} has changed, to {digest}. Either the machine was "
                "reinstalled, or another one answers in its place.",
                remedy=_REMEDY,
            )
        if hop.strict:
            raise HostKeyRefused(
                f"The host key of {hop.host} ({digest}) is unknown, and ~/.ssh/config sets "
                "StrictHostKeyChecking.",
                remedy=_REMEDY,
            )

    def _read(self) -> dict[str, str | None]:
        text = self.path.read_text(errors="replace") if self.path.exists() else ""
        return dict(re.findall(r"(?m)^(\S+) (.+)$", text)) | _UNSAVED.get(self.path, {})
