"""The sidecar's own program. It prints its port, reads its handover, and serves Pulumi."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import grpc
from pulumi.runtime.proto import language_pb2_grpc, provider_pb2_grpc

from llamalift.clouds import open_cloud
from llamalift.debug import start_logging, suppress
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.watchdog import TIME_TO_END
from llamalift.infra.provider.plugin import THREADS, Provider
from llamalift.infra.sidecar.handover import Handover
from llamalift.infra.sidecar.program import InlineProgram
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.values.lock import Lock
from llamalift.values.machine import Machine

_NEEDED_TO_LAUNCH = (
    "llamalift.targets.rented.target",
    "llamalift.http_client",
    "httpcore",
    "cryptography.hazmat.primitives.serialization",
)


def main() -> None:
    """Serve one run of Pulumi, until `up` ends the sidecar or has itself ended."""
    start_logging()
    # Until the server starts, a connection waits. So Pulumi can start while the rest is done.
    server = grpc.server(ThreadPoolExecutor(THREADS))
    port = server.add_insecure_port("127.0.0.1:0")
    try:
        os.write(sys.stdout.fileno(), f"{port}\n".encode())
        handover = Handover.model_validate_json(_read_line())
    except (BrokenPipeError, EOFError):
        os._exit(0)  # `up` has ended with nothing for Pulumi to do
    # Nobody reads standard output from here on.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    _load_ahead(handover)
    provider = Provider(handover.intent)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(InlineProgram(handover), server)
    server.start()

    # This returns only if `up` was killed. An orphan must not go on to launch a machine, but it
    # answers the calls under way, so that Pulumi records what was made.
    sys.stdin.buffer.read()
    provider.cancel_calls()
    server.stop(grace=TIME_TO_END).wait()
    os.killpg(0, signal.SIGKILL)


def _load_ahead(handover: Handover) -> None:
    """Load, while Pulumi starts, what the provider would otherwise load when it is asked."""
    for value in (Plan, Part, Machine, Lock):
        value.model_rebuild()
    agreement = handover.intent.agreement
    if not (agreement and agreement.launches):
        return
    for module in _NEEDED_TO_LAUNCH:
        import_module(module)
    plan = next(iter(handover.plans.values()))
    for row in plan.machine.cloud_rows:
        # This loads the cloud's SDK, if it has one, and asks no network.
        with suppress(LlamaliftError):
            open_cloud(row.name).require_unattended_credentials()


def _read_line() -> bytes:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return line
