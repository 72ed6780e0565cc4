"""`llamalift.serve` and `llamalift.up`, with a real server on `local`."""

import os
import re
import shutil
import signal
import sys

import pytest

from tests.support import assets
from tests.support.clients import status_of
from tests.support.local import write_cpu_stack
from tests.support.processes import family
from tests.support.programs import block, run_python
from tests.support.waiting import free_port, until

pytestmark = pytest.mark.exhaustive

UP = "up('local')"


def serve(model="'tiny.gguf'", more=""):
    settings = {"engine.path": str(assets.conda_server())}
    return f"serve({model}, cloud='local', backend='cpu', settings={settings}, {more})"


@pytest.fixture
def stack(user):
    yield write_cpu_stack(user)
    user.run("down", "-s", "local")


@pytest.mark.hosts
def test_the_example_evaluates_a_real_model(user, tmp_path):
    folder = shutil.copytree(assets.ROOT / "examples/evaluation", tmp_path / "evaluation")
    options = [f"--model={assets.smollm2()}", f"--llama-server={assets.conda_server()}"]
    done = user.execute([sys.executable, "-m", "pytest", *options], cwd=folder).ok()
    assert "1 passed" in done.stdout
    assert not [*user.state_folder.glob("projects/*/machines/*.json")]


def test_a_block_prints_nothing_and_leaves_no_file(user):
    before = sorted(user.project.glob("stacks/*"))
    with block(user, serve()) as program:
        server = program.await_server()
        assert status_of(server) == 200
        assert program.finish("assert server.api_key not in repr(server)") == ""
    assert status_of(server) is None
    assert sorted(user.project.glob("stacks/*")) == before


def test_a_block_in_a_thread_of_an_event_loop_changes_nothing_of_the_process(user, stack):
    code = f"""
import asyncio, os, signal
def look():
    return dict(os.environ), os.getcwd(), [signal.getsignal(n) for n in (1, 2, 15)]
def use():
    with llamalift.up('local', project={str(user.project)!r}, progress=print) as server:
        return server.model
async def main():
    before = look()
    assert use() == await asyncio.to_thread(use) == 'tiny'
    assert look() == before
asyncio.run(main())
"""
    assert run_python(user, code, cwd="/").ok().stdout.count("Stopped the server") == 2


def test_an_exception_stops_the_server_and_is_raised(user, stack):
    with block(user, UP) as program:
        server = program.await_server()
        assert program.finish("raise KeyError('mine')").endswith("KeyError: 'mine'\n")
    assert status_of(server) is None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_program_once_the_server_has_stopped(user, stack, number):
    with block(user, UP) as program:
        server = program.await_server()
        os.killpg(program.process.pid, number)
        assert program.process.wait() == -number
        assert status_of(server) is None


def test_a_killed_program_has_its_server_stopped_although_a_fork_lives_on(user, stack):
    with block(user, UP) as program:
        server = program.await_server()
        line = "import os; os.fork() and os.kill(os.getpid(), 9); input(); os._exit(0)"
        print(line, file=program.process.stdin, flush=True)
        until(lambda: status_of(server) is None, "the server has stopped")
        program.finish()


def test_what_a_killed_keeper_left_is_named_and_then_replaced(user, stack):
    with block(user, UP) as program:
        program.await_server()
        os.kill(family(program.process.pid)[1], signal.SIGKILL)
        assert re.search(r"NotStopped: .* `llamalift down -C .* -s local`", program.finish())
    with block(user, UP) as program:
        server = program.await_server()
        program.finish()
    assert status_of(server) is None


def test_a_running_stack_is_used_and_stays(user, stack):
    theirs = user.run("up", "--connect", "--json").ok().json
    with block(user, UP) as program:
        assert program.await_server()["api_key"] == theirs["api_key"]
        program.finish()
    assert status_of(theirs) == 200


