"""What a request may name, and what of an error crosses the wire."""

import json

import pytest

from llamalift.errors import BadInput
from llamalift.onhost.guard.install import arm_guard
from llamalift.onhost.runtime.calls import Marks, encode_request, find_function
from llamalift.onhost.runtime.wire import HostError, decode_error, encode_error
from llamalift.onhost.server.checks.health import await_loaded, inspect_server
from llamalift.onhost.server.gateway.control import install_nginx


class TooFewCoins(HostError):
    __module__ = "llamalift.onhost.example"

    def __init__(self, count):
        super().__init__(f"{count} coins.", "the log", remedy="Add some.")
        self.count = count


class NotTheAgents(HostError):
    pass


def cross(error):
    return decode_error(json.loads(json.dumps(encode_error(error))))


def test_a_request_leads_back_to_its_function(tmp_path):
    request = json.loads(encode_request(inspect_server, tmp_path, {"key": "k"}))
    assert find_function(request["function"]) is inspect_server
    assert (request["root"], request["arguments"]) == (str(tmp_path), {"key": "k"})


def test_a_function_that_is_not_marked_cannot_be_asked_for():
    with pytest.raises(TypeError):
        find_function("llamalift.onhost.system.shell:capture")


@pytest.mark.parametrize(
    ("function", "marks"),
    [
        (inspect_server, Marks()),
        (await_loaded, Marks(counts_as_use=True)),
        (arm_guard, Marks(as_root=True)),
        (install_nginx, Marks(detached=True, as_root=True)),
    ],
)
def test_the_marks_say_how_a_function_runs(function, marks):
    assert function.marks == marks


def test_an_error_arrives_as_its_own_class():
    error = cross(TooFewCoins(3))
    assert type(error) is TooFewCoins
    assert (str(error), error.log, error.count) == ("3 coins. Add some.", "the log", 3)


@pytest.mark.parametrize("error", [NotTheAgents("a"), BadInput("b"), OSError(28, "No space")])
def test_any_other_error_arrives_as_a_host_error(error):
    assert (type(cross(error)), str(cross(error))) == (HostError, str(error))


def test_a_host_cannot_choose_the_exit_code():
    assert decode_error({"error": "a", "attributes": {"exit_code": 0}}).exit_code == 1
