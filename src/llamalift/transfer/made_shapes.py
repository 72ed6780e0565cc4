"""Reading the shapes of the files that recipes made, of which a plan has only estimates."""

import base64

from llamalift.errors import LlamaliftError
from llamalift.models.gguf.shapes import cached_shape
from llamalift.onhost.convert.results import find_result, read_range
from llamalift.plan.model import ModelPlan
from llamalift.plan.part import Part
from llamalift.remote.agent import Agent
from llamalift.values.lock import LockedModel, ModelFile


def with_real_shapes(agent: Agent, model: ModelPlan) -> ModelPlan:
    """Return the model with the shapes that the headers on the host give.

    Its digests differ from the plan's, so it is only for judging the server.
    """
    locked = _as_made(agent, model.main)
    if draft := model.draft:
        locked = locked.model_copy(update={"draft": _as_made(agent, draft)})
    lora = tuple(_as_made(agent, adapter) for adapter in model.adapters)
    return model.changed(locked=locked.model_copy(update={"lora": lora}))


def _as_made(agent: Agent, part: Part) -> LockedModel:
    if not part.locked.recipe:
        return part.locked
    path = part.path_on_host
    notes = agent.call(find_result, path)
    if notes is None:
        raise LlamaliftError(
            f"The host's {part.locked.file_name} is gone, or has changed since it was made.",
            remedy="Run `llamalift up`.",
        )

    def read(offset: int, length: int) -> bytes:
        return base64.b64decode(agent.call(read_range, path, offset, length))

    file = ModelFile(path=part.locked.file_name, size=notes["size"], sha256=notes["sha256"])
    return part.locked.model_copy(update={"shape": cached_shape("made", [file], [read])})
