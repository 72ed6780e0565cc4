"""Converting safetensors with llama.cpp's script, and quantising with its tool."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from llamalift.files import read_json, write_whole
from llamalift.onhost.convert import runner
from llamalift.onhost.convert.results import WORK_FOLDER, Tools, find_result, move_whole, publish
from llamalift.onhost.convert.stage import OUTPUT, Stage, open_stage
from llamalift.onhost.install.engine import build_environment, read_chosen
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.system import limits
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shared_files import lock_path
from llamalift.onhost.system.shell import capture

_CONVERTED = "converted.gguf"
_CONVERTED_WITH = "converted.json"
_OVERFLOW = "overflow encountered in cast"
_LONGEST_HEADER = 100 << 20
_SYSTEM_PATH = "/usr/bin:/bin"


class Order(TypedDict):
    """What is to be made. Its paths are absolute, or start from the stack's folder."""

    result: str
    name: str
    """That of the model's folder, which the script writes into the file."""
    sources: Mapping[str, str]
    """Each file's name within that folder, and its path."""
    extra: str | None
    """The importance matrix, or for an adapter the config.json of its base."""
    is_adapter: bool
    lacks_head: bool
    """The script would look for prediction layers that the files do not hold."""
    float_type: str | None
    """What the script is to write, if the stack says."""
    quantize: str | None
    """The type for llama-quantize, if that is to run."""


@call
def is_converted(root: Path, path: str) -> bool:
    """Return whether the script has done its part of the result at `path`."""
    return (_work_folder(root, path) / _CONVERTED).exists()


@operation
def convert(operation: Operation, order: Order, python: str, scripts: str, tools: Tools) -> None:
    """Run the script in the archive `scripts`. That gives the result, or the file to quantise."""
    root = operation.root
    work = _work_folder(root, order["result"])
    with lock_path(root, work, operation.say):
        if find_result(root, order["result"]) or is_converted(root, order["result"]):
            return
        with open_stage(operation, work, order["name"]) as stage:
            unpacked = stage.folder / "scripts"
            unpacked.mkdir()
            unpack = ["tar", "-xzf", str(root / scripts), "--no-same-owner", "-C", str(unpacked)]
            operation.run(unpack)
            arguments = _stage_checkpoint(root, stage, order)
            float_type = order["float_type"] or _choose_float_type(root, order)
            said = _run_script(stage, root / python, arguments, float_type)
            if _OVERFLOW in said and float_type == "f16" and not order["float_type"]:
                _run_script(stage, root / python, arguments, "bf16")
            if order["quantize"]:
                write_whole(work / _CONVERTED_WITH, json.dumps(tools))
                move_whole(stage.folder / OUTPUT, work / _CONVERTED)
            else:
                operation.say(f"hashing {order['name']}")
                publish(root, stage.folder / OUTPUT, order["result"], tools)


@operation
def quantize(operation: Operation, order: Order, program: Sequence[str], tools: Tools) -> None:
    """Make the result from the script's file, or else from the source's own GGUF files."""
    root = operation.root
    work = _work_folder(root, order["result"])
    assert order["quantize"]
    with lock_path(root, work, operation.say):
        if find_result(root, order["result"]):
            return
        inputs = order["sources"]
        if is_converted(root, order["result"]):
            inputs = {_CONVERTED: str(work / _CONVERTED)}
        with open_stage(operation, work, order["name"]) as stage:
            for name, path in inputs.items():
                stage.link(f"in/{name}", path)
            options = ["--allow-requantize"]
            if order["extra"]:
                stage.link("imatrix", order["extra"])
                options += ["--imatrix", "imatrix"]
            # It finds the other files of a split model by the name of the first.
            files = [f"in/{min(inputs)}", OUTPUT]
            argv = [str(root / program[0]), *program[1:], *options, *files, order["quantize"]]
            if threads := limits.thread_limit():
                argv.append(str(threads))
            stage.run("llama-quantize", "quantising", argv, _quantizer_variables(root, argv[0]))
            operation.say(f"hashing {order['name']}")
            all_tools = {**read_json(work / _CONVERTED_WITH), **tools}
            publish(root, stage.folder / OUTPUT, order["result"], all_tools)


