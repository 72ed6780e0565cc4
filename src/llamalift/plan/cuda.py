"""Which CUDA toolkit suits a driver and its GPUs, and where NVIDIA keeps it."""

from llamalift.errors import LlamaliftError
from llamalift.spec.stack import Mirrors
from llamalift.values.facts import Driver, Facts

# Each toolkit, with the driver series it was released with. Best first: 12.8 is what llama.cpp's
# own image is built with, then the newer ones, then the older.
_TOOLKITS = {
    "12.8": 570,
    "12.9": 575,
    "13.0": 580,
    "13.1": 590,
    "13.2": 595,
    "13.3": 610,
    "12.6": 560,
    "12.5": 555,
    "12.4": 550,
    "12.3": 545,
    "12.2": 535,
    "12.1": 530,
    "12.0": 525,
    "11.8": 520,
}

# The compiler, the runtime and cuBLAS: about 1 GB, where the whole toolkit is 3.7.
_PACKAGES = ("cuda-nvcc", "cuda-cudart-dev", "libcublas-dev", "cuda-cccl", "cuda-driver-dev")

KEYRING = "cuda-keyring_1.1-1_all.deb"
# One file name, and different content for each repository. NVIDIA publishes no checksums; these
# are the values that other public projects pin.
_KEYRING_SHA256 = {
    "ubuntu2204/x86_64": "d93190d50b98ad4699ff40f4f7af50f16a76dac3bb8da1eaaf366d47898ff8df",
    "ubuntu2204/sbsa": "36d1aed84dfcf93ee9a0212d149f1c4187db92e03ab96a759ec0689aa438fd9e",
    "ubuntu2404/x86_64": "d2a6b11c096396d868758b86dab1823b25e14d70333f1dfa74da5ddaf6a06dba",
    "ubuntu2404/sbsa": "6ea7d2737648936820e85677177957a0f6521b840d98eb0bbae0a4f003fa7249",
    "debian12/x86_64": "e7f219eab6fe4819cdb5c15b98233dc3420302d9c00883219cd3d896857cf48d",
    "debian12/sbsa": "bf2f53b1a19259501119f732bdef2699f8c80c69a18e6a78dad78d67d96766dc",
}


def suitable_toolkits(driver: Driver, locked: str | None = None) -> list[str]:
    """The versions that the driver runs and the GPUs accept, best first."""
    series = int((driver.version or "0").partition(".")[0])
    cards = [_number(capability) for capability in capabilities(driver)]
    suitable = [
        version
        for version, first_series in _TOOLKITS.items()
        if series >= first_series
        and (max(cards) < (10, 0) or _number(version) >= (12, 8))
        and (min(cards) >= (7, 5) or _number(version) < (13, 0))
    ]
    if not suitable:
        raise LlamaliftError(
            f"No CUDA toolkit suits {driver.gpus[0].name} with driver {driver.version}. "
            "Use a machine with a newer driver."
        )
    return sorted(suitable, key=lambda version: version != locked)


def capabilities(driver: Driver) -> list[str]:
    found = {gpu.capability for gpu in driver.gpus if gpu.capability}
    if not found:
        raise LlamaliftError(
            "nvidia-smi does not give the GPU's compute capability. Use driver 520 or newer."
        )
    return sorted(found, key=_number)


def packages(version: str) -> list[str]:
    return [f"{name}-{version.replace('.', '-')}" for name in _PACKAGES]


def repository(facts: Facts, mirrors: Mirrors) -> str:
    return f"{mirrors.nvidia}/{_flavour(facts)}"


def keyring_sha256(facts: Facts, mirrors: Mirrors) -> str:
    checksum = mirrors.nvidia_keyring_sha256 or _KEYRING_SHA256.get(_flavour(facts))
    if checksum is None:
        raise LlamaliftError(
            f"We install CUDA on Ubuntu 22.04, Ubuntu 24.04 and Debian 12, and this host is "
            f"{facts.system} {facts.system_version} on {facts.arch}. Install the toolkit under "
            "/usr/local yourself, or use install: conda."
        )
    return checksum


def _flavour(facts: Facts) -> str:
    return f"{facts.distribution}/{'sbsa' if facts.arch == 'aarch64' else facts.arch}"


def _number(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))
