"""`pulumi-resource-llamalift`: the provider plugin's gRPC wiring.

It is a plugin and no dynamic provider, because only a plugin can record a machine whose creation
failed half-way, be cancelled, and keep plain data in the state.
"""

import logging
import os
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from google.rpc import status_pb2
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc, plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as messages

from llamalift.debug import start_logging, suppress
from llamalift.errors import as_llamalift_error
from llamalift.infra.driver.backend import require_own_exports
from llamalift.infra.driver.program import SURVEY_VARIABLE, record_declared
from llamalift.infra.properties import MACHINE, plain
from llamalift.infra.provider import RESOURCES
from llamalift.infra.provider.base import Properties, Resource, ResourceCall
from llamalift.infra.provider.differences import changed_paths
from llamalift.project.project import Project
from llamalift.targets.errors import StillBilling
from llamalift.values.intent import Intent
from llamalift.values.machine import split_replica_name
from llamalift.values.progress import ProgressLine

_TIME_TO_ANSWER = 3600
# Each replica's call holds one for minutes, and `Cancel` must still find one. They start on demand.
THREADS = 512

_log = logging.getLogger(__name__)


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    """Answers Pulumi's engine, by handing each request to the resource that it is about."""

    def __init__(self, intent: Intent, survey_folder: Path | None = None) -> None:
        """With `survey_folder`, the run is a preview that only asks what the program declares."""
        self._intent = intent
        self._survey_folder = survey_folder
        self._cancels: dict[str, threading.Event] = {}
        """By connection. Pulumi may attach twice, and cancels the one that it drops."""
        self._is_ending = False
        self._declared: dict[str, Properties] = {}

    def connect(self, engine_address: str) -> None:
        """Send all messages to the engine at that address. No resource is served before."""
        channel = grpc.insecure_channel(engine_address, [("grpc.enable_http_proxy", 0)])
        self._engine = engine_pb2_grpc.EngineStub(channel)

    def cancel_calls(self) -> None:
        """Tell every call to end, also those that are yet to come."""
        self._is_ending = True
        for cancel in list(self._cancels.values()):
            cancel.set()

    def Attach(self, request: Any, context: Any) -> Any:
        """Learn where the engine is, if Pulumi has not started this process."""
        self.connect(request.address)
        return empty_pb2.Empty()

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        """Tell llamalift's version."""
        return plugin_pb2.PluginInfo(version=version("llamalift"))

    def Configure(self, request: Any, context: Any) -> Any:
        """Say what the plugin supports."""
        # There are no settings: Pulumi would store them, and hand back a key long after it changed.
        return messages.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    def Cancel(self, request: Any, context: Any) -> Any:
        """Tell the calls of this connection to end."""
        # Newer CLIs send this at every shutdown, so it must never delete anything.
        self._cancel_of(context).set()
        return empty_pb2.Empty()

    def Check(self, request: Any, context: Any) -> Any:
        """Accept the inputs as they are, and take note of each machine's plan."""
        _, kind, name = _parse_urn(request.urn)
        if kind == MACHINE:
            plan = _from_struct(request.news)["plan"]
            self._declared[split_replica_name(name)[0]] = plan
            if self._survey_folder:
                record_declared(self._survey_folder, name, plan)
        return messages.CheckResponse(inputs=request.news)

    def Diff(self, request: Any, context: Any) -> Any:
        """Say whether a resource needs an update or a replacement. A replacement deletes first."""
        response = messages.DiffResponse
        if self._survey_folder:
            # The outputs then stay known, so the program also declares what waits for them.
            return response(changes=response.DIFF_NONE)
        with self._serving(request.urn, context) as (resource, call):
            change = resource.diff(call, _from_struct(request.olds), _from_struct(request.news))
        if change == "none":
            return response(changes=response.DIFF_NONE)
        return response(
            changes=response.DIFF_SOME,
            detailedDiff=_detail(request, replaces=change == "replace"),
            hasDetailedDiff=True,
            replaces=["plan"] if change == "replace" else [],
            deleteBeforeReplace=change == "replace",
        )

    def Create(self, request: Any, context: Any) -> Any:
        """Create a resource, or in a preview check that it could be."""
        with self._serving(request.urn, context, request.properties) as (resource, call):
            if request.preview:
                # After a survey, `llamalift up` makes these checks itself.
                if not self._survey_folder:
                    resource.preview(call, _from_struct(request.properties))
                return messages.CreateResponse()
            state = resource.apply(call, None, _from_struct(request.properties))
        return messages.CreateResponse(id=_choose_id(call, state), properties=_to_struct(state))

    def Update(self, request: Any, context: Any) -> Any:
        """Update a resource."""
        if request.preview:
            return messages.UpdateResponse()
        with self._serving(request.urn, context, request.news) as (resource, call):
            state = resource.apply(call, _from_struct(request.olds), _from_struct(request.news))
        return messages.UpdateResponse(properties=_to_struct(state))

    def Read(self, request: Any, context: Any) -> Any:
        """Refresh a resource's state. An empty answer means that it is gone."""
        with self._serving(request.urn, context) as (resource, call):
            state = resource.read(
                call, _from_struct(request.properties), _from_struct(request.inputs)
            )
        if state is None:
            return messages.ReadResponse()
        return messages.ReadResponse(
            id=request.id, properties=_to_struct(state), inputs=request.inputs
        )

    def Delete(self, request: Any, context: Any) -> Any:
        """Delete a resource."""
        with self._serving(request.urn, context) as (resource, call):
            # The inputs hold the SSH key, which a colleague has nowhere else.
            resource.delete(
                call, {**_from_struct(request.old_inputs), **_from_struct(request.properties)}
            )
        return empty_pb2.Empty()

    def _cancel_of(self, context: Any) -> threading.Event:
        cancel = self._cancels.setdefault(context.peer(), threading.Event())
        if self._is_ending:
            cancel.set()
        return cancel

    @contextmanager
    def _serving(
        self, urn: str, context: Any, inputs: struct_pb2.Struct | None = None
    ) -> Iterator[tuple[Resource, ResourceCall]]:
        """Give the block the resource and its call, and pass what it raises on to Pulumi."""
        stack, kind, name = _parse_urn(urn)
        _log.debug("Pulumi asks about %s %s", kind, name)

        def log(message: str, severity: Any = engine_pb2.INFO, *, ephemeral: bool = False) -> None:
            request = engine_pb2.LogRequest(
                severity=severity, message=message, urn=urn, ephemeral=ephemeral
            )
            with suppress(grpc.RpcError):
                self._engine.Log(request)

        def warn(message: str) -> None:
            log(message, engine_pb2.WARNING)

        progress = ProgressLine(lambda line: log(line, ephemeral=True), log, interval=1)
        try:
            call = ResourceCall(
                project=Project.find(),
                stack=stack,
                name=name,
                intent=self._intent,
                progress=progress,
                warn=warn,
                cancel=self._cancel_of(context),
                declared=self._declared,
            )
            require_own_exports(call.project)
            yield RESOURCES[kind], call
        except StillBilling as error:
            # This detail has Pulumi record the machine although the call failed.
            partial = messages.ErrorResourceInitFailed(
                id=str(error.machine.id),
                properties=_to_struct({"machine": error.machine.plain()}),
                reasons=[str(error)],
                inputs=inputs,
            )
            status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=str(error))
            status.details.add().Pack(partial)
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
            context.abort(grpc.StatusCode.UNKNOWN, str(error))
        except Exception as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(as_llamalift_error(error)))


