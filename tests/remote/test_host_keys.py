"""Pinning host keys, with no host."""

import pytest

from llamalift.remote.host_keys import HostKeyRefused, HostKeys
from llamalift.remote.ssh_config import Hop

HOP = Hop("box", 22, "me", pin="box_22")
OLD, NEW = "ssh-ed25519 AAAA", "ssh-ed25519 BBBB"


def offer(keys, key):
    keys.check(HOP, keys.expected(HOP), key, "SHA256:x")
    return keys.pinned(HOP.pin)


@pytest.fixture
def pins(tmp_path):
    path = tmp_path / "known_hosts"
    assert offer(HostKeys(path, accept_changed=False), OLD) == OLD
    return path


def test_a_changed_key_is_refused(pins):
    with pytest.raises(HostKeyRefused):
        offer(HostKeys(pins, accept_changed=False), NEW)


def test_a_changed_key_that_is_accepted_becomes_the_pin(pins):
    assert offer(HostKeys(pins, accept_changed=True), NEW) == NEW


def test_the_variable_is_left_to_the_entry_points(pins, monkeypatch):
    monkeypatch.setenv("LLAMALIFT_ACCEPT_HOST_KEY", "1")
    with pytest.raises(HostKeyRefused):
        offer(HostKeys(pins, accept_changed=False), NEW)


def test_a_changed_key_for_which_the_cloud_vouches_becomes_the_pin(pins):
    keys = HostKeys(pins, accept_changed=False)
    keys.ask_cloud = lambda offered: "SHA256:x"
    assert offer(keys, NEW) == NEW


def test_a_first_key_that_the_cloud_contradicts_is_refused(tmp_path):
    keys = HostKeys(tmp_path / "known_hosts", accept_changed=False)
    keys.ask_cloud = lambda offered: "SHA256:y"
    with pytest.raises(HostKeyRefused, match="shows SHA256:y"):
        offer(keys, NEW)
