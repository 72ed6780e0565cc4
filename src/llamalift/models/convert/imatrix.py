"""A model's importance matrix: found, locked, and checked against the model."""

import os
import re
from functools import partial
from pathlib import Path

from llamalift.models.gguf.header import Read, read_header
from llamalift.models.sources import hub
from llamalift.models.sources.checksums import read_file, sha256_of
from llamalift.plan.part import Part
from llamalift.spec.fields import BadKey
from llamalift.spec.quantize import FLOAT_TYPES, NEED_IMATRIX
from llamalift.spec.source import HubSource, parse_source
from llamalift.values.lock import LockedFile, ModelFile
from llamalift.values.progress import Report
from llamalift.values.shape import Shape

_KEY = "models.imatrix"
_MAKE_ONE = "Make one for this model with llama-imatrix."
# The older format: a count, the length of a name, and the name of a tensor.
_OLDER_FORMAT = re.compile(rb"(?s).{4}.\x00{3}[\w.]+\.weight")
_LAYER = re.compile(r"blk\.(\d+)\.")
_FLOAT_BYTES = 4


def with_imatrix(part: Part, text: str | None, base: Path, report: Report) -> Part:
    """Return a part whose recipe has the importance matrix that `text` names, or none."""
    recipe = part.locked.recipe
    quantize = part.locked.quantize
    if text and quantize in (None, *FLOAT_TYPES):
        raise BadKey(_KEY, "it guides quantising. Set quantize, such as Q4_K_M, or remove it.")
    if quantize in NEED_IMATRIX and not text:
        raise BadKey(
            "models.quantize",
            f"{quantize} needs an importance matrix. Name one under imatrix, or use Q2_K or more.",
        )
    if not recipe:
        return part
    imatrix = location = None
    if text:
        source = parse_source(text)
        known = recipe.imatrix if recipe.imatrix and recipe.imatrix.source == text else None
        # OWNER/REPO/FILE is a path if that file is here, unless the lock says which it is.
        is_here = not known.commit if known else (base / text).exists()
        if isinstance(source, HubSource) and not is_here:
            imatrix = known or _find_on_hub(text, source, part.locked.shape)
            location = hub.file_url(source.repo, str(imatrix.commit), imatrix.file.path)
        else:
            path = base / os.path.expanduser(text)
            imatrix = _find_here(text, path, part.locked.shape, report)
            location = str(path)
    recipe = recipe.model_copy(update={"imatrix": imatrix})
    locked = part.locked.model_copy(update={"recipe": recipe})
    return part.model_copy(update={"locked": locked, "extra_location": location})


def _find_here(text: str, path: Path, shape: Shape, report: Report) -> LockedFile:
    if not path.is_file():
        raise BadKey(_KEY, f"there is no file at {path}. Correct the path.")
    size = path.stat().st_size
    _require_suits(text, size, partial(read_file, path), shape)
    file = ModelFile(path=path.name, size=size, sha256=sha256_of(path, report))
    return LockedFile(source=text, file=file)


def _find_on_hub(text: str, source: HubSource, shape: Shape) -> LockedFile:
    repository = hub.Repository.find(source.repo, source.revision)
    files = repository.files()
    if (path := str(source.path)) not in files:
        raise BadKey(_KEY, f"{source.repo} has no file {path}. Correct the name.")
    _require_suits(text, files[path].size, partial(repository.read, path), shape)
    (file,) = repository.lock_files(files, [path])
    return LockedFile(
        source=text, commit=repository.commit, needs_token=repository.needs_token, file=file
    )


def _require_suits(name: str, size: int, read: Read, shape: Shape) -> None:
    """Refuse a file that is no importance matrix, or that shows itself to be another model's."""
    start = read(0, 256) if size else b""
    if _OLDER_FORMAT.match(start):
        return
    tensors = read_header(name, size, read).tensors if start.startswith(b"GGUF") else {}
    sums = {tensor: length for tensor, length in tensors.items() if tensor.endswith(".in_sum2")}
    if not sums:
        raise BadKey(_KEY, f"{name} is not an importance matrix. {_MAKE_ONE}")
    layers = 1 + max((int(found[1]) for found in map(_LAYER.match, sums) if found), default=0)
    # Prediction layers do not run while a matrix is made, so it may lack them.
    has_layers = layers == shape.layers or (shape.idle_bytes and layers < shape.layers)
    if not has_layers or shape.width * _FLOAT_BYTES not in sums.values():
        raise BadKey(
            _KEY,
            f"{name} was made for another model than this one of {shape.layers} layers and width "
            f"{shape.width}. {_MAKE_ONE}",
        )
