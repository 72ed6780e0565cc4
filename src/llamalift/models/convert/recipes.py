"""Planning what llama.cpp's tools make of a source. Nothing is converted here."""

import re
from pathlib import PurePosixPath

from llamalift.errors import BadInput
from llamalift.models.convert.architectures import name_architectures
from llamalift.models.convert.script_choice import ScriptChoice
from llamalift.models.estimate.results import Estimate, estimate_conversion, estimate_quantising
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.models.sources.file_names import without_part
from llamalift.models.sources.headers import read_headers
from llamalift.plan.part import Part
from llamalift.spec.fields import BadKey
from llamalift.spec.quantize import FLOAT_TYPES
from llamalift.values.lock import LockedScripts, Recipe
from llamalift.values.progress import Progress, Report
from llamalift.values.shape import Shape

_LONGEST_STEM = 100
# The script has a vocabulary of its own for these.
_BRING_THEIR_VOCABULARY = re.compile("Mamba|OpenELM")
_READ_WITHOUT_CODE = re.compile(r"^tokenizer\.(jsonl?|model)$|^[^/]*vocab")
_NOT_SERVED = {
    "t5": "an encoder with a decoder",
    "wavtokenizer-dec": "a decoder of sound",
    **dict.fromkeys(("dream", "llada", "llada-moe", "rnd1"), "a diffusion model"),
}
# The Hub's library keeps a download in a folder that is named after the commit.
_HUB_SNAPSHOT = re.compile(r"/models--[^/]+--([^/]+)/snapshots/[0-9a-f]{40}$")
_FLOAT_SUFFIX = re.compile(r"(?i)([-_.](b?f|fp)(16|32))?(\.gguf)?$")


def plan_conversion(
    checkpoint: Checkpoint, quantize: str | None, choice: ScriptChoice, report: Report
) -> tuple[Recipe, Shape]:
    """Return the recipe for a model's safetensors, and the shape that its result will have."""
    _require_tokenizer(checkpoint)
    scripts, architecture = choice.choose(checkpoint, report)
    if kind := _NOT_SERVED.get(architecture):
        raise BadInput(
            f"{checkpoint.name} is {kind}, which llama.cpp converts and its server cannot run.",
            remedy="Choose another model.",
        )
    report(Progress(f"sizing {checkpoint.name}"))
    estimate = estimate_conversion(checkpoint, architecture, checkpoint.weights, quantize)
    return _recipe(checkpoint.name, scripts, quantize, estimate), estimate.shape


def plan_quantising(part: Part, quantize: str) -> Part:
    """Return a GGUF part with the recipe that quantises it."""
    locked = part.locked
    if part.origin == "cluster":
        raise BadKey(
            "models.quantize",
            f"{locked.source} is used where it lies. Run llama-quantize on the cluster, and name "
            "the result.",
        )
    if packed := [name for name in locked.shape.tensor_types.split() if "Q" in name]:
        raise BadKey(
            "models.quantize",
            f"{locked.files[0].path} is quantised already ({', '.join(packed)}), and a second pass "
            f"would spoil it. Name the model's safetensors or its {' or '.join(FLOAT_TYPES[1:])} "
            "file, or remove the key.",
        )
    estimate = estimate_quantising(locked.source, read_headers(part), quantize)
    name = _FLOAT_SUFFIX.sub("", without_part(locked.files[0].path), count=1)
    made = {
        "converted": True,
        "shape": estimate.shape,
        "recipe": _recipe(name, None, quantize, estimate),
    }
    return part.model_copy(update={"locked": locked.model_copy(update=made)})


def name_result(source_name: str, quantize: str | None = None) -> str:
    """Return the name of the file that is made from a folder, a repository or a file."""
    snapshot = _HUB_SNAPSHOT.search(source_name)
    name = snapshot[1] if snapshot else PurePosixPath(source_name).name
    stem = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip(".-")
    stem = stem[:_LONGEST_STEM] or "model"
    return f"{stem}-{quantize}.gguf" if quantize else f"{stem}.gguf"


def _recipe(
    source_name: str, scripts: LockedScripts | None, quantize: str | None, estimate: Estimate
) -> Recipe:
    return Recipe(
        result=name_result(source_name, quantize),
        scripts=scripts,
        quantize=quantize,
        scratch_bytes=estimate.scratch_bytes,
        ram_bytes=estimate.ram_bytes,
    )


def _require_tokenizer(checkpoint: Checkpoint) -> None:
    """Refuse a model that was saved without its tokenizer, or whose tokenizer is its own code."""
    names = name_architectures(checkpoint.config)
    if not (checkpoint.has_tokenizer or _BRING_THEIR_VOCABULARY.match(names[0])):
        raise BadInput(
            f"{checkpoint.name} holds no tokenizer.",
            remedy="Save it there with tokenizer.save_pretrained(), or copy the base model's.",
        )
    settings = checkpoint.read_json("tokenizer_config.json")
    names_code = isinstance(settings, dict) and settings.get("auto_map")
    if names_code and not any(map(_READ_WITHOUT_CODE.search, checkpoint.sizes)):
        raise BadInput(
            f"The tokenizer of {checkpoint.name} is code of its own, which llamalift never runs.",
            remedy="Use an edition that has a tokenizer.json, or a GGUF file of the model.",
        )
