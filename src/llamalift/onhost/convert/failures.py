"""Why llama.cpp's script or its quantiser failed, and what to do about it."""

import re
import signal
from collections.abc import Sequence

from llamalift.onhost.convert.runner import REFUSAL
from llamalift.onhost.runtime.wire import HostError

_LONGEST_WORDS = 300
_ERROR = re.compile(r"^[\w.]*(Error|Exception)\b|^ERROR:|failed to quantize: |GGML_ASSERT")

NO_ROOM = (
    "The disk is full. It must hold the source, a 16-bit file and the result at once: make room, "
    "and run `up` again."
)
_NO_MEMORY = (
    "It most likely ran out of system memory. Use a machine with more RAM, or end what else runs "
    "there."
)
_OR_A_GGUF = "or serve a GGUF file that was made elsewhere."
_REMEDIES = (
    (r"No space left|Disk quota exceeded|\d+ requested and \d+ written", NO_ROOM),
    (r"MemoryError|bad_alloc|(can't|Cannot|Unable to) allocate", _NO_MEMORY),
    (
        r"pre-tokenizer was not recognized",
        "This build of llama.cpp does not know the model's tokenizer. If training changed the "
        "tokenizer, use the base model's. Otherwise set a newer engine.version.",
    ),
    (
        rf"{REFUSAL}|contains custom code|Tokenizer class \S+ does not exist",
        "Its tokenizer needs the repository's own code, which llamalift never runs. Use an edition "
        f"of the model that transformers loads without trust_remote_code, {_OR_A_GGUF}",
    ),
    (
        r"No module named|requires? the \S+ (library|package)",
        f"This model needs a package that the converter lacks. Use another edition, {_OR_A_GGUF}",
    ),
    (
        r"Quant method is not yet supported",
        "The script cannot read weights that are quantised in this way. Use the 16-bit ones.",
    ),
    (
        r"Can ?not map tensor|Unexpected name|is not supported",
        "This build of llama.cpp does not know all of the model's parts. Merge any adapter into "
        "the weights or name it under lora, or set a newer engine.version.",
    ),
    (
        r"imatrix|importance matrix",
        "Set imatrix to a matrix that llama-imatrix computed for this very model.",
    ),
    (
        r"unknown model architecture|invalid ftype",
        "This llama-quantize is too old for the model. Use install: source, which builds its own.",
    ),
)
_OTHERWISE = f"Check that the source is a whole model, set a newer engine.version, {_OR_A_GGUF}"


class ConversionFailed(HostError):
    """A model could not be made from its source. Neither the route nor the GPU is the cause."""


def explain_failure(
    tool: str, name: str, code: int, output: Sequence[str], *, is_disk_full: bool
) -> ConversionFailed:
    """Return the error for a tool that ended with this exit code, after these lines."""
    if code < 0:
        words = f"it was ended by signal {-code} ({signal.strsignal(-code)})"
    else:
        errors = [line for line in output if _ERROR.search(line)]
        words = (errors or output or [f"exit code {code}"])[-1][:_LONGEST_WORDS].rstrip(".")
    if is_disk_full:
        remedy = NO_ROOM
    elif code == -signal.SIGKILL:
        remedy = _NO_MEMORY
    else:
        known = (remedy for pattern, remedy in _REMEDIES if re.search(pattern, words))
        remedy = next(known, _OTHERWISE)
    return ConversionFailed(f"llama.cpp's {tool} failed on {name}: {words}.", remedy=remedy)
