"""The checkout's virtual environment, .venv. Old Pythons can read this far enough to say so."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = str(VENV / "bin" / "python")
_PIP_ZIPAPP = "https://bootstrap.pypa.io/pip/pip.pyz"


def prepare(development: bool = False) -> str:
    """Returns the environment's Python, with the package installed as it now stands."""
    require_python()
    inputs = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    wanted = hashlib.sha256(b"".join([bytes(ROOT), *inputs])).hexdigest()
    stamp = VENV / ("installed-dev" if development else "installed")
    with (ROOT / "pyproject.toml").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (os.path.exists(PYTHON) and stamp.exists() and stamp.read_text() == wanted):
            print("Setting up .venv; this takes a minute, once.", file=sys.stderr, flush=True)
            create()
            package = ".[dev]" if development else "."
            _run(PYTHON, "-m", "pip", "install", "-c", "constraints.txt", "-e", package)
            for each in {stamp, VENV / "installed"}:
                each.write_text(wanted)
    return PYTHON


def require_python() -> None:
    """Start again under a newer Python if this one is too old, or else exit."""
    if sys.version_info[:2] >= (3, 10):  # noqa: UP036
        return
    for minor in range(10, 20):
        newer = shutil.which(f"python3.{minor}")
        if newer and _works(newer, "--version"):
            os.execv(newer, [newer, *sys.argv])
    sys.exit("llamalift needs Python 3.10 or newer. Install one, so that it is on PATH.")


def create() -> None:
    if _works(PYTHON, "-m", "pip", "--version"):
        return
    if _works(sys.executable, "-m", "venv", "--clear", str(VENV)):
        return
    # Debian and Ubuntu leave pip's installer out of Python, and adding it takes root.
    _run(sys.executable, "-m", "venv", "--clear", "--without-pip", str(VENV))
    if _works(sys.executable, "-m", "pip", "--python", PYTHON, "install", "pip"):
        return
    try:
        address = os.environ.get("LLAMALIFT_PIP_ZIPAPP", _PIP_ZIPAPP)
        with urllib.request.urlopen(address, timeout=60) as response:
            (VENV / "pip.pyz").write_bytes(response.read())
    except OSError as error:
        sys.exit(
            f"This Python has no pip, and fetching one failed ({error}). Install python3-venv."
        )
    _run(PYTHON, str(VENV / "pip.pyz"), "install", "--ignore-installed", "pip")


def _works(*argv: str) -> bool:
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    except OSError:
        return False


def _run(*argv: str) -> None:
    # Standard output is the CLI's: `env` is evaluated, and --json is parsed.
    done = subprocess.run(
        argv, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if done.returncode:
        last = "\n".join(done.stdout.decode(errors="replace").splitlines()[-15:])
        sys.exit(f"{last}\nSetting up .venv failed. Check the network, and run this again.")
