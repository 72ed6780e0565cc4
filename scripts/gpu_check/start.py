"""Looking for a GPU, and for a Python that can run the check. This needs no installed package."""

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from environment import PYTHON, ROOT, prepare

from gpu_check.options import parse

_ALWAYS = ["gpu_check.story", "llamalift.cli.app", "llamalift.workflows.doctor.hosts"]
_TO_WRITE_A_MODEL = ["gguf", "numpy"]
_TO_FETCH = ["gguf", "httpx", "huggingface_hub", "numpy", "rattler"]


def start(words: list[str]) -> NoReturn:
    """Become the check, or exit with the reason why it cannot run."""
    options = parse(words)
    if reason := _why_no_gpu():
        sys.exit(f"No GPU was found, so nothing was checked: {reason}")
    folders = [str(ROOT / "scripts"), str(ROOT / "src"), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    python = _python_with(_modules_for(options))
    os.execv(python, [python, "-m", "gpu_check", *words])


def _why_no_gpu() -> str | None:
    if Path("/dev/kfd").exists() or (sys.platform, platform.machine()) == ("darwin", "arm64"):
        return None
    # WSL keeps the driver's programs in a folder that may be missing from PATH.
    path = f"{os.environ.get('PATH', '')}:/usr/lib/wsl/lib"
    try:
        asked = subprocess.run(
            ["nvidia-smi", "--query-gpu=name", "--format=csv"],
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
            timeout=60,
        )
    except OSError:
        return (
            "this computer has no nvidia-smi, no /dev/kfd and no Apple silicon. Run this on one "
            "with a GPU and its driver."
        )
    except subprocess.TimeoutExpired:
        return "nvidia-smi gives no answer. Reboot, and try again."
    if asked.returncode or len(asked.stdout.splitlines()) < 2:
        said = " ".join((asked.stdout + asked.stderr).split())[:300]
        return f"nvidia-smi lists none, and says: {said}"
    return None


def _modules_for(options: argparse.Namespace) -> list[str]:
    has_file = isinstance(options.model, Path) and options.model.is_file()
    has_engine = options.engine or options.install == "source"
    if not (has_engine and (has_file or options.random_model)):
        return [*_ALWAYS, *_TO_FETCH]
    return [*_ALWAYS, *_TO_WRITE_A_MODEL] if options.random_model else _ALWAYS


def _python_with(modules: list[str]) -> str:
    """Return a Python that has the modules. Only when none does is .venv set up, from PyPI."""
    for python in filter(os.path.exists, (PYTHON, sys.executable)):
        argv = [python, "-c", f"import {', '.join(modules)}"]
        tried = subprocess.run(argv, capture_output=True, text=True)
        if tried.returncode == 0:
            return python
        print(f"{python}: {tried.stderr.strip().rpartition(chr(10))[2]}", file=sys.stderr)
    print("To do without a network, see docs/reference/gpu-check.md.", file=sys.stderr)
    return prepare()
