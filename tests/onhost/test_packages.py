"""The stack's own packages, through real pip and an index in a folder."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from llamalift.onhost.install.engine import read_notes
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.work import packages
from llamalift.values.progress import ignore

pytestmark = pytest.mark.exhaustive


def publish(index, name, version, needs="", code=""):
    stem, folder = f"{name}-{version}", index / name.replace("_", "-")
    folder.mkdir(parents=True, exist_ok=True)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"version = {version!r}\n{code}")
        wheel.writestr(
            f"{stem}.dist-info/METADATA", metadata + f"Requires-Dist: {needs}" * bool(needs)
        )
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    links = [f'<a href="{path.name}">{path.name}</a>' for path in folder.glob("*.whl")]
    (folder / "index.html").write_text("".join(links))


def test_the_lock_holds_and_the_bindings_are_never_replaced(agent, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    index, root = tmp_path / "index", Path(agent.root)
    publish(index, "scorer", "1.0", needs="llama-cpp-python")
    publish(index, "llama_cpp_python", "9.0")
    (root / "venv/lib/python3.9/site-packages").mkdir(parents=True)
    (root / "venv/lib/python3.9/site-packages/llama_cpp_python.py").write_text("version = 'ours'")

    def install(folder, locked):
        asked = {"folder": f"packages/{folder}", "wanted": ["scorer"], "pypi": index.as_uri()}
        agent.start(packages.install, name="packages", report=ignore)(**asked, locked=locked)
        agent.call(packages.choose_packages, folder=asked["folder"])
        return agent.call(read_notes, folder=asked["folder"])

    locked = install("first", {})
    assert list(locked) == ["scorer-1.0-py3-none-any.whl"]
    publish(index, "scorer", "2.0")
    assert install("second", locked) == locked
    program = "import scorer, llama_cpp_python as it; print(scorer.version, it.version)"
    assert subprocess.check_output([root / "python/bin/python", "-c", program]) == b"1.0 ours\n"
    assert os.listdir(root / "packages") == ["second"]

    publish(index, "scorer", "1.0", code="changed = True")
    with pytest.raises(HostError, match="has changed upstream"):
        install("third", locked)
