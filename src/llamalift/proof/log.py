"""What a llama.cpp log says of each model that it loaded.

Lines may start with anything (a time, a journal's prefix), and function names differ by build,
so nothing here is anchored to the start of a line.
"""

import re
from dataclasses import dataclass, field

from llamalift.proof.ending import RunEnding, shows_work
from llamalift.proof.lines import LineFilter, says

_NUMBER = r"(\d{1,9}(?:[.,]\d{1,6})?)"
_BUFFER = re.compile(rf"buffer size\s*=\s*{_NUMBER}\s*Mi?B")
# Any other kind (rotation, h_nextn) is working memory, and says nothing of where the model is.
_KINDS = ("model", "KV", "RS", "state", "compute", "output", "input", "LoRA")
_OFFLOADED = re.compile(r"offloaded (\d{1,5})/(\d{1,5}) layers")
_REPEATING = re.compile(r"offloading (\d{1,5}) repeating")
# A name that is cut short is no name, since two files may begin alike.
_FILE = re.compile(
    r"loaded meta(?: data with .{0,60}? from (.+?) \(version)?|llama\.cpp: loading model from (.+)"
)
_ADAPTER = re.compile(r"loading lora adapter from '(.+)' \.\.\.")
_FIGURE = re.compile(
    r"\b(n_vocab|n_embd|n_layer|n_ctx_train|n_ctx_(?:per_)?seq|n_ctx_slot|new slot, n_ctx|"
    r"splits)\s*=\s*(\d{1,9})"
)
_ARCHITECTURE = re.compile(r"(?:\barch|general\.architecture\s+str)\s*=\s*([\w.-]+)")
_TYPE = re.compile(r"- type\s+(\w+):\s+\d+ tensors")
_KV_TYPE = re.compile(r"\b[KV] \((\w+)\):")
_FLASH = re.compile(r"(?:flash_attn =|Flash Attention\b.*?) (enabled|disabled|[01])$")
_UNUSED = re.compile(r"model has unused tensor (\S+) \(size = (\d{1,15}) bytes\)")
_DEVICE = re.compile(r"using device (\S+) \((.*)|\b(Vulkan\d+) ?: (.*)|ggml_vulkan: (\d+) = (.*)")
PROJECTOR_ON_CPU = re.compile(r"CLIP using CPU|mtmd\w*: using CPU backend")
"""As builds up to b11312 say it, and as later ones do."""
_SOFTWARE = re.compile(r"(?i)llvmpipe|lavapipe|swiftshader")
_LISTED_DEVICE = re.compile(r"- (\w+) ?: (.*) \(\d+ MiB, \d+ MiB free\)")
_SPAWNED = re.compile(r"spawning server instance with name=(.+) on port (\d+)")
_ABOUT_CHILD = re.compile(
    r"instance name=(.+) exited with|stopping model instance name=(.+)|"
    r"force-killing .*name=(.+) after|name=(.+) is still loading, force-killing"
)
_START = re.compile(
    r"\bbuild\s*[:=]?\s*\d+ \(|build_info: |llama_server: initializing \.|load_backend: |"
    r"ggml_(cuda_init|init_cublas): |ggml_vulkan: Found|no usable GPU found|not compiled with GPU|"
    r"verbosity = \d+ \(adjust|"
    # A start that fails this early prints nothing else.
    r"error: (invalid|unknown) argument: |error while (handling|loading shared)|"
    r"GLIBC(XX)?_[\d.]+'? not found"
)
# What builds of 2023 said in place of buffer sizes, and a few hints of later ones.
_MARKS = {
    "memory": r"mem required|system memory used|ggml ctx size",
    "vram": r"VRAM used\s*[:=]\s*[1-9]|offloading [1-9]\d* layers to GPU",
    "no vram": r"VRAM used\s*[:=]\s*0",
    "cache": r"(?i:kv self size)|memory_size\s*=",
    "keys on gpu": r"offloading k cache to GPU|VRAM kv self\s*=\s*[1-9]",
    "cache on cpu": r"cannot offload [kv] cache",
    "metal": r"ggml_metal_add_buffer: allocated 'data|metal_buffer_from_ptr: allocated buffer",
    "no blas": r"\bBLAS = 0",
    "overridden": r"tensor blk\.\S+ .{0,40}overridden to (CPU|\w+_Host)",
    "second table": r"\.embedding_length_per_layer|enabling prefetch for 'per_layer_token_embd",
}
_MARK = re.compile("|".join(f"(?P<m{n}>{pattern})" for n, pattern in enumerate(_MARKS.values())))
# What llama.cpp says at its default verbosity, at which it names no buffer.
_HINTS = {
    "tensors on cpu": "tensor overrides to CPU are used",
    "layers on cpu": r"layer \d+ is assigned to device CPU but|filling dense(-only)? layers back",
    "no device": r"projected to use \d+ MiB of host memory",
}
_HINT = re.compile("|".join(f"(?P<h{n}>{pattern})" for n, pattern in enumerate(_HINTS.values())))
# Nearly all of a long log is requests. This spares those lines the patterns above.
_OF_INTEREST = re.compile(
    r"(?i)buffer|offload|load|n_(vocab|embd|layer|ctx)|splits|arch|- type|unused|device|MiB|ggml|"
    r"CLIP|mtmd|uma|verbosity|build|init|GPU|mem|VRAM|kv self|BLAS|overrid|flash|filling|"
    r"argument|error while|GLIBC"
)


