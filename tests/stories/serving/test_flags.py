"""A bad flag costs neither a machine, nor a download, nor the server that runs."""

import shlex
import threading

import pytest

from tests.support import assets
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive

HIDES_A_FLAG = """\
#!/bin/bash
set -o pipefail
[[ $1 == --help ]] || exec {server} "$@"
{server} "$@" | grep -v -e --top-k
"""
STOPS_AT_HELP = """\
#!/bin/bash
[[ $1 == --help ]] && exec {server} --help
exec {server} "$@"
"""


def write_wrapper(folder, script):
    program = folder / "llama-server"
    program.write_text(script.format(server=shlex.quote(str(assets.conda_server()))))
    program.chmod(0o755)
    return program


@pytest.fixture
def local(user):
    """Writes the stack `local`, with conda-forge's b9222 as a program that is there already."""
    port = free_port()

    def write(*models, path=None):
        engine = {"path": str(path or assets.conda_server()), "backend": "cpu"}
        stack = {"machine": {"cloud": "local"}, "engine": engine, "server": {"port": port}}
        user.write_stack("local", {**stack, "models": [{"context": 512, **m} for m in models]})

    yield write
    user.run("down", "-s", "local")


@pytest.mark.parametrize(
    "command",
    [("plan",), ("up", "--yes"), ("bench", "--yes"), ("pulumi", "up", "--yes", "--skip-preview")],
    ids=lambda command: command[0],
)
def test_nothing_is_rented_for_a_removed_flag(user, cloud, command):
    model = {"source": "./tiny.gguf", "extra_args": "--no-mmap"}
    bench = {"budget": 1, "prompt_tokens": 16, "output_tokens": 16}
    user.write_stack("dev", {"machine": {"cloud": "quantacloud"}, "models": model, "bench": bench})
    words = [*command, "-s", "dev"]
    done = user.shell(shlex.join(words)) if command[0] == "pulumi" else user.run(*words)
    assert "has no flag --no-mmap. Write --load-mode none." in " ".join(done.text.split())
    assert (done.code != 0, cloud.deployments) == (True, [])


def test_the_host_refuses_it_while_the_model_is_still_on_its_way(user, hub, local, tmp_path):
    hub.publish("team/tiny", {"tiny.gguf": user.model})
    # Of such a program, only the text of its --help tells.
    program = write_wrapper(tmp_path, STOPS_AT_HELP)
    refused = threading.Event()
    hub.cdn.faults.append({"gate": lambda _: refused.wait()})
    local({"source": "team/tiny", "extra_args": "--load-mode none"}, path=program)
    try:
        user.run("up", "-s", "local").fails(1, "Step flags failed", "has no flag --load-mode")
    finally:
        refused.set()


def test_a_server_that_runs_is_left_alone(user, local):
    local({"source": "./tiny.gguf"})
    pid = user.run("up", "-s", "local", "--json").ok().json["proof"]["pid"]
    local({"source": "./tiny.gguf", "extra_args": "--temprature 0.6"})
    user.run("up", "-s", "local").fails(1, "Step flags failed", "Did you mean --temperature?")
    status = user.run("status", "-s", "local", "--json").ok().json
    assert (status["state"], status["proof"]["pid"]) == ("ready", pid)


def test_what_the_engine_takes_is_served_though_its_help_does_not_list_it(user, local, tmp_path):
    program = write_wrapper(tmp_path, HIDES_A_FLAG)
    hidden = {"source": "./tiny.gguf", "extra_args": "--top_k 20 --no-mmap"}
    for_the_router = "-temp 0.6 --jinja true --stop-timeout 5"
    local(hidden, {**hidden, "alias": "other", "extra_args": for_the_router}, path=program)
    assert "the engine takes extra_args" in user.run("up", "-s", "local").ok().text
