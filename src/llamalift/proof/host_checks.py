"""The checks from a card to a model on it. The first that fails is why the GPU is idle."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from llamalift.proof.devices import listed_devices
from llamalift.proof.known_errors import CPU_WHEEL, NO_GPU, find_known_error
from llamalift.proof.log import is_software

_HIDING = {
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
    "amd": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
}


@dataclass(frozen=True)
class Engine:
    """A llama.cpp on the host, running or not."""

    name: str
    bindings: bool = False
    listing: str = ""
    """What it prints when asked for its devices."""
    backends: Sequence[str] = ()
    """The GPU backends that its libraries hold."""
    missing: Sequence[str] = ()
    """Libraries that it needs and the host lacks."""
    running: bool = False
    layers: str | None = None
    device: str | None = None
    variables: Mapping[str, str] | None = None
    """Those of its process, where they can be read."""
    container_gpus: bool | None = None
    """For a container, whether it was given any GPU."""
    log: str = ""


@dataclass(frozen=True)
class Survey:
    """What a host offers any engine: its GPUs and their driver, and what may hide them."""

    gpus: Sequence[str] = ()
    """Those that a working driver shows."""
    vendor: str | None = None
    """Of those GPUs: nvidia, amd, apple, or other."""
    driver_error: str | None = None
    cards: Sequence[str] = ()
    """The vendors on the PCI bus."""
    variables: Mapping[str, str] = field(default_factory=dict)
    denied: Sequence[str] = ()
    """GPU device files that this user may not open."""
    container: bool = False
    wsl: int = 0
    wsl_driver: bool = False


@dataclass(frozen=True)
class Check:
    """One thing that a model on the GPU depends on, and how it was found."""

    name: str
    finding: str
    remedy: str | None = None
    """Set exactly when the check fails."""


def check_host(host: Survey, engine: Engine | None, *, remote: bool = False) -> list[Check]:
    """Return the checks of the host and of the engine, in the order of their dependence.

    With `remote` the GPU is behind RPC, and this host needs no GPU or backend of its own.
    """
    local = [
        _check_driver(host),
        _check_variables(host, engine),
        _check_container(host, engine),
        _check_wsl(host),
    ]
    if engine is None:
        absent = "No llama-server or llama-cpp-python is running, or on PATH."
        of_engine = [Check("engine", absent, "Name its program or its Python with --engine.")]
    else:
        of_engine = [_check_backends(engine), _check_libraries(engine), _check_layers(engine)]
    if remote:
        return [check for check in of_engine if check.name != "backends"]
    return [*local, *of_engine]


def first_broken(checks: Sequence[Check]) -> Check | None:
    """Return the failed check that explains the most, if any has failed."""
    broken = {check.name: check for check in checks if check.remedy}
    # These fail the checks before them too, and say more.
    for name, explained in (("container", "driver"), ("WSL2", "driver"), ("libraries", "backends")):
        if name in broken:
            broken.pop(explained, None)
    return next(iter(broken.values()), None)


def hidden_by(variables: Mapping[str, str], vendor: str | None, count: int) -> str | None:
    """Return the assignment that hides every GPU, if there is one.

    The runtime stops at the first bad entry.
    """
    for name in _HIDING.get(vendor or "", _HIDING["amd"]):
        first = variables.get(name, "0").partition(",")[0].strip()
        index = re.fullmatch(r"\d{1,4}", first)
        is_a_gpu = index is not None and int(first) < max(count, 1)
        if not (is_a_gpu or first.startswith(("GPU-", "MIG-"))):
            return f'{name}="{variables[name]}"'
    return None


def _check_driver(host: Survey) -> Check:
    if host.driver_error:
        known = find_known_error(host.driver_error)
        finding = f"nvidia-smi fails: {host.driver_error}"
        if known:
            return Check("driver", f"{known.cause} ({finding})", known.remedy)
        return Check("driver", finding, "Reboot the host, or reinstall the driver.")
    if host.denied:
        return Check(
            "driver",
            f"This user may not open {host.denied[0]}.",
            "Add it to that file's group (render or video), and log in again.",
        )
    if host.gpus:
        return Check("driver", ", ".join(host.gpus))
    if host.cards:
        vendor = host.cards[0].upper()
        return Check(
            "driver",
            f"The host has an {vendor} card, and no driver for it.",
            f"Install {vendor}'s driver and reboot, or use an image that has it.",
        )
    return Check("driver", "The host shows no GPU and no GPU driver.", "Use a machine with a GPU.")


def _check_variables(host: Survey, engine: Engine | None) -> Check:
    variables = host.variables if engine is None or engine.variables is None else engine.variables
    if hiding := hidden_by(variables, host.vendor, len(host.gpus)):
        name = hiding.partition("=")[0]
        return Check("variables", f"{hiding} hides every GPU.", f"Unset {name}, or set it to 0.")
    shown = [f"{name}={value}" for name, value in variables.items() if "VISIBLE" in name]
    return Check("variables", ", ".join(shown) or "none hides a GPU")


def _check_container(host: Survey, engine: Engine | None) -> Check:
    remedy = "Start it with --gpus all (NVIDIA), or --device /dev/kfd --device /dev/dri (AMD)."
    if engine and engine.container_gpus is False:
        return Check("container", f"The container {engine.name} was given no GPU.", remedy)
    if host.container and not (host.gpus or host.driver_error):
        return Check("container", "This is a container, and it was given no GPU.", remedy)
    if host.container or (engine and engine.container_gpus):
        return Check("container", "it has the GPU")
    return Check("container", "not in one")


def _check_wsl(host: Survey) -> Check:
    if host.wsl == 1:
        return Check("WSL2", "This is WSL 1, which has no GPU.", "Run wsl --set-version NAME 2.")
    if host.wsl and not host.wsl_driver:
        return Check(
            "WSL2",
            "Windows passes no GPU driver to WSL2.",
            "Install the driver on Windows, never inside WSL, and run wsl --update.",
        )
    return Check("WSL2", "Windows passes its driver on" if host.wsl else "not under WSL")


def _check_backends(engine: Engine) -> Check:
    devices = listed_devices(engine.listing)
    if real := [device for device in devices if not is_software(device.description)]:
        return Check("backends", f"{engine.name} sees {', '.join(each.name for each in real)}")
    if (known := find_known_error(engine.listing)) and known is not NO_GPU:
        return Check("backends", known.cause, known.remedy)
    if "Available devices" not in engine.listing:
        return Check("backends", f"{engine.name} could not be asked for its devices")
    if engine.backends or devices:
        return Check(
            "backends",
            f"{engine.name} has a backend for {', '.join(engine.backends) or 'Vulkan'}, which "
            "finds no GPU.",
            "Check that the backend is the one for this GPU, and that its driver works.",
        )
    remedy = "Use a build or an image for this GPU, such as one made with -DGGML_CUDA=ON."
    return Check(
        "backends",
        f"{engine.name} is a CPU-only build.",
        CPU_WHEEL.remedy if engine.bindings else remedy,
    )


def _check_libraries(engine: Engine) -> Check:
    if not engine.missing:
        return Check("libraries", "none is missing")
    known = find_known_error(
        "\n".join(f"{name}: cannot open shared object file" for name in engine.missing)
    )
    assert known is not None
    return Check(
        "libraries", f"{known.cause} Not found: {', '.join(engine.missing)}.", known.remedy
    )


def _check_layers(engine: Engine) -> Check:
    remedy = "Pass --n_gpu_layers -1." if engine.bindings else "Pass -ngl all."
    if engine.device == "none":
        return Check("layers", "It runs with --device none.", "Remove that flag.")
    if engine.layers == "0":
        return Check("layers", "It is set to put 0 layers on the GPU.", remedy)
    if engine.layers is None and engine.bindings and engine.running:
        return Check("layers", "n_gpu_layers is unset, which for the bindings means 0.", remedy)
    if engine.layers:
        return Check("layers", f"set to {engine.layers}")
    return Check("layers", "unset, so as many as fit" if engine.running else "it is not running")