@dataclass
class Load:
    """One model's load. Sizes are MiB on each device."""

    file: str | None = None
    weights: dict[str, float] = field(default_factory=dict)
    cache: dict[str, float] = field(default_factory=dict)
    """The KV cache and any recurrent state."""
    head_cache: dict[str, float] = field(default_factory=dict)
    """The part of `cache` in a second context, where the model's own head runs."""
    offloaded: tuple[int, int] | None = None
    """What the layer setting came to. It says nothing of where the tensors went."""
    has_context: bool = False
    """The log reaches the buffers that follow the cache, so a missing cache does not exist."""
    figures: dict[str, int] = field(default_factory=dict)
    architecture: str | None = None
    types: set[str] = field(default_factory=set)
    unused: dict[str, int] = field(default_factory=dict)
    """Tensors in the file that the engine does not load, in bytes."""
    marks: set[str] = field(default_factory=set)
    kv_types: set[str] = field(default_factory=set)
    flash_attention: bool | None = None
    is_draft: bool = False
    """It follows the server's line "loading draft model"."""

    @property
    def context(self) -> int | None:
        """The tokens that one request may use."""
        names = ("n_ctx_slot", "new slot, n_ctx", "n_ctx_seq", "n_ctx_per_seq")
        return next((self.figures[name] for name in names if name in self.figures), None)

    @property
    def is_real(self) -> bool:
        """Whether it was no rehearsal with empty buffers, which some builds begin with."""
        if self.weights:
            return any(self.weights.values())
        return bool(self.offloaded or self.marks or any(self.cache.values()))


