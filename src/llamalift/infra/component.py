"""`LlamaServer`: the component that joins the three resources."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import pulumi

from llamalift.debug import start_logging
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.config import refuse_unread_config
from llamalift.infra.properties import KEYS, MACHINE, SERVER
from llamalift.plan.plan import Plan
from llamalift.planner.planning import plan_spec
from llamalift.project.keys import wanted
from llamalift.project.project import Project
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.sections.server import KEY_RULE, is_key
from llamalift.spec.source import without_secrets
from llamalift.spec.stack import Spec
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
        """`lock_file` and the spec's relative paths start from the folder of Pulumi.yaml.

        The lock file is NAME.STACK.lock.json unless it is named, and the API key is generated
        unless it is given. With `spec_file`, from which the spec was read, errors name their line.
        """
        start_logging()
        stack = pulumi.get_stack()
        lock_file = lock_file or f"{name}.{stack}.lock.json"
        board = ProgressLine(partial(pulumi.log.info, ephemeral=True), pulumi.log.info, interval=1)
        with _without_traceback(), at_lines(spec_file) if spec_file else nullcontext():
            project, commit = Project.find(), not pulumi.runtime.is_dry_run()
            report = board.report("models")
            plan = plan_spec(project, spec, project.root / lock_file, commit, report, stack, name)
            if spec.hooks:
                from llamalift.infra import hooks

                prepared = hooks.prepare(project, plan, spec.hooks)
            asked = wanted(project, spec.server)
        super().__init__("llamalift:index:LlamaServer", name, None, opts)
        shared: dict[str, Any] = {"plan": _input(plan)}

        if api_key is not None:
            asked["api_key"] = pulumi.Output.secret(api_key).apply(_usable_key)
        secrets = {"wanted": pulumi.Output.secret(asked)}
        keys = _child(self, KEYS, name, secrets, ["api_key", "ssh_key", "team"])
        shared |= {"ssh_key": keys["ssh_key"], "lock_file": str(lock_file)}
        machine = _child(self, MACHINE, name, shared, ["machine"], spec.machine.protect)
        inputs = {**shared, **machine, "api_key": keys["api_key"], "team": keys["team"]}
        proof = _child(self, SERVER, name, inputs, ["proof"])["proof"]
        self.hooks = []
        if spec.hooks:
            served = hooks.Served(
                machine["machine"].apply(Machine.model_validate),
                proof,
                keys["api_key"],
                keys["ssh_key"],
            )
            self.hooks = hooks.declare(self, name, project, plan, prepared, served)

        self.proof = proof
        self.api_key = keys["api_key"]
        self.machine = machine["machine"].apply(lambda state: Machine(**state).summary())
        # These wait for the proof, so that what uses them waits for a working server.
        self.base_url = pulumi.Output.all(machine["machine"], proof).apply(
            lambda known: plan.on(Machine(**known[0])).base_url
        )
        self.models = proof.apply(lambda _: [model.summary() for model in plan.models])
        outputs = ("base_url", "api_key", "models", "machine", "proof")
        self.register_outputs({key: getattr(self, key) for key in outputs})

    @classmethod
    def from_stack_file(
        cls, name: str, opts: pulumi.ResourceOptions | None = None
    ) -> "LlamaServer":
        """The server that stacks/<stack>.yaml describes."""
        with _without_traceback():
            project, stack = Project.find(), pulumi.get_stack()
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
        keys = _child(self, KEYS, name, {"wanted": {}}, ["api_key", "ssh_key"])
        inputs = {"plan": _input(plan), "ssh_key": keys["ssh_key"], "lock_file": str(lock_file)}
        _child(self, MACHINE, name, inputs, ["machine"])
        self.api_key, self.ssh_key = keys["api_key"], keys["ssh_key"]
        self.register_outputs({})


def _child(
    parent: pulumi.Resource,
    kind: str,
    name: str,
    inputs: dict[str, Any],
    outputs: list[str],
    protect: bool | None = None,
) -> dict[str, pulumi.Output[Any]]:
    properties = {**inputs, **dict.fromkeys(outputs)}
    resource = pulumi.CustomResource(
        kind, name, properties, pulumi.ResourceOptions(parent=parent, protect=protect)
    )
    return {key: getattr(resource, key) for key in outputs}


def _input(plan: Plan) -> pulumi.Input[dict[str, Any]]:
    signed = any(without_secrets(url) != url for m in plan.models for url in m.locations)
    return pulumi.Output.secret(plan.plain()) if signed else plan.plain()


def _usable_key(key: str) -> str:
    if not is_key(key.strip()):
        raise pulumi.RunError(f"api_key will not do: {KEY_RULE}.")
    return key.strip()


@contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except LlamaliftError as error:
        raise pulumi.RunError(str(error)) from None
