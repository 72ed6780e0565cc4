"""The step that holds `extra_args` against the engine itself, while the model is on its way."""

import re

from llamalift.onhost.install.engine import try_arguments
from llamalift.onhost.runtime.wire import HostError
from llamalift.plan.model import ModelPlan
from llamalift.plan.model_options.answers import why_engine_lacks
from llamalift.plan.server.build_flags import describe_mistake, server_words
from llamalift.plan.server.flags import Mistake, find_mistakes
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.chosen import chosen_engine
from llamalift.spec.file_flags import without_file_flags
from llamalift.values.catalog.flags import flag_tables, read_usage
from llamalift.values.progress import Report

# Not a complaint about a file, which another step may yet put there.
_BAD_ARGUMENT = re.compile(
    r'(?m)^error: invalid argument: .*|^error while handling argument "[^"]+": '
    r"(?!.*(failed to open|not a directory|No such file)).*"
)


def needs_flags(context: StepContext) -> bool:
    """Return whether any model has arguments or settings that the engine may not know."""
    return not context.plan.engine.bindings and any(
        model.extra_args or model.answers.template or model.answers.budget
        for model in context.plan.models
    )


def check_flags(context: StepContext, report: Report) -> Outcome:
    """Check that the engine takes each model's extra_args. No server is started or stopped."""
    engine = chosen_engine(context)
    if not engine["runs"]:
        return Outcome(changed=True, text="not checked, since the engine does not run")
    require_engine_takes_flags(context)
    has_words = any(model.extra_args for model in context.plan.models)
    what = "extra_args" if has_words else "the models' settings"
    return Outcome(changed=True, text=f"the engine takes {what}")


def require_engine_takes_flags(context: StepContext) -> None:
    """Raise if the engine would exit on an argument. It is asked once in a set-up."""
    if not needs_flags(context) or context.found.has_checked_flags:
        return
    engine = chosen_engine(context)
    if engine["runs"]:
        for model in context.plan.models:
            if reason := why_engine_lacks(model.answers, engine["help"]):
                raise HostError(reason)
        passed = {model.extra_args: model for model in context.plan.models if model.extra_args}
        for model in passed.values():
            _require_taken(context, model, engine["help"])
    context.found.has_checked_flags = True


def _require_taken(context: StepContext, model: ModelPlan, usage: str) -> None:
    """Ask the engine's own parser, since it may take more than its --help lists."""
    table = _flag_table(usage)
    words = server_words(context.plan, model, table)
    # The engine would stop at a file that has yet to be sent, and read no further.
    tried = context.agent.call(try_arguments, words=without_file_flags(words))
    if tried["code"] and (complaint := _BAD_ARGUMENT.search(tried["complaint"])):
        raise _refusal(model, find_mistakes(words, table), complaint[0])
    listed = read_usage(usage)
    if tried["code"] or (listed.get("--help"), listed.get("--port")) != ("switch", "text"):
        return
    mistakes = find_mistakes(words, listed)
    if mistakes and _stops_at_help(context):
        raise _refusal(model, mistakes, "")


def _stops_at_help(context: StepContext) -> bool:
    """Return whether it ignores what follows --help, as a script around llama-server may."""
    return context.agent.call(try_arguments, words=["--no-such-flag"])["code"] == 0


def _refusal(model: ModelPlan, mistakes: list[Mistake], log: str) -> HostError:
    lines = [f"The engine would exit on the extra_args of {model.alias}."]
    lines += [describe_mistake("It", mistake) for mistake in mistakes]
    return HostError("\n".join(lines), log)


def _flag_table(usage: str) -> dict[str, str]:
    """Return the flags in this --help, each with its kind in the known build most like it."""
    listed = read_usage(usage)
    closest = min(flag_tables().values(), key=lambda table: len(table.keys() ^ listed.keys()))
    table = {}
    for name, kind in listed.items():
        known = closest.get(name, kind)
        table[name] = known if kind == "text" and known != "switch" else kind
    return table