@call
def find_own_quantizer(root: Path, wanted: str) -> list[str] | None:
    """Return the command of the chosen engine's quantiser, if it has one that knows this type."""
    engine = read_chosen(root)
    if not engine or engine["kind"] != "program":
        return None
    server = Path(engine["path"])
    commands = [[str(each.with_name("llama-quantize"))] for each in (server, server.resolve())]
    if engine.get("subcommand"):
        commands.insert(0, [str(server), "quantize"])
    elif engine.get("in_container"):
        # llama.cpp's image has the program that holds all its tools.
        commands.append([str(server.with_name("llama")), "quantize"])
    for command in commands:
        _, usage = capture([*command, "--help"], env=_quantizer_variables(root, command[0]))
        if re.search(rf"\bor +{re.escape(wanted)} *:", usage):
            return command
    return None


def _work_folder(root: Path, result: str) -> Path:
    return (root / result).with_name(WORK_FOLDER)


def _stage_checkpoint(root: Path, stage: Stage, order: Order) -> list[str]:
    """Lay the model's folder out, and return the script's name with its arguments."""
    folder = f"in/{order['name']}"
    for name, path in order["sources"].items():
        stage.link(f"{folder}/{name}", path)
    if order["is_adapter"]:
        assert order["extra"], "an adapter's recipe names its base"
        config = json.loads((root / order["extra"]).read_text("utf-8-sig"))
        # The script would refuse a QLoRA's base, although it reads none of its weights.
        for section in (config, config.get("text_config") or {}):
            section.pop("quantization_config", None)
        write_whole(stage.folder / "base/config.json", json.dumps(config))
        return ["scripts/convert_lora_to_gguf.py", folder, "--base", "base"]
    script = "scripts/convert_hf_to_gguf.py"
    has_dense = any(re.match(r"\d+_Dense/", name) for name in order["sources"])
    wanted = {"--sentence-transformers-dense-modules": has_dense, "--no-mtp": order["lacks_head"]}
    # Older scripts lack these flags.
    code = (stage.folder / script).read_text("utf-8")
    return [script, folder, *(flag for flag, is_on in wanted.items() if is_on and flag in code)]


def _choose_float_type(root: Path, order: Order) -> str:
    """Return the type that the script is to write. Its own `auto` differs among builds.

    What is served is F16, on which every card is quick. What is quantised keeps its BF16.
    An adapter is small, and so are its values, which F16 would round.
    """
    weights = (path for name, path in order["sources"].items() if name.endswith(".safetensors"))
    if order["is_adapter"]:
        return "f32"
    if order["quantize"] and any(_holds_bf16(root / path) for path in weights):
        return "bf16"
    return "f16"


def _holds_bf16(path: Path) -> bool:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        return b'"BF16"' in file.read(min(length, _LONGEST_HEADER))


def _run_script(stage: Stage, python: Path, arguments: Sequence[str], float_type: str) -> str:
    """Run the script offline, with an empty cache of the Hub's and none of the user's tokens."""
    variables = {
        "PATH": f"{python.parent}:{_SYSTEM_PATH}",
        "HF_HOME": str(stage.folder / "out/hub"),
        "HF_HUB_OFFLINE": "1",
        "TRANSFORMERS_OFFLINE": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
    }
    output = ["--outfile", OUTPUT, "--outtype", float_type]
    # Neither the runner's folder nor the user's packages are importable.
    argv = [str(python), "-P", "-s", runner.__file__, *arguments, *output]
    return stage.run(Path(arguments[0]).name, "converting", argv, variables)


def _quantizer_variables(root: Path, program: str) -> dict[str, str]:
    """Return the engine's variables, which its own quantiser may need to find its libraries."""
    engine = read_chosen(root)
    if engine and engine["kind"] == "program":
        # Another build must not load the libraries of the container's own.
        if Path(program).parent != Path(engine["path"]).parent:
            engine.pop("in_container", None)
        return build_environment(engine)
    return {"PATH": _SYSTEM_PATH, "LC_ALL": "C"}
