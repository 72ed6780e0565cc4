"""The steps converter, convert, quantize and store."""

from dataclasses import replace

from llamalift.errors import Cancelled, LlamaliftError
from llamalift.plan.part import Part
from llamalift.plan.routes.quantizer import needs_conda_quantizer, quantizer_type
from llamalift.provision.context import Outcome, StepContext, join_outcomes
from llamalift.provision.convert.environments import install_quantizer
from llamalift.provision.convert.making import (
    convert_part,
    needs_script,
    prepare_converter,
    quantize_part,
)
from llamalift.provision.convert.results import (
    accept_result,
    find_on_host,
    save_result,
)
from llamalift.storage.results import (
    BucketResults,
    ResultManifest,
    has_result,
    result_store,
)
from llamalift.values.progress import Report, size


def needs_converter(context: StepContext) -> bool:
    """Return whether the host will make something for which the engine is not enough."""
    return any(_list_tools_to_install(context))


def install_tools(context: StepContext, report: Report) -> Outcome:
    """Install what converts and quantises models, from conda-forge and without root."""
    to_quantize, to_convert = _list_tools_to_install(context)
    environments = [install_quantizer(context, part, report) for part in to_quantize]
    environments += [prepare_converter(context, part, report) for part in to_convert]
    # What two parts share is told of once, as the first of them found it.
    first = {each.folder: each for each in reversed(environments)}.values()
    return join_outcomes(
        replace(each.outcome, text=f"{each.name} {each.outcome.text}") for each in first
    )


def needs_convert(context: StepContext) -> bool:
    """Return whether the host has safetensors that it has yet to convert."""
    return any(needs_script(context, part) for part in _list_unmade(context))


def convert_models(context: StepContext, report: Report) -> Outcome:
    """Convert safetensors with llama.cpp's own script, which runs no code of the model's."""
    parts = [part for part in _list_unmade(context) if needs_script(context, part)]
    return join_outcomes(
        [_describe(context, part, convert_part(context, part, report)) for part in parts]
    )


def needs_quantize(context: StepContext) -> bool:
    """Return whether the host has a model that it has yet to quantise."""
    return any(map(quantizer_type, _list_unmade(context)))


def quantize_models(context: StepContext, report: Report) -> Outcome:
    """Quantise with the engine's own llama-quantize, or else with conda-forge's."""
    parts = list(filter(quantizer_type, _list_unmade(context)))
    if any(needs_script(context, part) for part in parts):
        raise LlamaliftError("The model is not converted.", remedy="Run the step convert first.")
    return join_outcomes(
        [_describe(context, part, quantize_part(context, part, report)) for part in parts]
    )


def needs_store(context: StepContext) -> bool:
    """Return whether the host may have a result that belongs in the cache."""
    plan = context.plan
    store = result_store(plan)
    if store is None or not plan.made_parts:
        return False
    # This computer's results lie in its cache already, and a cluster keeps its own.
    keeps_itself = context.agent.host.is_local or plan.machine.kind.is_on_cluster
    return isinstance(store, BucketResults) or not keeps_itself


def store_results(context: StepContext, report: Report) -> Outcome:
    """Keep the models that were made off the machine: in your cache folder, or in the bucket."""
    store = result_store(context.plan)
    assert store is not None
    saved = 0
    try:
        for part in context.plan.made_parts:
            if not store.find(part):
                manifest = _require_on_host(context, part)
                save_result(context, part, store, manifest, report)
                saved += manifest.size
    except Cancelled:
        raise
    except (LlamaliftError, OSError) as error:
        warning = f"warning: the model was not saved, so the next machine makes it too. {error}"
        return Outcome(changed=True, text=warning)
    if not saved:
        return Outcome(changed=False, text=f"{store.name} has what was made")
    return Outcome(changed=True, text=f"saved what was made in {store.name}, {size(saved)}")


def require_results(context: StepContext) -> None:
    """Raise unless the host has all that the plan's recipes make."""
    for part in context.plan.made_parts:
        _require_on_host(context, part)


def _list_unmade(context: StepContext) -> list[Part]:
    """Return the parts that are made on the host, and whose results it lacks."""
    return [part for part in context.plan.parts_made_on_machine if not find_on_host(context, part)]


def _list_tools_to_install(context: StepContext) -> tuple[list[Part], list[Part]]:
    """Return the parts that need conda-forge's quantiser, and those that need the converter."""
    plan = context.plan
    parts = [part for part in _list_unmade(context) if not has_result(plan, part)]
    return (
        [part for part in parts if needs_conda_quantizer(plan, part, context.route.name)],
        [part for part in parts if needs_script(context, part)],
    )


def _describe(context: StepContext, part: Part, done: str) -> Outcome:
    """Return the outcome of a tool's run, after which the part's result may be whole."""
    text = f"{part.locked.source} {done}"
    if manifest := find_on_host(context, part):
        text += f", {size(manifest.size)}{accept_result(context, part, manifest)}"
    return Outcome(changed=True, text=text)


def _require_on_host(context: StepContext, part: Part) -> ResultManifest:
    manifest = find_on_host(context, part)
    if manifest is None:
        raise LlamaliftError(
            f"The host has no {part.locked.file_name}.",
            remedy="Run the steps models, convert and quantize first.",
        )
    return manifest
