"""Requests that run at the same time on the pinned build, with a context for each or for all."""

import httpx
import pytest

from tests.support.gguf.models import write_tiny_encoder
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive

CONTEXT = 1024
# One request with four prompts is four requests that are sure to run together.
PROMPTS = [[100 + n] * 700 for n in range(4)]


@pytest.fixture
def serve(user, lab):
    def serve(**keys):
        stack = {
            "machine": {"cloud": "local"},
            "engine": {"path": str(lab.engine / "llama-server"), "backend": "cpu"},
            "models": [{"source": "./tiny.gguf", "context": CONTEXT, **keys}],
            "server": {"port": free_port()},
        }
        user.write_stack("local", stack)
        said = user.run("up", "-s", "local").ok().stdout
        key = user.run("connect", "-s", "local", "--json").ok().json["api_key"]
        url, login = f"http://127.0.0.1:{stack['server']['port']}", f"Bearer {key}"
        return said, httpx.Client(base_url=url, headers={"Authorization": login}, timeout=120)

    yield serve
    user.run("down", "-s", "local")


def complete(client, prompts, tokens):
    body = {"prompt": prompts, "n_predict": tokens, "ignore_eos": True}
    return client.post("/completion", json=body)


def test_requests_that_share_a_context_fail_together_as_up_says(serve):
    said, client = serve()
    assert "1,024 shared by 4" in said
    with client:
        assert complete(client, PROMPTS[0], 200).json()["tokens_predicted"] == 200
        together = complete(client, PROMPTS, 200)
    assert together.status_code == 500
    assert together.json()["error"]["message"].rstrip(".") in said


def test_with_a_context_for_each_all_finish_and_the_rest_wait(serve):
    said, client = serve(kv="per_slot", parallel=3)
    assert "shared by" not in said
    with client:
        answers = complete(client, PROMPTS, 200).json()
        # One that runs into the end of its own context only ends there.
        endless = complete(client, [PROMPTS[0], [100] * 10], 900).json()
    assert [answer["tokens_predicted"] for answer in answers] == [200] * 4
    assert [answer["truncated"] for answer in endless] == [True, False]
    assert endless[1]["tokens_predicted"] == 900


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({"embedding": True, "pooling": "last"}, 500),
        ({"embedding": True, "pooling": "last", "kv": "per_slot"}, 200),
        ({"source": "./encoder.gguf"}, 200),
    ],
)
def test_embeddings_fail_each_other_only_where_up_says_so(user, serve, keys, status):
    write_tiny_encoder(user.project / "encoder.gguf")
    said, client = serve(**keys)
    inputs = [[10 + n] * length for n, length in enumerate([1000, 700, 1020, 300, 1000, 900])]
    with client:
        assert client.post("/v1/embeddings", json={"input": inputs}).status_code == status
    assert ("shared by" in said) == (status == 500)
