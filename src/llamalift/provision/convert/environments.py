"""The conda environments in which models are converted and quantised.

Each is a folder under engines/, so that it is cached, and deleted once unused, like an engine.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from llamalift.files import fingerprint
from llamalift.onhost.install.engine import read_notes
from llamalift.plan.part import Part
from llamalift.plan.routes.source import conda_spec
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.conda_packages import CondaRequest, install_conda_request
from llamalift.provision.engine.quantizer import require_conda_quantizer, require_quantizes
from llamalift.provision.local_cache import note_installed, place_engine
from llamalift.values.facts import Facts
from llamalift.values.progress import Report

_FOLLOWED = ("transformers", "numpy", "sentencepiece")
"""These get the versions that the scripts ask for. Their pins of torch and protobuf are pip's
affair, and conda-forge's packages seldom go together with them."""
_BASE = ("python 3.12.*", "pytorch-cpu >=2.6")
_BESIDE = (
    "protobuf",
    # gguf-py and some architectures import these, and the scripts' requirements leave them out.
    "pyyaml",
    "requests",
    "safetensors",
    "tiktoken",
    "tqdm",
    # MKL would double the download, and a conversion multiplies no matrices.
    "libblas * *openblas",
)


@dataclass(frozen=True)
class Environment:
    """One that a host has."""

    folder: str
    tools: dict[str, dict[str, str]]
    """Its name in the lock file, with its packages."""
    name: str
    """What messages call it."""
    outcome: Outcome
    """Its text is only a verb."""


def converter_specs(requirements: Sequence[str]) -> list[str]:
    """Return what to ask conda for, given the lines of the scripts' requirements file."""
    versions: dict[str, str] = {}
    for line in requirements:
        # Where a package has a line for each Python, the first is that for the older ones.
        if match := re.match(r"([\w.-]+) *([<>=~!][^;#]*)", line):
            versions.setdefault(match[1], match[2].replace(" ", ""))
    followed = [f"{name} {versions.get(name, '*')}" for name in _FOLLOWED]
    return [*_BASE, *followed, *_BESIDE]


def install_converter(context: StepContext, specs: list[str], report: Report) -> Environment:
    """Install the Python packages that llama.cpp's scripts need, unless the host has them."""
    name = _lock_name("converter", context.facts)
    folder = _place(context, name, specs, "PyTorch and transformers, to convert models")
    request = CondaRequest(
        specs,
        folder,
        context.locked.tools.get(name, {}),
        ("the converter's packages", "Check the network and mirrors.conda, or serve a GGUF file"),
    )
    outcome = install_conda_request(context, "converter", request, report)
    note_installed(context, folder)
    packages = outcome.observed["conda"]
    versions = [f"{each} {packages[each].split()[0]}" for each in ("pytorch", "transformers")]
    return Environment(folder, {name: packages}, " and ".join(versions), outcome)


def install_quantizer(context: StepContext, part: Part, report: Report) -> Environment:
    """Install conda-forge's CPU build of llama.cpp, or raise if it is too old for the part."""
    name = _lock_name("quantizer", context.facts)
    specs = [conda_spec(None, "cpu")]
    folder = _place(context, name, specs, "conda-forge's llama.cpp, to quantise models")
    locked = context.locked.tools.get(name, {})
    if not locked and context.agent.call(read_notes, folder=folder) is None:
        require_conda_quantizer(context.plan, part, context.facts)
    request = CondaRequest(
        specs,
        folder,
        locked,
        ("llama-quantize", "Check the network and mirrors.conda, or leave quantize out"),
    )
    outcome = install_conda_request(context, "quantizer", request, report)
    note_installed(context, folder)
    packages = outcome.observed["conda"]
    build = int(packages["llama.cpp"].split()[0])
    require_quantizes(part, build)
    return Environment(folder, {name: packages}, f"conda-forge's llama-quantize b{build}", outcome)


def _lock_name(purpose: str, facts: Facts) -> str:
    """Return an environment's name in the lock file. One stack may need it on two systems."""
    return f"{purpose} {'macos' if facts.mac else 'linux'}-{facts.arch}"


def _place(context: StepContext, name: str, specs: list[str], title: str) -> str:
    folder = f"engines/{fingerprint([name, specs], 12)}"
    return place_engine(context, folder, title, context.locked.tools.get(name))
