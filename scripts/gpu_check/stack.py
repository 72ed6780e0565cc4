"""The throwaway stack that the checks share. It is set up by the steps that `up` runs."""

import argparse
import re
import secrets
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from llamalift.onhost.install import engine
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.api import Api
from llamalift.onhost.server.settings import read_settings
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import read_text
from llamalift.plan.plan import Plan
from llamalift.planner.planning import plan_stack
from llamalift.project.project import Project
from llamalift.provision.deploy import SetupRequest, set_up_server
from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost, local_folder
from llamalift.values.intent import Intent
from llamalift.values.progress import ProgressLine
from llamalift.values.proof import Proof

NAME = "gpu-check"
_REQUEST_SECONDS = 300


class Failed(Exception):
    """What was seen is not what llamalift promises."""


class Skipped(Exception):
    """An earlier failure left nothing to check."""


class Stack:
    """A stack on this computer, with no Pulumi."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        """`folder` is an empty one, for the stack file and its lock."""
        self.options = options
        self.project = Project(folder)
        self.root = local_folder(NAME)
        self.agent = Agent(LocalHost(), NAME)
        self.key = secrets.token_urlsafe(24)
        self.say: Callable[[str], None] = print
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self.port: int = unused.getsockname()[1]
        self.backend: str | None = None
        self.memory_before_mib: int | None = None
        """What other programs held on the GPU before the server started."""
        self.plan: Plan | None = None

    def make_plan(self) -> Plan:
        """Write the stack file, and plan it. A model that needs converting is fetched now."""
        options = self.options
        source = options.model
        if options.random_model:
            from gpu_check.random_model import write_random_model

            source = write_random_model(self.project.root / "random.gguf")
        model = {"source": str(source), "alias": NAME}
        if options.context:
            model["context"] = options.context
        chosen = {"path": str(options.engine)} if options.engine else {"install": options.install}
        stack = {
            "machine": {"cloud": "local"},
            "engine": {**chosen, "backend": self.backend},
            "models": [model],
            "server": {"port": self.port},
            "mirrors": dict(options.mirror),
        }
        path = self.project.root / "stacks" / f"{NAME}.yaml"
        path.parent.mkdir()
        YAML().dump(stack, path)
        report = self._progress_line().report("models")
        self.plan = plan_stack(self.project, NAME, intent=Intent(), commit=True, report=report)
        return self.plan

    def set_up(self, plan: Plan, only: Sequence[str] = ()) -> Proof | None:
        """Run all the steps, or `only` some."""
        self.agent.cancel.clear()
        lock_file = self.project.lock_file(NAME)
        request = SetupRequest(plan=plan, api_key=self.key, lock_file=lock_file, locked=False)
        return set_up_server(self.agent, request, self._progress_line(), only).proof

    def plan_with_engine(self) -> Plan:
        """Return the plan, if its engine was installed."""
        if self.plan is None or not engine.read_chosen(self.root):
            raise Skipped("no engine was set up")
        return self.plan

    def is_serving(self) -> bool:
        """Return whether the server runs and answers."""
        return bool(lifecycle.find_monitor_pid(self.root)) and self.api(None).answers()

    def served_plan(self) -> Plan:
        """Return the plan, if its server answers."""
        if self.plan is None or not self.is_serving():
            raise Skipped("no server is running")
        return self.plan

    def api(self, key: str | None) -> Api:
        """Return a client of the server, which sends this key."""
        return Api(read_settings(self.root), key, _REQUEST_SECONDS)

    def post(self, path: str, **body: Any) -> dict[str, Any]:
        """Send a request with the key, and return its answer."""
        status, reply = self.api(self.key).ask(path, body)
        if status != 200:
            got = f"HTTP {status}" if status else "no answer"
            raise Failed(f"A request to {path} got {got}.")
        return dict(reply)

    def load_log(self) -> str:
        """Return the last server's log, up to where it began to listen."""
        # Older builds listen before they load, and say so with other words.
        log = read_text(Paths(self.root).log)
        return re.split("(?<!HTTP server) listening on", log)[0]

    def _progress_line(self) -> ProgressLine:
        def indented(line: str) -> None:
            # Each step begins with this word, which tells nothing.
            if not line.endswith(": checking"):
                self.say(f"{'':<18}| {line}")

        return ProgressLine(indented, indented, interval=10)
