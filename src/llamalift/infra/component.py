"""`LlamaServer`: the component that joins the three resources."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pulumi

from llamalift.debug import start_logging
from llamalift.errors import as_llamalift_error
from llamalift.infra.driver.config import refuse_unread_config
from llamalift.infra.properties import KEYS, MACHINE, SERVER
from llamalift.plan.plan import Plan
from llamalift.planner.lease import within_lease
from llamalift.planner.planning import StackPlanner
from llamalift.project.keys import wanted
from llamalift.project.project import Project
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.sections.server import KEY_RULE, is_key
from llamalift.spec.source import without_secrets
from llamalift.spec.stack import Spec
from llamalift.values.intent import Intent
from llamalift.values.machine import Machine
from llamalift.values.progress import ProgressLine


class LlamaServer(pulumi.ComponentResource):
    """A llama.cpp server on a machine of its own, proven before it counts as created."""

    base_url: pulumi.Output[str | None]
    """On the machine, whence `llamalift connect` brings it. Unset with `serve: false`."""
    api_key: pulumi.Output[str]
    models: pulumi.Output[list[dict[str, Any]]]
    machine: pulumi.Output[dict[str, Any]]
    proof: pulumi.Output[dict[str, Any]]
    hooks: list[pulumi.Resource]
    """In their order, for `depends_on`."""

    def __init__(
        self,
        name: str,
        spec: Spec,
        lock_file: str | Path | None = None,
        opts: pulumi.ResourceOptions | None = None,
        spec_file: Path | None = None,
        *,
        api_key: pulumi.Input[str] | None = None,
    ) -> None:
        """Plan the server, and declare its keys, its machine, its set-up and its hooks.

        `lock_file` and the spec's relative paths start from the folder of Pulumi.yaml. The lock
        file is NAME.STACK.lock.json unless it is named, and the API key is generated unless it is
        given. With `spec_file`, from which the spec was read, errors name their line.
        """
        # This is where a user's program enters llamalift.
        start_logging()
        intent = Intent.from_variables(os.environ)
        stack = pulumi.get_stack()
        lock_file = lock_file or f"{name}.{stack}.lock.json"
        with _without_traceback(), at_lines(spec_file) if spec_file else nullcontext():
            project = Project.find()
            spec = within_lease(spec, project, stack, intent)
            plan = _make_planner(project, intent).plan_server(
                spec, stack=stack, name=name, lock_file=project.root / lock_file
            )
            hooks = None
            if spec.hooks:
                # Late, since a stack without hooks must not load pulumi-command.
                from llamalift.infra.hooks import Hooks, ServerOutputs

                hooks = Hooks(project, plan, spec.hooks)
            wanted_keys = wanted(project, spec.server, rotate=intent.rotate)
        super().__init__("llamalift:index:LlamaServer", name, None, opts)

        if api_key is not None:
            wanted_keys["api_key"] = pulumi.Output.secret(api_key).apply(_require_usable_key)
        child = pulumi.ResourceOptions(parent=self)
        secrets = {"wanted": pulumi.Output.secret(wanted_keys)}
        keys = _declare(KEYS, name, secrets, ["api_key", "ssh_key", "team"], child)
        shared = _machine_inputs(plan, keys["ssh_key"], lock_file)
        protected = pulumi.ResourceOptions(parent=self, protect=spec.machine.protect)
        machine = _declare(MACHINE, name, shared, ["machine"], protected)["machine"]
        inputs = {**shared, "machine": machine, "api_key": keys["api_key"], "team": keys["team"]}
        proof = _declare(SERVER, name, inputs, ["proof"], child)["proof"]
        self.hooks = []
        if hooks:
            server = ServerOutputs(
                machine.apply(Machine.model_validate), proof, keys["api_key"], keys["ssh_key"]
            )
            self.hooks = hooks.declare(self, name, server)

        self.proof = proof
        self.api_key = keys["api_key"]
        self.machine = machine.apply(lambda state: Machine(**state).summary())
        # These wait for the proof, so that what uses them waits for a working server.
        self.base_url = pulumi.Output.all(machine, proof).apply(
            lambda known: plan.on(Machine(**known[0])).base_url
        )
        self.models = proof.apply(lambda _: [model.summary() for model in plan.models])
        outputs = ("base_url", "api_key", "models", "machine", "proof")
        self.register_outputs({key: getattr(self, key) for key in outputs})

    @classmethod
    def from_stack_file(
        cls, name: str, opts: pulumi.ResourceOptions | None = None
    ) -> "LlamaServer":
        """Return the server that stacks/<stack>.yaml describes."""
        with _without_traceback():
            project = Project.find()
            stack = pulumi.get_stack()
            spec = load_spec(project.stack_file(stack))
            refuse_unread_config(project, stack)
        lock_file = project.lock_file(stack).relative_to(project.root)
        return cls(name, spec, lock_file, opts, project.stack_file(stack))


class BareMachine(pulumi.ComponentResource):
    """A plan's machine and its keys, with no server: `bench` puts one after another on it."""

    api_key: pulumi.Output[str]
    ssh_key: pulumi.Output[str]

    def __init__(self, name: str, plan: Plan, lock_file: Path) -> None:
        super().__init__("llamalift:index:BareMachine", name)
        child = pulumi.ResourceOptions(parent=self)
        keys = _declare(KEYS, name, {"wanted": {}}, ["api_key", "ssh_key"], child)
        inputs = _machine_inputs(plan, keys["ssh_key"], lock_file)
        _declare(MACHINE, name, inputs, ["machine"], child)
        self.api_key = keys["api_key"]
        self.ssh_key = keys["ssh_key"]
        self.register_outputs({})


def _make_planner(project: Project, intent: Intent) -> StackPlanner:
    """Return a planner that reports to Pulumi, and writes nothing in a preview."""
    progress = ProgressLine(partial(pulumi.log.info, ephemeral=True), pulumi.log.info, interval=1)
    commit = not pulumi.runtime.is_dry_run()
    return StackPlanner(project, intent, commit=commit, report=progress.report("models"))


def _declare(
    kind: str, name: str, inputs: dict[str, Any], outputs: list[str], opts: pulumi.ResourceOptions
) -> dict[str, pulumi.Output[Any]]:
    """Declare one of the provider's resources, and return those of its outputs."""
    resource = pulumi.CustomResource(kind, name, {**inputs, **dict.fromkeys(outputs)}, opts)
    return {key: getattr(resource, key) for key in outputs}


def _machine_inputs(
    plan: Plan, ssh_key: pulumi.Output[str], lock_file: str | Path
) -> dict[str, Any]:
    """Return the inputs of `Machine`. The plan is a secret if a model's URL is signed."""
    urls = (url for part in plan.parts for url in (*part.locations, part.extra_location or ""))
    is_signed = any(without_secrets(url) != url for url in urls)
    return {
        "plan": pulumi.Output.secret(plan.plain()) if is_signed else plan.plain(),
        "ssh_key": ssh_key,
        "lock_file": str(lock_file),
    }


def _require_usable_key(key: str) -> str:
    if not is_key(key.strip()):
        raise pulumi.RunError(f"api_key will not do: {KEY_RULE}.")
    return key.strip()


@contextmanager
def _without_traceback() -> Iterator[None]:
    """Have Pulumi show an error as its message alone."""
    try:
        yield
    except pulumi.RunError:
        raise
    except Exception as error:
        raise pulumi.RunError(str(as_llamalift_error(error))) from None
