"""The provider plugin's end, as Pulumi 3.172 and later bring it about."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import empty_pb2
from pulumi.runtime.proto import provider_pb2, provider_pb2_grpc

from llamalift.infra.provider import plugin
from llamalift.values.intent import Intent

pytestmark = pytest.mark.hosts

# A resource that is being made until it is cancelled, and then says what it has made.
_WITH_SLOW_RESOURCE = """
from llamalift.infra.provider import plugin

class Slow:
    def apply(self, call, state, inputs):
        print("creating", flush=True)
        call.cancel.wait()
        return {"made": "half"}

plugin.RESOURCES["test:index:Slow"] = Slow()
plugin.main()
"""


@contextmanager
def running_plugin(user):
    argv = [sys.executable, "-c", _WITH_SLOW_RESOURCE, "127.0.0.1:9"]
    with subprocess.Popen(argv, cwd=user.project, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = f"127.0.0.1:{process.stdout.readline().strip()}"
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                yield process, channel
        finally:
            process.kill()


def test_an_idle_plugin_exits_at_sigint(user):
    with running_plugin(user) as (process, channel):
        provider_pb2_grpc.ResourceProviderStub(channel).GetPluginInfo(empty_pb2.Empty())
        channel.close()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_a_call_under_way_is_cancelled_and_answered_before_the_exit(user):
    with running_plugin(user) as (process, channel):
        request = provider_pb2.CreateRequest(urn="urn:pulumi:dev::p::test:index:Slow::it")
        answer = provider_pb2_grpc.ResourceProviderStub(channel).Create.future(request)
        assert process.stdout.readline() == "creating\n"
        process.send_signal(signal.SIGINT)
        assert answer.result(60).properties["made"] == "half"
        assert process.wait(60) == 0


def test_cancel_ends_only_the_calls_of_its_own_connection(user, monkeypatch):
    """A newer Pulumi may attach twice, and cancels the connection that it drops."""

    class Noting:
        def apply(self, call, state, inputs):
            return {"cancelled": call.cancel.is_set()}

    monkeypatch.chdir(user.project)
    monkeypatch.setitem(plugin.RESOURCES, "test:index:Noting", Noting())
    provider = plugin.Provider(Intent())
    kept, dropped = SimpleNamespace(peer=lambda: "kept"), SimpleNamespace(peer=lambda: "dropped")
    provider.Cancel(None, dropped)
    request = provider_pb2.CreateRequest(urn="urn:pulumi:dev::p::test:index:Noting::it")
    answers = [provider.Create(request, each).properties["cancelled"] for each in (kept, dropped)]
    assert answers == [False, True]
