"""The sidecar's own program. It prints its port, reads its handover, and serves Pulumi."""

import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import grpc

from llamalift.debug import start_logging
from llamalift.infra.driver.watchdog import TIME_TO_END

_THREADS = 512  # as the plugin has
# What the provider would otherwise load between Pulumi's request and the launch.
_NEEDED_TO_LAUNCH = (
    "llamalift.targets.rented.target",
    "llamalift.http_client",
    "httpcore",
    "cryptography.hazmat.primitives.serialization",
)


def main() -> None:
    """Serve one run of Pulumi, until `up` ends the sidecar or has itself ended."""
    # Imports leave no garbage, and collecting it as often as Python does costs 0.1 s.
    gc.set_threshold(500_000)
    start_logging()
    # Until the server starts, a connection waits. So Pulumi can start while the rest loads.
    server = grpc.server(ThreadPoolExecutor(_THREADS))
    os.write(sys.stdout.fileno(), b"%d\n" % server.add_insecure_port("127.0.0.1:0"))

    from pulumi.runtime.proto import language_pb2_grpc, provider_pb2_grpc

    from llamalift.infra.provider.plugin import Provider
    from llamalift.infra.sidecar.handover import Handover
    from llamalift.infra.sidecar.program import InlineProgram

    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        os._exit(0)
    handover = Handover.model_validate_json(line)
    intent = handover.intent
    if intent.agreement and intent.agreement.launches:
        for module in _NEEDED_TO_LAUNCH:
            import_module(module)
    provider = Provider(intent)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(provider, server)
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(InlineProgram(handover), server)
    server.start()

    # This returns only if `up` was killed. An orphan must not go on to launch a machine, but it
    # answers the calls under way, so that Pulumi records what was made.
    sys.stdin.buffer.read()
    provider.cancel_calls()
    server.stop(grace=TIME_TO_END).wait()
    os.killpg(0, signal.SIGKILL)
