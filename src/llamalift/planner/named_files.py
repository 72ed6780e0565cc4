"""Which of the files that a model's entry names are sent, and which are the machine's own."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from llamalift.errors import BadInput, nearest_word
from llamalift.models.named_files import check_file, require_messages
from llamalift.plan.model import ModelPlan
from llamalift.plan.model_options.named_files import NamedFile
from llamalift.plan.plan import Plan
from llamalift.spec.fields import BadKey
from llamalift.spec.file_flags import ON_HOST, FileKind, files_in, rename_files
from llamalift.spec.sections.answers import BUILT_IN_TEMPLATES
from llamalift.spec.stack import Spec
from llamalift.values.clouds import MachineKind

Key = Literal["template", "extra_args"]


def with_named_files(model: ModelPlan, root: Path, machine: MachineKind) -> ModelPlan:
    """Return the model with each file of this computer checked and summed.

    The machine's own files stay as plain paths, as they have always been passed.
    """
    named: list[tuple[Key, str, FileKind]] = [
        ("extra_args", name, kind) for name, kind in files_in(model.extra_args).items()
    ]
    answers = model.answers
    if template := answers.template_file:
        named.insert(0, ("template", template, "template"))
        answers = answers.model_copy(update={"template": template.removeprefix(ON_HOST)})
    files = []
    for key, name, kind in named:
        try:
            if not _is_hosts_own(key, name, machine):
                files.append(_read(key, name, kind, root))
        except BadInput as error:
            raise BadKey(f"models.{key}", str(error)) from None
    words = rename_files(model.extra_args, lambda name, _: name.removeprefix(ON_HOST))
    return model.changed(answers=answers, extra_args=tuple(words), named_files=tuple(files))


def _is_hosts_own(key: Key, name: str, machine: MachineKind) -> bool:
    if name.startswith(ON_HOST):
        if not name.startswith(f"{ON_HOST}/"):
            raise BadInput(f"{name} is not a whole path. Write it as in {ON_HOST}/opt/chat.jinja.")
        return True
    may_be_there = key == "extra_args" and name.startswith("/") and not machine.is_this_computer
    return may_be_there and not os.path.exists(name)


def _read(key: Key, name: str, kind: FileKind, root: Path) -> NamedFile:
    path = root / os.path.expanduser(name)
    if key == "template" and "/" not in name and not os.path.exists(path):
        near = nearest_word(name, BUILT_IN_TEMPLATES)
        hint = f"Did you mean {near}?" if near else "Name a Jinja file, or one such as chatml."
        raise BadInput(f"{name} is neither a built-in template nor a file in {root}. {hint}")
    size, sha256 = check_file(path, kind)
    if key == "template":
        require_messages(path)
    return NamedFile(key=key, name=name, kind=kind, location=str(path), size=size, sha256=sha256)


def require_host_can_have_files(spec: Spec, models: Sequence[ModelPlan], *, launched: bool) -> None:
    """Refuse a file of the machine's own, if that is rented and nothing could put it there.

    `launched` says that the stack has a machine, to which the user may have pushed it.
    """
    if not spec.machine.kind.is_disposable:
        return
    if launched or spec.hooks or spec.keep or spec.machine.image:
        return
    for model in models:
        if model.hosts_own_files:
            path = model.hosts_own_files[0]
            key = "template" if path == model.answers.template else "extra_args"
            raise BadKey(
                f"models.{key}",
                f"{path} is not sent from this computer, and a rented machine starts without it. "
                "Name a file that is here, such as one in the project.",
            )


def host_file_warnings(plan: Plan) -> list[str]:
    """Return a warning for each file that a rented machine is expected to have by itself."""
    if not plan.machine.kind.is_disposable or plan.machine.image:
        return []
    return [
        f"{path} is not sent from this computer, so a new machine may lack it: hooks run only "
        "after the server has started. Name a file in the project, and `up` sends it."
        for model in plan.models
        for path in model.hosts_own_files
    ]
