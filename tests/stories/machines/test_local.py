"""The `local` cloud through real Pulumi, with no root and no hosts."""

import json
import os
import shutil
import signal
import socket
from pathlib import Path

import httpx
import pytest

from tests.standins import command_plugin, pulumi
from tests.standins.files import Files
from tests.support import assets
from tests.support.gguf.models import write_tiny_model
from tests.support.lab.hosts import is_open
from tests.support.local import write_cpu_stack
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def stack(user):
    user.use_mac_folders()
    stack = write_cpu_stack(user)
    yield stack
    user.run("down", "-s", "local")


@pytest.mark.hosts
def test_plain_pulumi_previews_creates_and_destroys(user, stack):
    port = stack["server"]["port"]
    user.shell("pulumi preview -s local").ok()
    assert not list(user.project.glob("stacks/*.lock.json"))
    assert not list(user.data_folder.glob("local-*"))

    user.shell("pulumi up -s local --yes --skip-preview").ok()
    outputs = user.shell("pulumi stack output -s local --json --show-secrets").ok().json
    headers = {"Authorization": f"Bearer {outputs['api_key']}"}
    models = httpx.get(f"{outputs['base_url']}/models", headers=headers).json()
    assert models["data"][0]["id"] == outputs["models"][0]["alias"] == "tiny"
    assert outputs["proof"]["tokens"] > 0
    assert list(user.data_folder.glob("local-*"))

    user.shell("pulumi up -s local --yes --expect-no-changes").ok()
    user.shell("pulumi refresh -s local --yes --skip-preview --expect-no-changes").ok()
    user.shell("pulumi destroy -s local --yes --skip-preview").ok()
    assert not is_open("127.0.0.1", port)
    assert not list(user.data_folder.glob("local-*"))
    assert (user.state / "passphrase").exists()
    assert user.model.exists()


def test_the_key_outlives_repairs_and_down_until_a_purge(user, stack):
    def key():
        return user.run("connect", "--json").ok().json["api_key"]

    user.env["QUANTACLOUD_API_KEY"] = "not-for-the-server"
    pid = user.run("up", "--json").ok().json["proof"]["pid"]
    first = key()
    if Path("/proc/self").exists():
        assert b"not-for-the-server" not in Path(f"/proc/{pid}/environ").read_bytes()
    assert "tiny.gguf" in user.run("logs").ok().stdout
    assert user.run("ssh", "--", "exit 7").code == 7

    # With its monitor, which would start it again.
    os.killpg(os.getpgid(pid), signal.SIGKILL)
    until(lambda: not is_open("127.0.0.1", stack["server"]["port"]), "the server has died")
    status = user.run("status", "--json").ok().json
    assert (status["state"], status["reason"]) == ("broken", "the server is not running")
    # As `git clean -x` would.
    shutil.rmtree(user.project / ".llamalift")
    assert user.run("up", "--json").ok().json["proof"]["pid"] != pid

    user.run("down").ok()
    user.run("up").ok()
    assert key() == first
    user.run("down", "--purge").ok()
    user.run("up").ok()
    assert key() != first


def test_up_with_connect_names_the_model_and_the_machine_once(user, stack):
    lines = user.run("up", "--connect").ok().stdout.splitlines()
    names = [line.split()[0] for line in lines if line.startswith(("  Model ", "  Machine "))]
    assert names == ["Machine", "Model"]


def test_a_second_checkout_on_a_named_backend_takes_the_stack_over(user, stack, tmp_path):
    (team := tmp_path / "my team").mkdir()
    user.env |= {"PULUMI_BACKEND_URL": f"file://{team}", "PULUMI_CONFIG_PASSPHRASE": "x"}
    user.run("up").ok()
    private = shutil.ignore_patterns(".llamalift")
    user.project = shutil.copytree(user.project, tmp_path / "second", ignore=private)
    assert user.run("status", "--json").ok().json["state"] == "ready"
    user.run("down").ok()
    assert not is_open("127.0.0.1", stack["server"]["port"])


