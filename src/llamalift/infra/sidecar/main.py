"""The sidecar's own program. It prints its port, reads its handover, and serves Pulumi."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import grpc
from pulumi.runtime.proto import language_pb2_grpc, provider_pb2_grpc

from llamalift.debug import start_logging
from llamalift.infra.driver.watchdog import TIME_TO_END
from llamalift.infra.provider.plugin import THREADS, Provider
from llamalift.infra.sidecar.handover import Handover
from llamalift.infra.sidecar.program import InlineProgram

# What the provider would otherwise load between Pulumi's request and the launch.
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
    agreement = handover.intent.agreement
    if agreement and agreement.launches:
        for module in _NEEDED_TO_LAUNCH:
            import_module(module)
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


def _read_line() -> bytes:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return line
