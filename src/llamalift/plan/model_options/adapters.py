"""Whether an adapter names another model as its base, though its tensors fit this one."""

import re
from pathlib import PurePosixPath

from llamalift.values.lock import LockedModel

# Words on how a model is stored or who published it, and not on its weights.
_PACKAGING = re.compile(
    r"(?<![a-z0-9])(meta|hf|gguf|unsloth|bnb|\d+bit|awq|gptq|int\d|b?fp?\d+|(ud-)?i?q\d(_\w+)?)"
    r"(?![a-z0-9])"
)
_WORD = re.compile(r"[a-z]+|\d+(?:\.\d+)*(?:[bm](?![a-z]))?")
_SIZE = re.compile(r"[\d.]+[bm]")
_INSTRUCT = "instruct"
_SYNONYMS = {"it": _INSTRUCT, "chat": _INSTRUCT}


def other_base_warnings(model: LockedModel) -> list[str]:
    """Return a warning for each adapter whose base clearly is not the model.

    Only names that state a size are compared, since ./my-model says nothing of what it is.
    """
    own = _words("/".join(model.source.split("/")[-2:])) | _words(model.file_name)
    warnings = []
    for adapter in model.lora:
        trained_on = adapter.shape.trained_on
        named = _words(PurePosixPath(trained_on).name)
        if not (any(map(_SIZE.fullmatch, own)) and any(map(_SIZE.fullmatch, named))):
            continue
        if named - own or _INSTRUCT in own - named:
            warnings.append(
                f"The adapter {adapter.source} was trained on {trained_on}, and is put on "
                f"{model.source}. Its tensors fit, but on other weights its answers may be poor."
            )
    return warnings


def _words(name: str) -> set[str]:
    words = _WORD.findall(_PACKAGING.sub("", name.lower()))
    return {_SYNONYMS.get(word, word) for word in words}
