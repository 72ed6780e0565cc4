"""A model that is served for one test session, and stopped however the session ends.

pytest                                                   # a small model, on this computer
pytest --model Qwen/Qwen3-8B-GGUF:Q4_K_M --cloud lambda  # rents a GPU
"""

import pytest
from openai import OpenAI

import llamalift


def pytest_addoption(parser):
    parser.addoption("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.addoption("--cloud", default="local")
    parser.addoption("--llama-server", help="one that the machine has, so that none is installed")


@pytest.fixture(scope="session")
def server(pytestconfig):
    """Under pytest-xdist the workers share one server, and the last of them stops it."""
    with llamalift.serve(
        pytestconfig.getoption("model"),
        cloud=pytestconfig.getoption("cloud"),
        context=2048,
        max_price=1,
        max_hours=1,
        settings={"engine.path": pytestconfig.getoption("llama_server")},
    ) as server:
        yield server


@pytest.fixture(scope="session")
def ask(server):
    """A function from a question to the model's answer."""
    with OpenAI(base_url=server.base_url, api_key=server.api_key) as client:

        def ask(question):
            reply = client.chat.completions.create(
                model=server.model,
                messages=[{"role": "user", "content": question}],
                temperature=0,
                max_tokens=512,
            )
            return reply.choices[0].message.content

        yield ask
