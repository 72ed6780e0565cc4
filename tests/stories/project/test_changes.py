"""What `plan` says that a change costs is what `up` then does to a real server."""

import shutil

import pytest

from tests.support.gguf.models import write_tiny_model
from tests.support.local import write_cpu_stack
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def stack(user):
    yield write_cpu_stack(user)
    user.run("down", "-s", "local")


@pytest.fixture
def change(user, stack):
    """Bring the stack up. Then plan and apply it as it is, and return what that was to cost."""
    pids = [user.run("up", "-s", "local", "--json").ok().json["proof"]["pid"]]

    def change():
        user.write_stack("local", stack)
        planned = user.run("plan", "-s", "local", "--json").ok().json["changes"]
        done = user.run("up", "-s", "local", "--json").ok().json
        assert done["changes"] == [{**each, "server": "llama"} for each in planned]
        effects = {each["effect"] for each in planned}
        assert (done["proof"]["pid"] != pids[-1]) == bool(effects & {"restart", "download"})
        pids.append(done["proof"]["pid"])
        return {each["key"]: each["effect"] for each in planned}

    return change


@pytest.mark.hosts
def test_only_a_predicted_restart_restarts(stack, change):
    stack["timeouts"] = {"drain": 60}
    assert change() == {"timeouts.drain": "none"}
    stack["models"][0]["context"] = 1024
    assert change() == {"models[0].context": "restart"}


def test_each_prediction_comes_true(user, stack, change):
    model = stack["models"][0]
    (user.project / "copy").mkdir()
    shutil.copy(user.model, user.project / "copy")
    other = write_tiny_model(user.project / "other.gguf", seed=1)
    second = {"source": f"./{other.name}", "context": 512}
    steps = [
        (stack["engine"], "install", "existing", {"engine.install": "reload"}),
        (stack, "keep", ["results"], {"keep": "reload"}),
        (model, "gpu_layers", 1, {"models[0].gpu_layers": "reload"}),
        (model, "source", "./copy/tiny.gguf", {"models[0].source": "reload"}),
        (model, "flash_attention", "on", {"models[0].flash_attention": "restart"}),
        (model, "max_tokens", 50, {"models[0].max_tokens": "restart"}),
        (stack["server"], "port", free_port(), {"server.port": "restart"}),
        (stack["server"], "api_key", "a-fixed-key", {"server.api_key": "restart"}),
        (stack["server"], "api_key", None, {"server.api_key": "restart"}),
        (stack, "models", [model, second], {"models[1].source": "restart"}),
        (stack["server"], "max_loaded", 1, {"server.max_loaded": "restart"}),
        (stack["server"], "max_loaded", 1, {}),
    ]
    for section, key, value, expected in steps:
        section[key] = value
        assert change() == expected
    assert "a-fixed-key" not in user.transcript


def test_pulumis_diff_shows_the_changed_key_alone(user, stack, change):
    stack["models"][0]["context"] = 1024
    user.write_stack("local", stack)
    shown = user.shell("pulumi preview -s local --diff").ok().stdout
    assert "context: 512 => 1024" in shown
    assert len(shown.splitlines()) < 40