@dataclass
class ServerRun:
    """One process, from its start."""

    all_loads: list[Load] = field(default_factory=lambda: [Load()])
    devices: dict[str, str] = field(default_factory=dict)
    """Each device's description."""
    projector_on_cpu: bool = False
    adapters: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each LoRA adapter's file, in the order of their loads, the MiB on each device."""
    expects_draft: bool = False
    ending: RunEnding = field(default_factory=RunEnding)
    name: str | None = None
    """Of the model, if the process is a router's child."""
    hints: set[str] = field(default_factory=set)
    available: dict[str, str] = field(default_factory=dict)
    """The devices that it lists at its start, with the CPU, and their descriptions."""
    lines: list[str] = field(default_factory=list)

    @property
    def loads(self) -> list[Load]:
        """The main model first, then any draft. Of a file loaded twice, the later load."""
        real = [load for load in self.all_loads if load.is_real]
        latest = {(load.file or index, load.is_draft): load for index, load in enumerate(real)}
        return list(latest.values())

    @property
    def fatal(self) -> str | None:
        """The line that ended it."""
        return self.ending.fatal

    @property
    def is_over(self) -> bool:
        """Whether it got far enough that the lines of a start must be another run's."""
        placed = (any(load.weights.values()) for load in reversed(self.all_loads))
        return bool(self.ending.loaded or self.ending.is_stopping or self.fatal or any(placed))

    def is_gpu(self, device: str) -> bool:
        """Return whether a device or a buffer of that name is a GPU's."""
        # CUDA_Host and its like are pinned system memory.
        system = device.startswith(("CPU", "BLAS", "AMX")) or device.endswith("_Host")
        return not (system or is_software({**self.available, **self.devices}.get(device, "")))

    def split(self, sizes: dict[str, float]) -> tuple[float, float]:
        """Return the MiB on GPUs, and the MiB in system memory."""
        on_gpus = sum(mib for device, mib in sizes.items() if self.is_gpu(device))
        return on_gpus, sum(mib for device, mib in sizes.items() if not self.is_gpu(device))


def is_software(description: str) -> bool:
    """Return whether a Vulkan device is only the CPU in disguise."""
    return bool(_SOFTWARE.search(description))


class Reader:
    """Takes a log line by line."""

    def __init__(self) -> None:
        self.runs = {"": ServerRun()}
        """The last run. For a router, that and each of its children, by port."""
        self._filter = LineFilter()

    def take(self, raw: str) -> ServerRun:
        """Read one line, and return the run that it belongs to."""
        child, line = self._filter.take(raw)
        telling = _OF_INTEREST.search(line)
        if telling and (says(_START, line) or self._loads_again(child, line)):
            if not child and any(run.is_over for run in self.runs.values()):
                self.runs = {"": ServerRun()}
            elif child in self.runs and self.runs[child].is_over:
                self.runs[child] = ServerRun(name=self.runs[child].name)
        if not child and "name=" in line:
            child = self._follow_router(line)
        if child not in self.runs:
            self.runs[child] = ServerRun()
        run = self.runs[child]
        run.lines.append(line)
        run.ending.take(line)
        if child and shows_work(line):
            # The router has passed the line on, so it is alive too.
            self.runs[""].ending.take(line)
        if telling:
            _read_line(run, line)
        return run

    def _loads_again(self, child: str, line: str) -> bool:
        """Return whether a server that had ended begins to load. An excerpt may show no more."""
        if "load_model: loading model" not in line or child not in self.runs:
            return False
        ending = self.runs[child].ending
        return ending.loaded and bool(ending.fatal or ending.is_stopping)

    def _follow_router(self, line: str) -> str:
        """Return the port of the child that a router's line is about, if it is about one."""
        if match := _SPAWNED.search(line):
            # Only a model's last start counts.
            self.runs = {port: run for port, run in self.runs.items() if run.name != match[1]}
            self.runs[match[2]] = ServerRun(name=match[1])
        if not (match := _ABOUT_CHILD.search(line)):
            return ""
        router = self.runs[""]
        name = next(filter(None, match.groups()))
        # An excerpt may lack the line that gives a child its name.
        named = [port for port, run in self.runs.items() if port and run.name in (name, None)]
        port = max(named, key=lambda each: self.runs[each].name == name, default=f"name={name}")
        child = self.runs.setdefault(port, ServerRun())
        child.name = name
        child.ending.is_stopping |= router.ending.is_stopping
        if router.fatal:
            # The kernel's words on a child stand among the router's lines.
            child.lines.append(router.fatal)
        return port


def read_log(text: str) -> list[ServerRun]:
    """Return the last run in the log; for a router, that and each of its children."""
    reader = Reader()
    for line in re.split(r"[\r\n]+", text):
        reader.take(line)
    return list(reader.runs.values())


