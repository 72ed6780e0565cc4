"""A gated model's files to a real agent, whose host is a stranger's and gets no token."""

from pathlib import Path

import pytest

from llamalift.errors import BadInput
from llamalift.models.sources.hub import file_url
from llamalift.transfer.downloads import ModelDownloader
from llamalift.values.progress import ignore
from tests.standins.hub import STRANGERS_TOKEN, TOKEN
from tests.support.assets import sha256

CONTENT = b"weights " * 1000


@pytest.fixture
def bring(agent, hub, tmp_path):
    """Brings one file of a gated repository, and returns what the host has of it."""
    agent.on_private_host = True
    source = tmp_path / "source"
    source.write_bytes(CONTENT)
    commit = hub.publish("acme/gated", {"m.gguf": source, "config.json": source}, gated=True)

    def bring(name, token=TOKEN):
        url = file_url("acme/gated", commit, name)
        file = {"path": name, "size": len(CONTENT), "sha256": sha256(source), "url": url}
        ModelDownloader(agent, 30, ignore).download([{**file, "token": token}])
        return Path(agent.root, name).read_bytes()

    return bring


def asked_by_host(server):
    """The agent's urllib closes each connection, and this computer's httpx does not."""
    return [seen for seen in server.seen if seen.headers.get("Connection") == "close"]


def test_the_host_downloads_from_a_signed_address_and_never_asks_the_hub(bring, hub):
    assert bring("m.gguf") == CONTENT
    assert (len(asked_by_host(hub)), len(asked_by_host(hub.cdn))) == (0, 1)


def test_another_host_asks_the_hub_itself(bring, hub, agent):
    agent.on_private_host = False
    assert bring("m.gguf") == CONTENT
    assert asked_by_host(hub)[0].headers["Authorization"] == f"Bearer {TOKEN}"


def test_a_file_with_no_signed_address_goes_through_this_computer(bring, hub):
    assert bring("config.json") == CONTENT
    assert asked_by_host(hub) == []


def test_a_signature_that_ends_in_the_middle_of_the_file_is_renewed(bring, hub):
    hub.cdn.uses, hub.cdn.faults = 2, [{}, {"cut_after": 3000}]
    assert bring("m.gguf") == CONTENT
    assert len(hub.cdn.signed) == 2
    assert asked_by_host(hub.cdn)[-1].headers["Range"] == "bytes=3000-"


def test_a_file_that_is_there_is_not_asked_for(bring, hub):
    bring("m.gguf")
    bring("m.gguf")
    assert len(hub.seen) == 1


def test_a_token_that_has_lost_its_access_is_named(bring):
    with pytest.raises(BadInput, match=r"HTTP 403 for m\.gguf.*HF_TOKEN"):
        bring("m.gguf", STRANGERS_TOKEN)
