"""Moved."""  # TRANSITION

from llamalift.values.catalog.builds import (
    BUILDS,
    BUILDS_INSIDE,
    COMMITS,
    FIRST_WITH_ARCHITECTURE,
    FIRST_WITH_TYPE,
    IMAGE_SUFFIXES,
    PUBLISHED,
    RELEASES,
    TENSOR_TYPES,
    build_number,
    cuda13_image_version,
    may_need_nvml,
    next_examined,
    release_numbers,
)

__all__ = [
    "BUILDS",
    "BUILDS_INSIDE",
    "COMMITS",
    "FIRST_WITH_ARCHITECTURE",
    "FIRST_WITH_TYPE",
    "IMAGE_SUFFIXES",
    "PUBLISHED",
    "RELEASES",
    "TENSOR_TYPES",
    "build_number",
    "cuda13_image_version",
    "may_need_nvml",
    "next_examined",
    "release_numbers",
]
