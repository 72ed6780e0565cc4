"""The sampling that a converted model's generation_config.json asks for."""

from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import ValidationError

from llamalift.errors import BadInput
from llamalift.models.finder import open_repository
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.plan.model import ModelPlan
from llamalift.spec.sections.answers import SamplingSpec, sampled_by
from llamalift.spec.source import HubSource, PathSource, parse_source
from llamalift.values.lock import LockedModel, Sampling

FILE = "generation_config.json"
# By transformers' names, and then those that model cards add for vLLM.
_KEYS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "typical_p": "typical_p",
    "repetition_penalty": "repeat_penalty",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}


def with_own_sampling(
    model: ModelPlan, base: Path, locks: Sequence[LockedModel], replaced: Sequence[LockedModel]
) -> ModelPlan:
    """Return the model with its source's defaults in its lock, if it is to have any.

    A folder is read each time, and a repository once for each commit. `replaced` are the entries
    of a lock that is being renewed.
    """
    locked = model.locked
    if not locked.is_safetensors or model.embedding:
        return model
    if not locked.recipe and locked.source in sources_without_defaults([*locks, *replaced]):
        return model
    source = parse_source(locked.source)
    overridden = {*model.answers.sampling, *sampled_by(model.extra_args)}
    sampling = None
    if isinstance(source, PathSource):
        folder = base / Path(source.path).expanduser()
        sampling = read_sampling(Checkpoint.in_folder(folder), overridden)
    elif isinstance(source, HubSource):
        alike = (
            each.sampling
            for each in locks
            if (each.source, each.commit) == (locked.source, locked.commit)
        )
        sampling = next((each for each in alike if each is not None), None)
        if sampling is None:
            repository = open_repository(source, locked)
            sampling = read_sampling(Checkpoint.on_hub(repository, repository.files()), overridden)
    return model.changed(locked=with_sampling(locked, sampling))


def sources_without_defaults(locks: Sequence[LockedModel]) -> frozenset[str]:
    """Return the converted sources that a lock holds without defaults, and that must get none.

    Only the small converter made such models. Their stacks' answers must not change unasked.
    """
    small = {each.source for each in locks if each.converted and not each.recipe}
    return frozenset(small - {each.source for each in locks if each.sampling is not None})


def with_sampling(locked: LockedModel, sampling: Sampling | None) -> LockedModel:
    """Return a lock's entry with these defaults."""
    return locked.model_copy(update={"sampling": sampling})


def read_sampling(checkpoint: Checkpoint, overridden: Collection[str]) -> Sampling:
    """Return the file's values by the keys of `sampling`. One that is overridden may be wrong."""
    config = checkpoint.read_json(FILE) or {}
    if not isinstance(config, dict):
        raise BadInput(f"{FILE} in {checkpoint.name} holds no keys.", remedy="Correct the file.")
    if config.get("do_sample") is False:
        config = {**config, "temperature": 0}
    sampling: Sampling = {}
    for name, key in _KEYS.items():
        try:
            sampling |= SamplingSpec.model_validate({key: config.get(name)}).chosen()
        except ValidationError:
            if key not in overridden:
                raise BadInput(
                    f"{FILE} in {checkpoint.name} has {name} {config[name]!r:.40}, which is no "
                    "number in its range.",
                    remedy=f"Correct the file, or set sampling.{key}.",
                ) from None
    return sampling
