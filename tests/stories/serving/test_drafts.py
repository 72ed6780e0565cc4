"""Each kind of draft on a real server, whose GPU is an RPC device."""

import os
import re
import signal

import pytest

from tests.support.gguf.models import write_tiny_gemma, write_tiny_head, write_tiny_hybrid
from tests.support.local import rpc_device, serve_locally
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def serve(user, lab, tmp_path, monkeypatch):
    # While it loads, llama.cpp runs an EAGLE-3 head on an input that it never set. The tests' build
    # keeps its assertions, and aborts if that holds a NaN, so glibc is told to zero new memory.
    monkeypatch.setenv("MALLOC_PERTURB_", "255")
    server = tmp_path / "llama-server"
    server.write_text(f'#!/bin/sh\nMALLOC_PERTURB_=255 exec "{lab.engine}/llama-server" "$@"\n')
    server.chmod(0o755)
    with rpc_device(lab.engine) as device:
        engine = {"path": str(server), "rpc": [device]}
        yield lambda *models: serve_locally(user, engine, *models).ok().json["proof"]
        user.run("down", "-s", "local")


def test_each_kind_is_downloaded_and_proven_to_draft(user, hub, serve, tmp_path):
    repositories = {
        "mtp": (
            write_tiny_hybrid(tmp_path / "trunk.gguf", head=False),
            write_tiny_hybrid(tmp_path / "mtp-trunk.gguf", trunk=False),
        ),
        "assistant": (
            write_tiny_gemma(tmp_path / "gemma.gguf"),
            write_tiny_gemma(tmp_path / "gemma-assistant.gguf", assistant=True),
        ),
        "eagle3": (user.model, write_tiny_head(tmp_path / "eagle3-tiny.gguf", "eagle3")),
        "dflash": (user.model, write_tiny_head(tmp_path / "dflash-tiny.gguf", "dflash")),
    }
    for name, files in repositories.items():
        hub.publish(f"a/{name}", {file.name: file for file in files})
    proof = serve(
        {"source": "a/mtp", "draft": "mtp+ngram"},
        {"source": "a/assistant", "draft": "auto"},
        {"source": "a/eagle3", "extra_args": "--spec-type draft-eagle3,ngram-mod"},
        {"source": "a/dflash", "draft": "auto"},
        {"source": "./tiny.gguf", "draft": "./tiny.gguf", "alias": "twice"},
        {"source": "./tiny.gguf", "draft": "ngram", "alias": "ngram"},
    )
    assert {
        each["alias"]: (
            each["verdict"],
            each.get("draft_type"),
            bool(each["drafted"]),
            bool(each.get("ngram_drafted")),
        )
        for each in proof["models"]
    } == {
        "mtp": ("full", "mtp", True, True),
        "assistant": ("full", "mtp", True, False),
        "eagle3": ("full", "eagle3", True, True),
        "dflash": ("full", "dflash", True, False),
        "twice": ("full", None, True, False),
        "ngram": ("full", None, False, True),
    }


def test_a_grammar_that_ends_does_not_keep_a_draft_from_being_proven(user, serve):
    (user.project / "yes.gbnf").write_text('root ::= "yes"')
    model = {"source": "./tiny.gguf", "extra_args": "--grammar-file yes.gbnf"}
    proof = serve({**model, "draft": {"source": "./tiny.gguf", "ngram": True}})
    assert proof["drafted"]
    assert proof["ngram_drafted"]


def test_a_model_with_its_own_head_comes_back_after_a_crash(user, serve):
    write_tiny_hybrid(user.project / "hybrid.gguf")
    proven = serve({"source": "./hybrid.gguf", "extra_args": "--spec-type draft-mtp"})
    assert proven["drafted"]
    (log,) = user.home.rglob("server/log")
    os.kill(proven["pid"], signal.SIGKILL)
    until(log.with_name("log.previous").exists, "the server is started again")
    until(lambda: re.search("model loaded|refused", log.read_text()), "it has loaded")
    assert "refused to serve" not in log.read_text()
