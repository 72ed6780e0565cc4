"""OpenSSH reaches whatever the set-up reached, on real hosts."""

import os
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from llamalift.remote.host_keys import HostKeyRefused, HostKeys
from llamalift.remote.ssh import SshHost
from llamalift.remote.ssh_config import find_hops
from llamalift.values.machine import Address
from tests.support.assets import run


def new_key(path):
    run("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", path)
    return path


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return new_key(tmp_path_factory.mktemp("keys") / "the key")


@pytest.fixture(scope="module")
def host(lab, key):
    booted = lab.host([Path(f"{key}.pub").read_text().strip()])
    yield booted.boot().await_ssh()
    booted.delete()


@pytest.fixture
def full_agent(tmp_path, monkeypatch):
    """An agent with more wrong keys than sshd allows tries."""
    with tempfile.TemporaryDirectory() as short:
        monkeypatch.setenv("SSH_AUTH_SOCK", f"{short}/agent")
        start = ["ssh-agent", "-D", "-a", f"{short}/agent"]
        with subprocess.Popen(start, stdout=subprocess.PIPE) as agent:
            try:
                agent.stdout.readline()
                run("ssh-add", *(new_key(tmp_path / f"wrong{number}") for number in range(7)))
                yield
            finally:
                agent.terminate()


def write_config(text):
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh/config").write_text(text)


def user_seen_by_openssh(address, folder="pins"):
    pins = HostKeys(Path.home() / folder / "known_hosts", accept_changed=False)
    with closing(SshHost(find_hops(address), pins, 60)) as host, host.openssh() as ssh:
        return run(*ssh, "whoami").strip()


def test_two_jump_hosts_are_passed_from_a_folder_with_an_odd_name(host, key):
    write_config(
        f"Host inner\nHostName 127.0.0.1\nProxyJump {host.address},localhost\n"
        f'Host *\nUser ubuntu\nIdentityFile "{key}"\n'
    )
    assert user_seen_by_openssh(Address(host="inner"), "it's my; folder") == "ubuntu"


def test_a_key_file_is_offered_before_a_full_agents_keys(host, key, full_agent):
    address = Address(host=host.address, user="ubuntu", key_file=str(key))
    assert user_seen_by_openssh(address) == "ubuntu"


def test_identities_only_picks_one_key_out_of_a_full_agent(host, key, full_agent):
    run("ssh-add", key)
    write_config(f'User ubuntu\nIdentitiesOnly yes\nIdentityFile "{key}.pub"\n')
    assert user_seen_by_openssh(Address(host=host.address)) == "ubuntu"


def test_a_hops_own_agent_is_used_and_the_processs_is_left_alone(
    host, key, full_agent, monkeypatch
):
    run("ssh-add", key)
    own = os.environ["SSH_AUTH_SOCK"]
    monkeypatch.setenv("SSH_AUTH_SOCK", f"{own}-usual")
    write_config(
        f'User ubuntu\nIdentityAgent "{own}"\nIdentitiesOnly yes\nIdentityFile "{key}.pub"\n'
    )
    assert user_seen_by_openssh(Address(host=host.address)) == "ubuntu"
    assert os.environ["SSH_AUTH_SOCK"] == f"{own}-usual"


def test_a_known_hosts_file_with_a_space_in_its_name_is_heeded(host, key, tmp_path):
    other = Path(f"{new_key(tmp_path / 'other')}.pub").read_text()
    (tmp_path / "my hosts").write_text(f"{host.address} {other}")
    write_config(f'User ubuntu\nIdentityFile "{key}"\nUserKnownHostsFile "{tmp_path}/my hosts"\n')
    with pytest.raises(HostKeyRefused):
        user_seen_by_openssh(Address(host=host.address))


def test_the_systems_ssh_config_counts_beside_the_users(lab, user):
    user.ssh_key()
    (user.home / ".ssh/config").write_text("Host box\nUser mine\n")
    (user.home / "system").write_text("Host box\nPort 2222\nUser theirs\n")
    (user.home / "passwd").write_text(f"root:x:0:0::{user.home}:/bin/sh\n")
    ask = (
        "from llamalift.remote.ssh_config import find_hops, parse_login\n"
        "(hop,) = find_hops(parse_login('box')); print(hop.user, hop.port)"
    )
    # In a mount namespace of its own, so that no other process sees these two files.
    script = (
        'mount --bind "$HOME/system" /etc/ssh/ssh_config; mount --bind "$HOME/passwd" /etc/passwd; '
        'exec "$@"'
    )
    private = ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script, "-"]
    assert user.execute([*private, user.program[0], "-c", ask]).ok().stdout == "mine 2222\n"
