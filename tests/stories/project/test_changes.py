"""What `plan` says that a change costs is what `up` then does to a real server."""

import shutil

import pytest

from tests.standins import command_plugin, machine
from tests.standins.files import Files
from tests.support import assets
from tests.support.gguf.models import write_tiny_model
from tests.support.lab.lab import ENGINE, RPC
from tests.support.local import write_cpu_stack
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def stack(user):
    yield write_cpu_stack(user)
    user.run("down", "-s", "local")


@pytest.fixture
def change(user, stack):
    return bring_up(user, "local", stack)


def bring_up(user, name, stack):
    """Return a function that plans and applies the stack as it then is, and gives the costs."""
    user.write_stack(name, stack)
    pids = [user.run("up", "-s", name, "--yes", "--json").ok().json["proof"]["pid"]]

    def change():
        user.write_stack(name, stack)
        planned = user.run("plan", "-s", name, "--json").ok().json["changes"]
        done = user.run("up", "-s", name, "--json").ok().json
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


def test_a_model_in_the_cache_is_no_download(user, stack, change, tmp_path):
    model = stack["models"][0]
    served = write_tiny_model(tmp_path / "tiny.gguf", seed=1)
    with Files("127.0.0.1", {"m": tmp_path}) as web:
        at_url = {**model, "source": f"{web.url}/m/tiny.gguf", "sha256": assets.sha256(served)}
        for entry, effect in ((at_url, "download"), (model, "restart"), (at_url, "restart")):
            stack["models"] = [entry]
            assert change() == {"models[0].source": effect}


def test_a_hook_shows_until_it_has_run(user, stack, tmp_path):
    command_plugin.publish(tmp_path)
    stack |= {"hooks": [{"local": "true"}], "mirrors": {"command_plugin": tmp_path.as_uri()}}
    change = bring_up(user, "local", stack)
    stack["hooks"].append({"local": "touch ran"})
    assert change() == {"hooks[1]": "reload"}
    assert (user.project / "ran").exists()
    assert change() == {}


def test_a_rented_server_outlasts_changes_to_its_guard_and_gateway(lab, user, cloud):
    files = {**machine.nvidia_smi(), **lab.more_packages()}
    cloud.make_host = lambda keys: lab.host(keys, files=files)
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": {"path": ENGINE, "rpc": [RPC]},
        "models": [{"source": "./tiny.gguf", "context": 512}],
        "server": {"gateway": {"members": ["ana"]}},
        "guard": {"max_hours": 8, "enforce": "host"},
    }
    change = bring_up(user, "dev", stack)
    stack["guard"]["max_hours"] = 9
    assert change() == {"guard.max_hours": "none"}
    stack["server"]["gateway"]["members"].append("ben")
    assert change() == {"server.gateway.members": "reload"}
    write_tiny_model(user.model, seed=1)
    assert change() == {"models[0].sha256": "download"}
    user.run("down", "-s", "dev", "--yes").ok()


def test_pulumis_diff_shows_the_changed_key_alone(user, stack, change):
    stack["models"][0]["context"] = 1024
    user.write_stack("local", stack)
    shown = user.shell("pulumi preview -s local --diff").ok().stdout
    assert "context: 512 => 1024" in shown
    assert len(shown.splitlines()) < 40


def test_each_up_warns_once_of_a_token_in_a_mirror(user, stack):
    stack["mirrors"] = {"pypi": "https://hunter2@pypi.example/simple"}
    user.write_stack("local", stack)
    for _ in range(2):
        assert user.run("up").ok().text.count("warning: mirrors.pypi seems to hold") == 1


def test_plan_shows_no_gpu_where_auto_has_come_to_the_cpu(user, stack):
    stack["engine"]["backend"] = "auto"
    stack["models"].append({"source": "./tiny.gguf", "alias": "other", "context": 512})
    user.write_stack("local", stack)
    assert user.run("up", "--json").ok().json["proof"]["backend"] == "cpu"
    planned = user.run("plan").ok().stdout
    assert "loaded at once" in planned
    assert "on GPU" not in planned
