"""Several models behind llama-server's router, which reads their flags from an INI file."""

import re
from collections.abc import Iterator, Sequence

from llamalift.errors import LlamaliftError
from llamalift.plan.model import ModelPlan
from llamalift.plan.plan import Plan
from llamalift.plan.server.arguments import (
    Bind,
    host_path,
    known_flags,
    model_arguments,
    shared_arguments,
)
from llamalift.spec.fields import BadKey
from llamalift.spec.file_flags import ON_HOST, rename_files

_FLAG = re.compile(r"--?[a-zA-Z][\w.-]*")
# Either one starts a comment in the file, which has no quotes and no escapes.
_COMMENT = re.compile("[;#]")
_LISTS = ("spec-type", "override-kv")
_APART = "or give the model a stack of its own"


def is_routed(plan: Plan) -> bool:
    """Return whether the plan's models are served behind llama-server's router."""
    return len(plan.models) > 1 and not plan.engine.bindings


def router_arguments(plan: Plan, preset: str, usage: str, bind: Bind) -> list[str]:
    """Return the router's arguments. `preset` is the path of its file of models."""
    if "--models-preset" not in known_flags(usage):
        raise LlamaliftError(
            "The engine cannot serve several models: its --help lacks --models-preset. Use a "
            "build from 2026, or list one model."
        )
    most = str(plan.models[0].at_once or len(plan.models))
    # Online, a client could have the router download and run a model that nothing has sized.
    words = ["--models-preset", preset, "--models-max", most, "--offline"]
    return [*words, *shared_arguments(plan, usage, bind)]


def preset(plan: Plan, root: str, devices: Sequence[str], usage: str) -> str:
    """Return the router's file of models: a section of flags for each."""
    if _COMMENT.search(root):
        raise LlamaliftError(f"llama.cpp's router cannot read a path with ; or #, as {root} has.")
    lines = []
    for index, model in enumerate(plan.models):
        words = model_arguments(plan, model, root, devices, usage)
        lines += [f"[{model.alias}]", *(f"{key} = {value}" for key, value in _entries(words))]
        if ":" in model.alias:
            # The router writes what follows a colon in capitals.
            lines.append(f"alias = {model.alias}")
        if index < (model.at_once or len(plan.models)):
            lines.append("load-on-startup = true")
    return "\n".join(lines) + "\n"


def require_routable(model: ModelPlan) -> None:
    """Refuse what the router's file cannot say, which llama.cpp would cut short without a word."""
    if re.search(r"[];#]|^\*$", model.alias):
        raise BadKey(
            "models.alias", f"among several models, {model.alias} cannot hold ] ; # or be *."
        )
    for part in model.parts:
        if _COMMENT.search(host_path("", part)):
            reason = f"the router cannot read a file's name with ; or #. Rename it, {_APART}."
            raise BadKey("models.source", f"{part.locked.source}: {reason}")
    seen = set()
    # A file of the project is sent under a name that the router can read.
    words = rename_files(
        model.extra_args, lambda name, _: name if name.startswith(("/", ON_HOST)) else "sent"
    )
    template = model.answers.template or ""
    if template.startswith(ON_HOST) and _COMMENT.search(template):
        reason = f"the router cannot read a path with ; or #. Rename the file, {_APART}."
        raise BadKey("models.template", reason)
    for key, value in _settings(words):
        if _COMMENT.search(value):
            problem = f"the router would cut {key} short at ; or #. Put the text in a file"
        elif (key in seen and key not in _LISTS) or not key:
            problem = f"a router's flag takes one value, and {key or value} adds one. Remove it"
        else:
            seen.add(key)
            continue
        raise BadKey("models.extra_args", f"{problem}, {_APART}.")


def _entries(words: Sequence[str]) -> list[tuple[str, str]]:
    """Return a model's lines. Of two with one key the last counts, so lists are joined."""
    entries: list[tuple[str, str]] = []
    for key, value in _settings(words):
        earlier = [each for each in entries if each[0] == key and key in _LISTS]
        entries = [each for each in entries if each not in earlier]
        entries.append((key, ",".join([*(listed for _, listed in earlier), value])))
    return entries


def _settings(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each flag as a key and a value. A value that follows no flag has an empty key."""
    key = ""
    for word in words:
        if _FLAG.fullmatch(word):
            if key:
                yield key, "true"
            key = word.lstrip("-").replace("_", "-")
        else:
            yield key, word
            key = ""
    if key:
        yield key, "true"
