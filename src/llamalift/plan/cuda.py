"""Which CUDA version suits a driver and its GPUs, and where NVIDIA keeps it."""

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

VERSIONS = sorted(_TOOLKITS, key=_TOOLKITS.__getitem__)
"""The oldest first."""

# The minimal set is about 1 GB to download, where the full toolkit is 3.7. None brings a driver.
_MINIMAL = ("cuda-nvcc", "cuda-cudart-dev", "libcublas-dev", "cuda-cccl", "cuda-driver-dev")
_PACKAGES = {
    "runtime": ("cuda-cudart", "libcublas"),
    "minimal": _MINIMAL,
    "minimal+nvml": (*_MINIMAL, "cuda-nvml-dev"),
    "full": ("cuda-toolkit",),
}
# A package's new name, and the first toolkit that uses it.
_RENAMED = {"cuda-cccl": ("cccl", (13, 3))}
# The first toolkit that knows each of the newer cards, newest card first.
_FIRST_TOOLKIT = {
    (12, 1): (12, 9),
    (12, 0): (12, 8),
    (11, 0): (13, 0),
    (10, 3): (12, 9),
    (10, 0): (12, 8),
}
# Cards below each capability are dropped by this toolkit.
_DROPPED = {(7, 5): (13, 0), (5, 0): (12, 0)}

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


class Unsuitable(LlamaliftError):
    """A route cannot serve a host. The message is a clause that says why."""


def suitable_toolkits(
    driver: Driver, locked: str | None = None, named: str | None = None
) -> list[str]:
    """Return the versions that the driver runs and the GPUs accept, best first."""
    newest = driver_cuda(driver)
    cards = card_numbers(driver)
    oldest = max(
        next((first for card, first in _FIRST_TOOLKIT.items() if each >= card), (0, 0))
        for each in cards
    )
    suitable = [
        version
        for version in _TOOLKITS
        if oldest <= number(version) <= newest
        and all(
            min(cards) >= card or number(version) < dropped for card, dropped in _DROPPED.items()
        )
    ]
    return narrowed(suitable, driver, "CUDA toolkit", locked, named)


def runnable_toolkits(driver: Driver) -> list[str]:
    """Return the versions that the driver runs, whatever its GPUs, best first."""
    return [version for version in _TOOLKITS if number(version) <= driver_cuda(driver)]


def driver_with(version: str) -> Driver:
    """Return the oldest known driver that runs a version of CUDA, such as 12.8 or 13."""
    major, minor, *_ = (*number(version), 0)
    known = [series for each, series in _TOOLKITS.items() if number(each) <= (major, minor)]
    return Driver(version=str(max(known)) if known else "before 520", cuda=f"{major}.{minor}")


def narrowed(
    suitable: list[str], driver: Driver, what: str, locked: str | None, named: str | None
) -> list[str]:
    """Return only the version that the stack names; or else all, the locked one first."""
    card = f"{driver.gpus[0].name} with driver {driver.version}"
    if not suitable:
        raise Unsuitable(f"no {what} suits {card}; it needs a newer driver, or a newer card")
    if named and named not in suitable:
        raise Unsuitable(f"engine.cuda is {named}, and {card} takes {', '.join(suitable)}")
    return [named] if named else sorted(suitable, key=lambda version: version != locked)


def driver_cuda(driver: Driver) -> tuple[int, ...]:
    """Return the newest CUDA that the driver runs: as nvidia-smi says, or else from its series."""
    if driver.cuda:
        return number(driver.cuda)[:2]
    series = int((driver.version or "0").partition(".")[0])
    return max((number(v) for v, first in _TOOLKITS.items() if series >= first), default=(0, 0))


def capabilities(driver: Driver) -> list[str]:
    """Return the GPUs' distinct compute capabilities, such as 8.6, oldest first."""
    found = {gpu.capability for gpu in driver.gpus if gpu.capability}
    if not found:
        raise Unsuitable("nvidia-smi gives no compute capability; it needs driver 520 or newer")
    return sorted(found, key=number)


def card_numbers(driver: Driver) -> list[tuple[int, ...]]:
    """Return the same capabilities as numbers, such as (8, 6)."""
    return [number(capability) for capability in capabilities(driver)]


def packages(version: str, kind: str) -> list[str]:
    """Return apt's names for that much of a toolkit."""
    renamed = {old: new for old, (new, since) in _RENAMED.items() if number(version) >= since}
    return [f"{renamed.get(name, name)}-{version.replace('.', '-')}" for name in _PACKAGES[kind]]


def repository(facts: Facts, mirrors: Mirrors) -> str:
    """Return the address of NVIDIA's apt repository for a host."""
    return f"{mirrors.nvidia}/{_flavour(facts)}"


def keyring_sha256(facts: Facts, mirrors: Mirrors) -> str | None:
    """Return the checksum of that repository's keyring package, if it is known."""
    return mirrors.nvidia_keyring_sha256 or _KEYRING_SHA256.get(_flavour(facts))


def number(version: str) -> tuple[int, ...]:
    """Return (12, 8) for 12.8, so that versions can be ordered."""
    return tuple(int(part) for part in version.split(".") if part)


def _flavour(facts: Facts) -> str:
    return f"{facts.distribution}/{'sbsa' if facts.arch == 'aarch64' else facts.arch}"
