"""Where NVIDIA's driver keeps the machine code that it compiles from an engine's PTX.

Its own choice is the home folder, which the server cannot write in. It would then compile again at
each start.
"""

import os
from pathlib import Path

from llamalift.onhost.system.paths import Paths

# The driver's upper limit.
_MAX_BYTES = 4 << 30


def make_folder(root: Path, owner: int) -> Path:
    """Create the cache. When this process is root, `owner` is the user that the server runs as."""
    folder = Paths(root).ptx_cache
    folder.mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() == 0:
        os.chown(folder, owner, owner)
    return folder


def variables(folder: Path) -> dict[str, str]:
    """Return the environment that sends the driver there."""
    return {"CUDA_CACHE_PATH": str(folder), "CUDA_CACHE_MAXSIZE": str(_MAX_BYTES)}
