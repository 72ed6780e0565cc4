"""The flags that `fit` advises for a context past the trained one, on an old build and a new."""

import re

import pytest

from tests.support import assets
from tests.support.local import serve_locally

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("build", ["b9222", "pinned"])
def test_the_advised_flags_pass_the_proof(user, lab, build):
    refusal = user.run("fit", "./tiny.gguf", "--context", "10240").text
    advice = re.search("stretch it with (.*) in extra_args", " ".join(refusal.split()))[1]
    server = assets.conda_server() if build == "b9222" else lab.engine / "llama-server"
    model = {"source": "./tiny.gguf", "context": 10240, "extra_args": advice}
    try:
        up = serve_locally(user, {"path": str(server), "backend": "cpu"}, model).ok()
    finally:
        user.run("down", "-s", "local")
    assert up.json["proof"]["context"] == 10240
