"""`down` of a `local` stack, through real Pulumi: what it says is so, and nothing is left."""

import os
import shutil
import signal
import threading

import pytest

from tests.support.lab.hosts import is_open
from tests.support.local import write_cpu_stack
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def stack(user):
    stack = write_cpu_stack(user)
    yield stack
    if serves(stack):
        user.run("down", "-s", "local")


def serves(stack):
    return is_open("127.0.0.1", stack["server"]["port"])


def outputs(user):
    return set(user.shell("pulumi stack output -s local --json").ok().json)


def test_a_shell_with_another_data_folder_sees_and_stops_the_server(user, stack, tmp_path):
    user.run("up").ok()
    other = {"XDG_DATA_HOME": str(tmp_path / "other data")}
    assert user.run("status", "--json", env=other).ok().json["state"] == "ready"
    assert "Stopped the server" in user.run("down", env=other).ok().stdout
    assert (serves(stack), user.data_folder.exists()) == (False, False)


def test_a_server_whose_folder_was_deleted_is_replaced_and_stopped(user, stack):
    user.run("up").ok()
    shutil.rmtree(user.data_folder)
    engine = user.run("up", "--json").ok().json["proof"]["pid"]

    shutil.rmtree(user.data_folder)
    os.kill(os.getpgid(engine), signal.SIGKILL)  # its monitor
    assert "Stopped the server" in user.run("down").ok().stdout
    assert not serves(stack)


def test_a_copy_of_a_project_stops_the_server_once_the_original_is_gone(user, stack, tmp_path):
    user.run("up").ok()
    original = user.project
    looked_at, used = (shutil.copytree(original, tmp_path / name) for name in ("one", "two"))
    assert user.run("status", "--json", cwd=looked_at).ok().json["state"] == "absent"
    user.run("env", cwd=used).ok()  # which gives that copy a state of its own
    shutil.rmtree(original)

    user.project = used
    said = user.run("down").ok()
    assert "may still run on this computer" in said.stderr
    assert "No stack is running" not in said.stdout
    assert f"local ({original})" in user.run("status", "--all").ok().stdout

    user.project = looked_at
    assert "Stopped the server" in user.run("down").ok().stdout
    assert not serves(stack)


def test_down_by_id_stops_a_server_whose_records_are_damaged(user, stack):
    with (user.project / "infra/__main__.py").open("a") as program:
        program.write('pulumi.export("chat", server.base_url.apply(lambda url: f"{url}/chat"))\n')
        program.write('pulumi.export("team", "platform")\n')
    label = user.run("up", "--json").ok().json["machine"]["id"]
    for path in [*user.state.glob("machines/*"), *user.project.glob(".llamalift/machines/*/*")]:
        path.write_text("{")
    user.run("down", "--machine", label).ok()
    assert (serves(stack), outputs(user)) == (False, {"api_key", "team"})


def test_a_server_is_stopped_with_its_records_and_its_state_both_damaged(user, stack):
    user.run("up").ok()
    for pattern in ("**/machines/**/*.json", "**/.pulumi/stacks/*/local.json"):
        for path in user.home.parent.glob(pattern):
            path.write_bytes(path.read_bytes()[:40])
    assert "Stopped the server" in user.run("down").ok().stdout
    assert not serves(stack)
    user.run("down").fails(1, "Cannot tell whether a stack is running", "local.json.bak")


@pytest.mark.parametrize("is_shared", [False, True], ids=["own backend", "team's backend"])
def test_a_damaged_state_is_named_with_its_remedy(user, stack, tmp_path, is_shared):
    if is_shared:
        user.env["PULUMI_CONFIG_PASSPHRASE"] = "the team's"
        user.run("init", "--backend", str(tmp_path / "team")).ok()
    user.run("env").ok()
    (state,) = tmp_path.glob("**/.pulumi/stacks/*/local.json")
    state.write_bytes(state.read_bytes()[:40])
    user.run("up", "-s", "local").fails(1, f"{state} cannot be read", "local.json.bak")
    user.run("env").fails(1, f"{state} cannot be read")

    state.unlink()
    user.run("env").ok()


def test_a_damaged_record_stays_when_the_stack_files_host_has_no_server(user, stack):
    record = user.project / ".llamalift/machines/0123456789abcdef/local-1f50ec60.json"
    record.parent.mkdir(parents=True)
    record.touch()
    (user.project / ".llamalift/project.json").write_text('{"id": "0123456789abcdef"}')
    user.run("down").fails(1, "Found no server", "cannot be read")
    assert record.exists()


@pytest.mark.hosts
def test_down_while_up_runs_leaves_the_stack_absent(user, stack, hub):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    user.write_stack("local", {**stack, "models": [{"source": "a/b", "context": 512}]})
    release = threading.Event()
    hub.cdn.faults = [{"gate": lambda offset: offset and release.wait()}]
    with user.start("up") as process:
        try:
            until(hub.cdn.downloads, "the download has begun")
            user.run("down").ok()
        finally:
            release.set()
        process.communicate()
    assert process.returncode == 1
    assert user.run("status", "--json").ok().json["state"] == "absent"
    assert not user.data_folder.exists()


def test_a_state_folder_may_have_what_an_address_would_misread(user, stack):
    user.env["XDG_STATE_HOME"] = str(user.home / "100% c# state?%41")
    user.shell("llamalift up; pulumi destroy -s local --yes --skip-preview").ok()
    assert not serves(stack)
