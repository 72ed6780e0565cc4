"""The start command of a rented container, which makes a host of any Ubuntu image."""

import shlex

from llamalift.clouds.protocol import LaunchRequest
from llamalift.onhost.guard.settings import StopRequests

FINGERPRINT_PREFIX = "llamalift host key: "
"""In the container's log, the host key's SHA-256 follows these words."""


def render_start_command(request: LaunchRequest, stop: StopRequests, id_variable: str) -> str:
    """Return the script for `/bin/sh -c`. It holds no secret, since the cloud shows it to readers.

    The container's id is not known yet, so `stop`'s addresses hold `$` and `id_variable` for it.
    """
    return f"""\
export DEBIAN_FRONTEND=noninteractive
apt-get update && apt-get install -y --no-install-recommends openssh-server python3
mkdir -p -m 700 /root/.ssh /run/sshd
echo {shlex.quote(request.public_key)} >/root/.ssh/authorized_keys
ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d' ' -f2 | sed 's/^/{FINGERPRINT_PREFIX}/'
exec /usr/sbin/sshd -D
"""
