"""Embedding models and rerankers on a real server, whose GPU is an RPC device."""

import pytest

from tests.support.gguf.models import write_tiny_encoder
from tests.support.local import post, rpc_device, serve_locally

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def serve(user, lab):
    with rpc_device(lab.engine) as device:
        engine = {"path": str(lab.engine / "llama-server"), "rpc": [device]}
        yield lambda *models: serve_locally(user, engine, *models).ok().json["proof"]
        user.run("down", "-s", "local")


def test_a_reranker_is_proven_and_serves_beside_an_embedding_model(user, serve):
    write_tiny_encoder(user.project / "ranker.gguf", pooling=None, classifier=True)
    write_tiny_encoder(user.project / "embedder.gguf")
    ranker, embedder = serve("./ranker.gguf", "./embedder.gguf")["models"]
    assert (ranker["verdict"], len(ranker["scores"]), embedder["dimensions"]) == ("full", 2, 64)
    # The last is longer than llama.cpp's usual batch, which a query and its document have to fit.
    documents = ["one", "two", "a b " * 400]
    reply = post(user, "/rerank", model="ranker", query="one", documents=documents).json()
    assert sorted(result["index"] for result in reply["results"]) == [0, 1, 2]
    variables = user.run("connect", "-s", "local", "--format", "env").ok().stdout
    assert "LLAMALIFT_RERANK_MODEL=ranker" in variables
    assert "OPENAI_EMBEDDING_MODEL=embedder" in variables