def test_a_busy_port_and_a_server_that_exits_are_explained(user, stack):
    with socket.create_server(("127.0.0.1", stack["server"]["port"])):
        user.run("up").fails(1, "Step server failed", "set server.port")
    stack["models"][0]["extra_args"] = "--grammar-file host:/no/such.gbnf"
    user.write_stack("local", stack)
    failed = user.run("up").fails(1, "exited while starting", "/no/such.gbnf", "extra_args")
    assert "billing" not in failed.text


def test_a_changed_model_is_deployed_and_locked_anew_unless_locked(user, stack):
    lock = user.project / "stacks/local.lock.json"
    user.run("up", "--locked").fails(2, "--locked needs")
    first = user.run("up", "--json").ok().json["proof"]["path"]
    before = lock.read_text()
    assert not user.run("up", "--locked", "--json").ok().json["changed"]

    write_tiny_model(user.model, seed=1)
    user.run("up", "--locked").fails(2, "./tiny.gguf is not as locked")
    user.shell("LLAMALIFT_LOCKED=1 pulumi preview -s local").fails(255, "is not as locked")
    assert lock.read_text() == before
    assert user.run("up", "--json").ok().json["proof"]["path"] != first
    assert assets.sha256(user.model) in lock.read_text()


def test_a_signed_url_stays_out_of_state_lock_and_output(user, stack):
    with Files("127.0.0.1", {"m": user.project}) as web:
        source = f"{web.url}/m/tiny.gguf?signature=hush-hush"
        stack["models"] = [{"source": source, "sha256": assets.sha256(user.model)}]
        user.write_stack("local", stack)
        assert "downloaded" in user.run("up").ok().stderr
        assert not user.run("up", "--json").ok().json["changed"]
    lock = json.loads((user.project / "stacks/local.lock.json").read_text())
    assert lock["resolved"]["models"][0]["source"] == source.partition("?")[0]
    stored = [path.read_bytes() for path in user.home.rglob("*") if path.is_file()]
    assert not [text for text in [*stored, user.transcript.encode()] if b"hush-hush" in text]


def test_grpc_is_silent_where_python_forks_as_on_a_mac(user, stack, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import subprocess\nsubprocess._USE_VFORK = subprocess._USE_POSIX_SPAWN = False\n"
    )
    with (user.project / "infra/__main__.py").open("a") as program:
        program.write("import subprocess\nsubprocess.run('true')\n")
    up = user.run("up", env={"PYTHONPATH": str(tmp_path)}).ok()
    assert "fork_posix" not in up.text


def test_a_project_of_the_first_release_runs_on_a_new_pulumi_beside_uvs_lock(user, stack):
    (user.project / "Pulumi.yaml").write_text(pulumi.FIRST_PROJECT_FILE)
    (user.project.parent / "uv.lock").touch()
    pulumi.put_on_path(user.env, "3.259.0")
    assert "Added `toolchain: pip`" in user.run("up").ok().stderr


def test_a_second_computer_purges_a_stack_with_hooks(user, stack, tmp_path):
    command_plugin.publish(tmp_path)
    hooks = {"hooks": [{"local": "true"}], "mirrors": {"command_plugin": tmp_path.as_uri()}}
    user.write_stack("local", stack | hooks)
    user.run("up").ok()
    plugins = Path(user.env["PULUMI_HOME"], "plugins")

    shutil.rmtree(plugins)
    user.run("up").ok()
    shutil.rmtree(plugins)
    user.shell("pulumi refresh -s local --yes --skip-preview").ok()
    shutil.rmtree(plugins)
    # The mirror is then known from the state alone.
    (user.project / "stacks/local.yaml").unlink()
    user.run("down", "-s", "local", "--purge").ok()
    assert not is_open("127.0.0.1", stack["server"]["port"])


def test_a_bad_flag_on_a_cpu_stack_is_blamed_on_the_flag(user, stack):
    stack["models"][0]["extra_args"] = "--temp 0.6 calm"
    user.write_stack("local", stack)
    # Pulumi, its plugin and the proof talk on loopback, whatever proxy is set.
    proxies = dict.fromkeys(["http_proxy", "https_proxy", "ALL_PROXY"], "socks5://127.0.0.1:9")
    failed = user.run("up", "-s", "local", env=proxies).fails(1, "Check extra_args")
    assert "--gpus all" not in failed.text