def _read_line(run: ServerRun, line: str) -> None:
    if match := _FILE.search(line):
        run.ending.fatal = None
        run.all_loads.append(Load(file=match[1] or match[2], is_draft=run.expects_draft))
    elif match := _ADAPTER.search(line):
        run.adapters.pop(match[1], None)
        run.adapters[match[1]] = {}
    elif "loading draft model" in line:
        run.expects_draft = True
    elif match := _OFFLOADED.search(line):
        load = _find_load_of_weights(run, again=bool(run.all_loads[-1].offloaded))
        load.offloaded = (int(match[1]), int(match[2]))
    elif match := _BUFFER.search(line):
        _read_buffer(run, line[: match.start()], float(match[1].replace(",", ".")))
    elif match := _HINT.search(line):
        run.hints.add(next(name for n, name in enumerate(_HINTS) if match[f"h{n}"]))
    elif match := _LISTED_DEVICE.search(line):
        run.available[match[1]] = match[2]
    elif "model loaded" in line:
        run.expects_draft = False
    elif PROJECTOR_ON_CPU.search(line):
        run.projector_on_cpu = True
    elif match := _DEVICE.search(line):
        name = match[1] or match[3] or f"Vulkan{match[5]}"
        run.devices[name] = match[2] or match[4] or match[6] or ""
    else:
        _read_details(run, line)


def _read_details(run: ServerRun, line: str) -> None:
    load = run.all_loads[-1]
    for name, value in _FIGURE.findall(line):
        if name == "splits" and load.head_cache:
            continue  # those of the head's context
        # The slots are the main model's, though they are made after a draft has loaded.
        owner = next(iter(run.loads), load) if "slot" in name else load
        owner.figures[name] = int(value)
    if match := _REPEATING.search(line):
        load.figures.setdefault("n_layer", int(match[1]))
    if match := _ARCHITECTURE.search(line):
        load.architecture = match[1]
    load.types.update(kind.lower() for kind in _TYPE.findall(line))
    load.kv_types.update(_KV_TYPE.findall(line))
    if match := _FLASH.search(line):
        load.flash_attention = match[1] in ("enabled", "1")
    load.unused.update((name, int(size)) for name, size in _UNUSED.findall(line))
    if match := _MARK.search(line):
        load.marks.add(next(name for n, name in enumerate(_MARKS) if match[f"m{n}"]))


def _read_buffer(run: ServerRun, before: str, mib: float) -> None:
    words = before.split()
    if words and words[-1] in _KINDS:
        kind = words.pop()
    elif "load_tensors" in before:
        kind = "model"  # builds of 2024 name no kind on the weights' lines
    else:
        return
    if kind == "state":  # "CUDA0 DSV4 csa state buffer size"
        words = before.rpartition(": ")[2].split()[:1]
    if not words:
        return
    if kind == "LoRA":
        if run.adapters:
            next(reversed(run.adapters.values()))[_name_device(run, words[-1])] = mib
        return
    if kind in ("compute", "output", "input"):
        run.all_loads[-1].has_context |= kind == "compute"
        return
    buffers = _find_load_of_weights(run).weights if kind == "model" else run.all_loads[-1].cache
    device = _name_device(run, words[-1])
    buffers[device] = round(buffers.get(device, 0.0) + mib, 2)
    load = run.all_loads[-1]
    if kind != "model" and load.has_context:
        load.head_cache[device] = round(load.head_cache.get(device, 0.0) + mib, 2)


def _name_device(run: ServerRun, buffer: str) -> str:
    """Return the device that a buffer lies on."""
    device, _, endpoint = buffer.removesuffix("]").partition("[")
    if endpoint:
        # Each RPC server numbers its own: both may read RPC0[HOST:PORT].
        named = [name for name, about in run.devices.items() if about.startswith(f"{endpoint})")]
        number = device.removeprefix("RPC")
        if number.isdigit() and int(number) < len(named):
            return named[int(number)]
    return device


def _find_load_of_weights(run: ServerRun, *, again: bool = False) -> Load:
    """Return the load that a line on weights is of. In an excerpt, nothing else marks a new one."""
    last = run.all_loads[-1]
    if again or (last.weights and (last.cache or last.has_context)):
        run.all_loads.append(Load())
    return run.all_loads[-1]
