"""What `status` and `doctor` say of a stack's own server that is killed, or cannot start again."""

import os
import signal
from functools import partial

import pytest

from tests.support import assets
from tests.support.local import serve_locally, write_cpu_stack
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

CANNOT_START = {
    "source": "./tiny.gguf",
    "alias": "bad",
    "extra_args": "--grammar-file host:/absent.gbnf",
}


@pytest.fixture
def pid(user):
    """That of a real server, which a `local` stack has proven."""
    write_cpu_stack(user)
    yield user.run("up", "--json").ok().json["proof"]["pid"]
    user.run("down", "-s", "local")


def answer_once(user, command, is_reached):
    """Return the first answer of which `is_reached` holds. The server is started over and over."""
    seen = []

    def has_come():
        seen.append(user.run(command, "--json").json)
        return is_reached(seen[-1])

    until(has_come, f"{command} tells of it")
    return seen[-1]


def test_a_server_that_is_back_after_a_kill_is_ready_and_tells_of_it(user, pid):
    os.kill(pid, signal.SIGKILL)
    status = answer_once(user, "status", lambda said: said["proof"] and said["proof"]["pid"] != pid)
    assert (status["state"], status["cause"]) == ("ready", None)
    assert "It was killed (SIGKILL)" in status["last_failure"]["cause"]


def test_status_and_doctor_agree_on_a_server_that_cannot_start_again(user, pid):
    before = user.model.stat()
    with user.model.open("r+b") as file:
        file.write(b"<!DO")
    os.utime(user.model, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.kill(pid, signal.SIGKILL)
    status, doctor = (
        answer_once(user, command, lambda said: "web page" in (said["cause"] or ""))
        for command in ("status", "doctor")
    )
    assert status["state"] != "ready"
    assert (doctor["verdict"], doctor["remedy"]) == ("failed", status["remedy"])


@pytest.fixture
def serve(user):
    yield partial(serve_locally, user, {"path": str(assets.conda_server()), "backend": "cpu"})
    user.run("down", "-s", "local")


def test_status_and_doctor_agree_on_a_first_up_that_failed(user, serve):
    serve(CANNOT_START).fails(1, "/absent.gbnf")
    status, doctor = (user.run(command, "--json").json for command in ("status", "doctor"))
    assert "/absent.gbnf" in status["cause"]
    assert (status["cause"], status["remedy"]) == (doctor["cause"], doctor["remedy"])


def test_up_does_not_wait_for_a_routers_child_that_has_died(serve):
    """This build's router never notices, and says that the model is still loading."""
    good = {"source": "./tiny.gguf", "alias": "good"}
    serve(good, CANNOT_START).fails(1, "bad did not load.", "/absent.gbnf")
