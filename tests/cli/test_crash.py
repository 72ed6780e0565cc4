"""No failure ends in a traceback: a bug, a broken library, or a broken place to run in."""

import shlex
import sys

import pytest

from llamalift.onhost import remove
from llamalift.onhost.runtime.wire import HostError
from llamalift.project import records
from llamalift.project.project import Project
from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost
from tests.support.local import write_cpu_stack
from tests.support.machines import RENTED

SECRET = "hf_never-to-be-shown"
BUG = """
import os
def stack_schema():
    unnamed = "a local " + "variable"
    raise KeyError(os.environ["HF_TOKEN"])
"""
BUG_IN_A_THREAD = """
import threading
def stack_schema():
    thread = threading.Thread(target=lambda: 1 / 0)
    thread.start()
    thread.join()
    return {}
"""


@pytest.fixture
def run_with(user, tmp_path):
    """Runs llamalift with one of its modules, or a library, replaced by this source."""

    def run(module, source, *words, **variables):
        path = tmp_path / "broken.py"
        path.write_text(source)
        script = (
            "import sys, importlib.util as util\n"
            "class Finder:\n"
            "    def find_spec(name, *rest):\n"
            f"        if name == {module!r}:\n"
            f"            return util.spec_from_file_location(name, {str(path)!r})\n"
            "sys.meta_path.insert(0, Finder)\n"
            "from llamalift.cli.main import main; main()"
        )
        argv = [sys.executable, "-c", script, *words]
        return user.execute(argv, env={"HF_TOKEN": SECRET, **variables})

    return run


def in_shell(user, script):
    return user.execute(["sh", "-c", script.format(llamalift=shlex.join(user.program))])


def test_a_bug_ends_in_one_line_and_an_object(run_with):
    done = run_with("llamalift.spec.schema", BUG, "schema", "--json")
    done.fails(1, "failed unexpectedly (KeyError: '[hidden]')", "LLAMALIFT_DEBUG=1")
    assert done.stderr == f"error: {done.json['error']}\n"


def test_the_details_hold_no_secret_and_no_variable(run_with):
    done = run_with("llamalift.spec.schema", BUG, "schema", LLAMALIFT_DEBUG="1")
    assert 'broken.py", line 5, in stack_schema' in done.stderr
    assert SECRET not in done.text
    assert "a local variable" not in done.text


def test_a_bug_names_the_machine_that_may_be_billing(user, run_with, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", user.env["XDG_STATE_HOME"])
    records.save(Project(user.project), RENTED)
    down = f"may be billing. `llamalift down -C '{user.project}' -s dev` stops it."
    run_with("llamalift.spec.schema", BUG, "schema").fails(1, RENTED.id, down)


def test_a_bug_in_a_thread_fails_the_command_at_its_end(run_with):
    done = run_with("llamalift.spec.schema", BUG_IN_A_THREAD, "schema")
    assert done.fails(1, "ZeroDivisionError").stdout == "{}\n"


@pytest.mark.parametrize("library", ["typer", "platformdirs"])
def test_a_library_that_does_not_load(run_with, library):
    done = run_with(library, "import its_missing_part", "status", "--json")
    assert "install llamalift again" in done.fails(1, "its_missing_part").json["error"]


def test_records_that_cannot_be_read_leave_a_general_reminder(run_with):
    run_with("pydantic", "import its_missing_part", "down").fails(1, "Check the cloud's console.")


def test_ctrl_c_while_the_program_loads(run_with):
    run_with("typer", "raise KeyboardInterrupt", "status").fails(1, "error: Interrupted.")


def test_closed_streams_are_like_dev_null(user):
    in_shell(user, "{llamalift} init elsewhere <&- >&- 2>&-").ok()
    assert (user.project / "elsewhere/Pulumi.yaml").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /dev/full")
def test_output_to_a_full_disk(user):
    done = in_shell(user, "{llamalift} init --json >/dev/full").fails(1, "No space left")
    assert "Exception ignored" not in done.text


def test_a_deleted_working_folder_is_named(user):
    script = "mkdir gone; cd gone; rmdir ../gone; {llamalift} init here"
    in_shell(user, script).fails(2, "The current folder has been deleted.")


@pytest.mark.parametrize(
    "words",
    [
        ["status", "-C", "~no-such-user"],
        ["init", "~no-such-user/a"],
        ["push", "a", "~no-such-user/a"],
        ["doctor", "--log", "~no-such-user/a"],
    ],
)
def test_a_path_in_nobodys_home(user, words):
    user.run(*words).fails(2, "starts at no known home")


def test_a_folder_that_is_a_link_to_itself(user):
    (user.project / "loop").symlink_to("loop")
    user.run("status", "-C", "loop").fails(2, "loop")


def test_a_backend_that_is_no_url(user):
    user.run("init", "--backend", "s3://[").fails(2, "not a URL")


def test_a_bug_on_the_host_arrives_as_a_message(agent):
    with pytest.raises(HostError, match=r"failed unexpectedly \(TypeError"):
        agent.call(remove.end_everything, no_such_argument=1)


@pytest.mark.hosts
def test_an_error_in_the_projects_program_is_named_with_its_line(user):
    write_cpu_stack(user)
    (user.project / "infra/__main__.py").write_text("import json\njson.loads('x')\n")
    user.run("up").fails(1, "infra/__main__.py:2: json.decoder.JSONDecodeError", "DEBUG=1")


def test_a_home_that_cannot_be_written(user):
    done = user.run("--install-completion", "bash", env={"HOME": "/dev/null"})
    done.fails(1, "Set HOME to one that can.")


def test_a_host_on_which_the_agent_cannot_be_written():
    with pytest.raises(HostError, match=r"cannot write its folder on the host: .*Not a directory"):
        Agent(LocalHost(), "dev", folder="/dev/null/dev").install()