def _detail(request: Any, *, replaces: bool) -> dict[str, Any]:
    """Return the properties that Pulumi shows for a resource that changes."""
    differs = messages.PropertyDiff
    paths = changed_paths(_from_struct(request.old_inputs), _from_struct(request.news))
    if not paths:
        # Given none, Pulumi prints every input. It is the state that needs mending.
        path = "ready" if "ready" in request.olds else "machine.ready"
        return {path: differs(kind=differs.DELETE)}
    suffix = "_REPLACE" if replaces else ""
    return {
        path: differs(kind=differs.Kind.Value(kind + suffix), inputDiff=True)
        for path, kind in paths.items()
    }


def _parse_urn(urn: str) -> tuple[str, str, str]:
    """Return a resource's stack, type and name."""
    stack, _, types, name = urn.removeprefix("urn:pulumi:").split("::", 3)
    return stack, types.rpartition("$")[2], name


def _from_struct(struct: struct_pb2.Struct) -> Properties:
    return dict(plain(json_format.MessageToDict(struct)))


def _to_struct(properties: Properties) -> struct_pb2.Struct:
    struct = struct_pb2.Struct()
    struct.update(properties)
    return struct


def _choose_id(call: ResourceCall, state: Properties) -> str:
    return str(state["machine"]["id"]) if "machine" in state else call.name


def main() -> None:
    """Serve Pulumi's engine, whose address is the last argument, until it ends or says to."""
    if len(sys.argv) < 2:
        sys.exit("Pulumi starts this program. Run `llamalift up` or `pulumi up`.")
    start_logging()
    survey_folder = os.environ.get(SURVEY_VARIABLE)
    intent = Intent.from_variables(os.environ)
    provider = Provider(intent, Path(survey_folder) if survey_folder else None)
    provider.connect(sys.argv[-1])
    # A queue, since unlike an Event it is safe in a signal's handler.
    interrupts: queue.SimpleQueue[int] = queue.SimpleQueue()
    signal.signal(signal.SIGINT, lambda number, _: interrupts.put(number))
    parent = os.getppid()
    server = grpc.server(ThreadPoolExecutor(THREADS))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    # If the engine is killed, an orphan must not go on to launch a machine.
    while os.getppid() == parent:
        try:
            interrupts.get(timeout=0.2)
        except queue.Empty:
            continue
        _shut_down(server, provider, parent)
    os._exit(1)


def _shut_down(server: grpc.Server, provider: Provider, parent: int) -> NoReturn:
    """Exit, as Pulumi 3.172 and later ask by SIGINT. They would wait 5 s, and then kill.

    Calls under way are cancelled and answered first, so that the engine records what was made.
    """
    provider.cancel_calls()
    answered = server.stop(grace=_TIME_TO_ANSWER)
    while os.getppid() == parent and not answered.wait(0.2):
        pass
    os._exit(0)
