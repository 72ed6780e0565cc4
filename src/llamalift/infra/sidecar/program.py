"""The standard Pulumi program, run inline from a plan that `up` has made."""

import asyncio
import logging
from typing import Any

import pulumi
from pulumi.runtime.proto import language_pb2, language_pb2_grpc, plugin_pb2

from llamalift.errors import as_llamalift_error
from llamalift.infra.resources import ServerResources, list_replicas
from llamalift.infra.sidecar.handover import Handover
from llamalift.project.project import DEFAULT_NAME, Project
from llamalift.spec.load import at_lines


class InlineProgram(language_pb2_grpc.LanguageRuntimeServicer):
    """Takes the place of Pulumi's language host for Python, as the Automation API does."""

    def __init__(self, handover: Handover) -> None:
        self._handover = handover

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        """Tell nothing, since it is no plugin."""
        return plugin_pb2.PluginInfo()

    def GetRequiredPlugins(self, request: Any, context: Any) -> Any:
        """Ask for no download. The hooks' plugin is installed by then."""
        return language_pb2.GetRequiredPluginsResponse()

    def Run(self, request: Any, context: Any) -> Any:
        """Run the program, and return once its resources are done."""
        # After a failure, asyncio would complain of each output that nothing has awaited.
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        pulumi.runtime.reset_options(
            project=request.project,
            stack=request.stack,
            organization=request.organization,
            parallel=request.parallel,
            engine_address=request.args[0],
            monitor_address=request.monitor_address,
            preview=request.dryRun,
        )
        loop = asyncio.new_event_loop()
        try:
            loop.run_until_complete(pulumi.runtime.run_in_stack(self._declare))
        except Exception as error:
            is_worded = isinstance(error, pulumi.RunError)
            pulumi.log.error(str(error if is_worded else as_llamalift_error(error)))
            return language_pb2.RunResponse(bail=True)
        return language_pb2.RunResponse()

    def _declare(self) -> None:
        handover = self._handover
        project = Project.find()
        stack = pulumi.get_stack()
        with at_lines(project.stack_file(stack)):
            replicas = list_replicas(
                project, DEFAULT_NAME, handover.plans, handover.hooks, handover.most_replicas
            )
        server = ServerResources(
            DEFAULT_NAME,
            replicas,
            plan=replicas[0].plan,
            wanted_keys=handover.wanted_keys,
            lock_file=project.lock_file(stack).relative_to(project.root),
        )
        for output in handover.outputs:
            pulumi.export(output, getattr(server, output))