def test_a_running_stack_that_differs_from_its_file_is_refused(user, stack):
    theirs = user.run("up", "--connect", "--json").ok().json
    user.write_stack("local", {**stack, "models": [{"source": "./tiny.gguf", "context": 256}]})
    with block(user, UP) as program:
        assert re.search(r"(?s)BadInput: .*differs from its file.*512 -> 256", program.finish())
    assert status_of(theirs) == 200


def test_the_users_own_up_takes_the_stack_over(user, stack):
    with block(user, UP) as program:
        server = program.await_server()
        assert "From here on it is yours" in user.run("up").ok().stderr
        program.finish()
    assert status_of(server) == 200


def test_programs_that_start_at_once_share_a_server_until_the_last_leaves(user):
    with block(user, serve()) as first, block(user, serve()) as second:
        server = first.await_server()
        assert second.await_server() == server
        first.finish()
        assert status_of(server) == 200
        second.finish()
    assert status_of(server) is None


def test_the_users_own_serve_is_used_only_if_it_has_the_model_as_asked(user):
    flags = ["--cloud=local", "--backend=cpu", f"--set=engine.path={assets.conda_server()}"]
    theirs = user.run("serve", "tiny.gguf", *flags, f"--port={free_port()}", "--json").ok().json
    text = (user.project / "stacks/tiny.yaml").read_text()
    other = serve("llamalift.ModelSpec(source='tiny.gguf', alias='b', extra_args=['--seed', '1'])")
    try:
        with block(user, serve()) as same, block(user, other) as different:
            assert same.await_server()["base_url"] == theirs["base_url"]
            assert different.await_server()["models"][0]["alias"] == "b"
            same.finish()
            different.finish()
        assert status_of(theirs) == 200
        assert (user.project / "stacks/tiny.yaml").read_text() == text
    finally:
        user.run("down", "-s", "tiny").ok()


def test_a_named_stack_keeps_its_file(user):
    with block(user, serve(more="stack='mine'")) as program:
        server = program.await_server()
        program.finish()
    assert status_of(server) is None
    assert (user.project / "stacks/mine.yaml").exists()


def test_a_type_checker_sees_the_arguments_and_the_server(user, tmp_path):
    right = """import llamalift
try:
    with llamalift.serve("a/b", max_price=1) as one, llamalift.up("eval", progress=print) as two:
        names: list[str] = [one.base_url, two.api_key, one.models[0]["alias"]]
except llamalift.NoStock as error:
    print(error.remedy)
"""
    wrong = right.replace("=1", "=[]").replace("base_url", "url").replace('"alias"', '"context"')
    (tmp_path / "right.py").write_text(right)
    (tmp_path / "wrong.py").write_text(wrong)
    mypy = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={assets.CACHE / 'mypy'}"]
    found = user.execute([*mypy, "right.py", "wrong.py"], cwd=tmp_path).stdout
    assert re.findall(r"(?m)^(\w+).py:\d+: error: .*\[(.+)\]$", found) == [
        ("wrong", "arg-type"),
        ("wrong", "attr-defined"),
        ("wrong", "list-item"),
    ]


def test_a_colleagues_server_stays_although_a_block_once_started_the_stack(user, stack, tmp_path):
    (tmp_path / "team").mkdir()
    user.env |= {"PULUMI_BACKEND_URL": f"file://{tmp_path}/team", "PULUMI_CONFIG_PASSPHRASE": "x"}
    colleague = {"XDG_STATE_HOME": str(tmp_path / "their state")}
    with block(user, UP) as program:
        program.await_server()
        user.run("down").ok()
        private = shutil.ignore_patterns(".llamalift")
        clone = shutil.copytree(user.project, tmp_path / "clone", ignore=private)
        theirs = user.run("up", "--connect", "--json", env=colleague, cwd=clone).ok().json
        program.finish()
    assert status_of(theirs) == 200
    with block(user, UP) as program:
        program.await_server()
        program.finish()
    assert status_of(theirs) == 200
