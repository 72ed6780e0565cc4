"""What is known of llama.cpp's builds. It reads builds.json, which scripts/update-builds writes."""

import json
from importlib.resources import files
from typing import Any

_DATA: dict[str, Any] = json.loads(files(__package__).joinpath("builds.json").read_bytes())


def build_number(name: str) -> int:
    """Return 12651 for b12651."""
    return int(name.removeprefix("b"))


def release_numbers(version: str) -> tuple[int, ...]:
    """Return (0, 3, 38) for 0.3.38 or v0.3.38, so that releases can be ordered."""
    return tuple(int(part) for part in version.removeprefix("v").split("."))


_EXAMINED = {build_number(name): found for name, found in _DATA["examined"].items()}

BUILDS = tuple(sorted(_EXAMINED))
"""The builds whose source or libraries have been examined."""
COMMITS: dict[str, str] = {
    f"b{n}": each["commit"] for n, each in _EXAMINED.items() if "commit" in each
}
PUBLISHED: dict[str, list[str]] = _DATA["published"]
"""For the routes prebuilt, docker and wheel, the versions that are known to exist."""
RELEASES: dict[str, str] = _DATA["releases"]
"""The build that each stable release, such as v1.0.0, is a tag on."""
BUILDS_INSIDE = {release: build_number(name) for release, name in _DATA["bindings"].items()}
"""The build that each release of llama-cpp-python bundles."""
IMAGE_SUFFIXES: dict[str, str] = _DATA["image_suffixes"]
"""How an image's tag ends, for a build whose tag does not end in its own name."""

TENSOR_TYPES: dict[int, tuple[str, int, int]] = {
    kind["number"]: (name, kind["block_values"], kind["block_bytes"])
    for name, kind in _DATA["tensor_types"].items()
}
"""For each of ggml's numbers: the name, the values in a block, and the bytes in a block."""
FIRST_WITH_ARCHITECTURE = {
    name: build for build, found in _EXAMINED.items() for name in found["architectures"].split()
}
FIRST_WITH_TYPE = {
    name: build for build, found in _EXAMINED.items() for name in found["tensor_types"].split()
}


def next_examined(build: int) -> int | None:
    """Return the first examined build at or after this one. What it lacks, this one lacks too."""
    return next((each for each in BUILDS if each >= build), None)


def may_need_nvml(build: int | None) -> bool:
    """Return whether compiling it for CUDA may need nvml.h. An unknown build is taken to."""
    examined = next_examined(build) if build else None
    return examined is None or bool(_EXAMINED[examined]["needs_nvml"])


def cuda13_image_version(build: int) -> str | None:
    """Return the newest CUDA that the build's `-cuda13` image can hold, if that is known."""
    known = {build_number(name): cuda for name, cuda in _DATA["cuda13_images"].items()}
    return next((known[each] for each in sorted(known) if each >= build), None)
