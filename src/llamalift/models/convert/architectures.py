"""Which architectures llama.cpp's script converts, read from its source without PyTorch."""

import ast
import re
from dataclasses import dataclass
from typing import Any

from llamalift.models.convert.script_sources import Files

_CONSTANT = re.compile(r'MODEL_ARCH\.(\w+):\s*"([^"]+)"')
_PROJECTOR = "MMPROJ"


@dataclass(frozen=True)
class _ScriptClass:
    registered: list[str]
    """The names in a config.json for which the script takes it."""
    bases: list[str]
    constant: str | None
    """Its own `model_arch`, such as QWEN3."""


def list_architectures(files: Files) -> dict[str, str]:
    """Return each name that the script knows, such as Qwen3ForCausalLM, with its name in GGUF."""
    sources = [
        data
        for path, data in files.items()
        if path.endswith(".py") and path.startswith(("conversion/", "convert_hf_to_gguf"))
    ]
    nodes = [node for data in sources for node in ast.parse(data).body]
    classes = [(node.name, _read_class(node)) for node in nodes if isinstance(node, ast.ClassDef)]
    by_name = dict(classes)
    gguf_names = dict(_CONSTANT.findall(files["gguf-py/gguf/constants.py"].decode()))

    def constant_of(each: _ScriptClass) -> str | None:
        bases = (by_name[base] for base in each.bases if by_name.get(base, each) is not each)
        return each.constant or next(filter(None, map(constant_of, bases)), None)

    return {
        name: gguf_names[constant]
        for _, each in classes
        if (constant := constant_of(each)) in gguf_names and constant != _PROJECTOR
        for name in each.registered
    }


def name_architectures(config: dict[str, Any]) -> list[str]:
    """Return the names that the script looks up for a config.json, its text model's first."""
    names = []
    for section in (config.get("text_config"), config.get("llm_config"), config):
        listed = section.get("architectures") if isinstance(section, dict) else None
        if listed and isinstance(listed, list):
            names.append(str(listed[0]))
    if not names and isinstance(mamba := config.get("ssm_cfg"), dict):
        return [f"{mamba.get('layer', 'Mamba')}ForCausalLM"]
    return names or [str(config.get("model_type", "unnamed"))]


def _read_class(node: ast.ClassDef) -> _ScriptClass:
    registered = [
        str(argument.value)
        for call in node.decorator_list
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(".register")
        for argument in call.args
        if isinstance(argument, ast.Constant)
    ]
    constants = (
        line.value.attr
        for line in node.body
        if isinstance(line, ast.Assign)
        and isinstance(line.value, ast.Attribute)
        and ast.unparse(line.targets[0]) == "model_arch"
    )
    bases = [ast.unparse(base) for base in node.bases]
    return _ScriptClass(registered, bases, next(constants, None))
