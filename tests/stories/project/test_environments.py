"""A stack with a base and variables, through real Pulumi."""

import httpx
import pytest

from tests.standins.files import Files
from tests.support import assets
from tests.support.waiting import free_port

pytestmark = pytest.mark.hosts

TOKEN = "t0ken-of-the-models-site"
KEY = "key-of-the-server"
BASE = """\
machine:
  cloud: local
engine:
  path: {engine}
  backend: cpu
models:
  - source: ${{SITE}}/m/tiny.gguf?signature=${{SITE_TOKEN}}
    sha256: {sha256}
    alias: chat
    context: 256
server:
  port: ${{PORT}}
  api_key: ${{TEAM_KEY:-not-this-one}}
"""


@pytest.fixture
def site(user):
    with Files("127.0.0.1", {"m": user.project}) as site:
        yield site
    user.run("down", "-s", "prod")


def test_it_is_served_as_merged_and_outlives_its_base_and_variables(user, site):
    base = user.project / "stacks/base.yaml"
    base.write_text(BASE.format(engine=assets.conda_server(), sha256=assets.sha256(user.model)))
    user.write_stack("prod", {"extends": "base", "models": {"context": "${CONTEXT}"}})
    port = str(free_port())
    variables = {"SITE": site.url, "SITE_TOKEN": TOKEN, "PORT": port, "TEAM_KEY": KEY}
    user.run("up", "-s", "prod", env={**variables, "CONTEXT": "512"}).ok()

    login = {"Authorization": f"Bearer {KEY}"}
    served = httpx.get(f"http://127.0.0.1:{port}/props", headers=login).json()
    assert served["default_generation_settings"]["n_ctx"] == 512
    stored = [*user.state.rglob("*.json"), *user.project.rglob("*.json")]
    written = user.transcript + "".join(path.read_text() for path in stored)
    assert TOKEN not in written
    assert KEY not in written

    for command in ("status", "logs", "connect"):
        user.run(command, "-s", "prod").ok()
    base.unlink()
    user.run("down", "-s", "prod").ok()
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"http://127.0.0.1:{port}/health")
