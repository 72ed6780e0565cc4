"""A stack's hooks, as resources of pulumi-command.

None has anything to do when it is deleted, so none can keep a machine from being stopped.
"""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pulumi
from pulumi.runtime.mocks import MockMonitor
from pulumi_command import local, remote

from llamalift.files import file_sha256, fingerprint
from llamalift.infra.connection import connection_of, require_plain_route
from llamalift.infra.driver.command_plugin import require_command_plugin
from llamalift.onhost.work import file_list
from llamalift.plan.plan import Plan
from llamalift.plan.server.arguments import host_path
from llamalift.plan.work import environments, job_variables
from llamalift.project.project import Project
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.work import HookSpec
from llamalift.values.machine import Machine

# Without it the plugin runs a command again whenever a key or a path changes.
_NOTHING = "true"


@dataclass(frozen=True)
class Served:
    """The outputs of a server that is ready."""

    machine: pulumi.Output[Machine]
    proof: pulumi.Output[dict[str, Any]]
    api_key: pulumi.Output[str]
    ssh_key: pulumi.Output[str]


def prepare(project: Project, plan: Plan, hooks: Sequence[HookSpec]) -> list[tuple[HookSpec, str]]:
    """All that can fail before a machine is rented.

    Each hook comes back with a digest of it and of those before it. A new digest runs it again.
    """
    digests, so_far = [], ""
    for hook in hooks:
        files = _files(_source(project, hook)) if hook.push else None
        so_far = fingerprint([so_far, hook.identity(), files])
        digests.append((hook, so_far))
    if (address := plan.machine.login) and not all(hook.local for hook in hooks):
        require_plain_route(address)
    # Under Pulumi's mocks no plugin runs.
    if not isinstance(pulumi.runtime.settings.get_monitor(), MockMonitor):
        require_command_plugin(plan.mirrors, 5 * plan.timeouts.stall)
    return digests


def declare(
    parent: pulumi.Resource,
    name: str,
    project: Project,
    plan: Plan,
    hooks: Sequence[tuple[HookSpec, str]],
    served: Served,
) -> list[pulumi.Resource]:
    """Each waits for the one before it, and the first for the proof."""
    both = pulumi.Output.all(served.machine, served.proof)
    rebuild = both.apply(lambda pair: f"{pair[0].id} {pair[0].address}")
    here, made = plan.machine.cloud == "local", list[pulumi.Resource]()
    exports = pulumi.Output.all(served.proof, served.api_key).apply(
        lambda pair: _exports(plan, *pair)
    )
    connects = not here and not all(hook.local for hook, _ in hooks)
    connection: Any = pulumi.Output.all(served.machine, served.ssh_key).apply(
        lambda pair: connection_of(project, *pair) if connects else None
    )
    for number, (hook, digest) in enumerate(hooks, 1):
        options = pulumi.ResourceOptions(
            parent=parent,
            depends_on=made[-1:],
            retain_on_delete=True,
            protect=False,
            # What a command prints may hold the key.
            additional_secret_outputs=[] if hook.push and not here else ["stdout", "stderr"],
        )
        title, triggers = f"{name}-hook-{number}", [rebuild, digest]
        common: dict[str, Any] = {"triggers": triggers, "opts": options}
        once: dict[str, Any] = {**common, "update": _NOTHING, "add_previous_output_in_env": False}
        if hook.local:
            env = pulumi.Output.all(served.machine, served.api_key).apply(
                lambda pair: _local_variables(plan, *pair)
            )
            folder = str(project.root)
            made.append(
                local.Command(title, create=hook.local, dir=folder, environment=env, **once)
            )
        elif hook.remote:
            # sshd takes no variables, and a command line would show the key.
            script = shlex.join(["bash", "-ec", f'eval "$(cat)"\n{hook.remote}'])
            once |= {
                "create": script,
                "stdin": exports,
            }
            made.append(
                local.Command(title, dir=str(Path.home()), **once)
                if here
                else remote.Command(title, connection=connection, **once)
            )
        else:
            made.append(
                _push(title, _source(project, hook), hook.to or ".", here, connection, once)
            )
    return made


def _push(
    title: str, source: Path, to: str, here: bool, connection: Any, once: dict[str, Any]
) -> pulumi.Resource:
    if here:
        words = (["mkdir", "-p", "--", to], ["cp", "-R", "--", str(source), to])
        script = " && ".join(map(shlex.join, words))
        return local.Command(title, create=script, dir=str(Path.home()), **once)
    # The plugin puts a folder inside the path, and a file at it.
    is_folder = source.is_dir()
    return remote.CopyToRemote(
        title,
        connection=connection,
        source=pulumi.FileArchive(str(source)) if is_folder else pulumi.FileAsset(str(source)),
        remote_path=str(PurePosixPath(to, "" if is_folder else source.name)),
        triggers=once["triggers"],
        opts=once["opts"],
    )


def _source(project: Project, hook: HookSpec) -> Path:
    path = (project.root / Path(str(hook.push)).expanduser()).resolve()
    if not path.exists():
        raise BadKey("hooks.push", f"there is no file or folder {path}. Correct the path.")
    return path


def _files(source: Path) -> list[object]:
    """By content, since a colleague's checkout has other times."""
    return [
        (
            e["path"],
            e["kind"] == "file" and file_sha256(Path(file_list.under(str(source), e["path"]))),
        )
        for e in file_list.scan_to_push(str(source))
    ]


def _exports(plan: Plan, proof: dict[str, Any], api_key: str) -> str:
    root = proof["path"].rpartition("/models/")[0]
    paths = {model.alias: host_path(root, model.main) for model in plan.models}
    venvs = environments(root, bool(plan.packages), plan.engine.bindings)
    variables = job_variables(paths, plan.base_url, api_key, venvs)
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    lines += [f'export PATH={shlex.quote(f"{venv}/bin")}:"$PATH"' for venv in reversed(venvs)]
    return "\n".join(lines)


def _local_variables(plan: Plan, machine: Machine, api_key: str) -> dict[str, str]:
    return {
        "LLAMALIFT_STACK": machine.stack,
        "LLAMALIFT_MACHINE": str(machine.id),
        "LLAMALIFT_HOST": machine.address.host if machine.address else "127.0.0.1",
        "LLAMALIFT_MODEL": plan.models[0].alias,
        "LLAMALIFT_API_KEY": api_key,
    }
