"""`LlamaServer`: the component that plans a server, and declares its resources."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import pulumi

from llamalift.debug import start_logging
from llamalift.errors import as_llamalift_error
from llamalift.infra.driver.config import refuse_unread_config
from llamalift.infra.resources import ServerResources, find_machines, list_replicas
from llamalift.plan.plan import Plan
from llamalift.planner.lease import within_lease
from llamalift.planner.planning import StackPlanner
from llamalift.planner.replicas import choose_beside, plan_replicas, read_choice
from llamalift.project.keys import wanted
from llamalift.project.project import Project
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.sections.server import KEY_RULE, is_key
from llamalift.spec.stack import Spec
from llamalift.values.intent import Intent
from llamalift.values.progress import ProgressLine


class LlamaServer(ServerResources):
    """A llama.cpp server on one machine or several, each proven before it counts as created."""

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
            plans = _plan_replicas(project, spec, plan, name, intent)
            replicas = list_replicas(project, name, plans, spec.hooks, spec.replicas.max)
            wanted_keys = wanted(project, spec, rotate=intent.rotate)
        if api_key is not None:
            wanted_keys["api_key"] = pulumi.Output.secret(api_key).apply(_require_usable_key)
        super().__init__(
            name, replicas, plan=plan, wanted_keys=wanted_keys, lock_file=lock_file, opts=opts
        )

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


def _make_planner(project: Project, intent: Intent) -> StackPlanner:
    """Return a planner that reports to Pulumi, and writes nothing in a preview."""
    progress = ProgressLine(partial(pulumi.log.info, ephemeral=True), pulumi.log.info, interval=1)
    commit = not pulumi.runtime.is_dry_run()
    return StackPlanner(project, intent, commit=commit, report=progress.report("models"))


def _plan_replicas(
    project: Project, spec: Spec, plan: Plan, name: str, intent: Intent
) -> dict[str, Plan]:
    """Plan a server's replicas: those that `intent` names, or else by the machines that run."""
    stack = pulumi.get_stack()
    choice = read_choice(intent, spec, stack, name)
    if choice is None:
        choice = choose_beside(spec, stack, find_machines(project, name, plan, spec.replicas.max))
    return plan_replicas(project, spec, plan, choice, name)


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
