"""A new user's first run, against the real package registries and the Hub."""

import shutil
import sys
import zipapp
from pathlib import Path

import pip
import pytest

from tests.support import assets
from tests.support.assets import ROOT
from tests.support.lab.hosts import is_open
from tests.support.user import path_without_pulumi
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """The working tree as one commit, with the local stack on a port that is free."""
    folder, port = tmp_path_factory.mktemp("origin"), free_port()
    for name in assets.run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    with (folder / "stacks/local.yaml").open("a") as file:
        file.write(f"server:\n  port: {port}\n")
    author = ["-c", "user.name=tests", "-c", "user.email=tests@llamalift.example"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]):
        assets.run("git", *words, cwd=folder)
    return folder, port


@pytest.fixture
def newcomer(user, tmp_path_factory):
    """Has no Pulumi. The three runs share their downloads."""
    outer = assets.OUTER_ENVIRONMENT
    user.env |= {
        "PATH": path_without_pulumi(outer),
        "HF_ENDPOINT": outer.get("HF_ENDPOINT"),
        "XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "newcomer cache"),
        "PIP_CACHE_DIR": str(assets.CACHE / "pip"),
    }
    return user


def serves(user, port):
    try:
        up = user.run("up").ok()
        assert "Paris" in up.stdout
        for line in (f"http://127.0.0.1:{port}/v1", " connect -s local", " down -s local"):
            assert line in up.stdout
    finally:
        down = user.run("down")
    down.ok()
    return not is_open("127.0.0.1", port)


@pytest.mark.hosts
def test_from_a_fresh_clone(newcomer, origin, tmp_path):
    newcomer.project = tmp_path / "a clone"
    assets.run("git", "clone", origin[0], newcomer.project)
    newcomer.program = [assets.oldest_python(), "scripts/llamalift"]
    assert serves(newcomer, origin[1])
    assert assets.run("git", "status", "--porcelain", cwd=newcomer.project) == ""


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_installed_outside_the_checkout(newcomer, origin, tmp_path, form):
    package = f"git+file://{origin[0]}"
    if form == "wheel":
        newcomer.execute([sys.executable, "-m", "build", "-o", tmp_path / "dist", origin[0]]).ok()
        (package,) = tmp_path.glob("dist/*.whl")
    venv = tmp_path / "my venv"
    assets.run(sys.executable, "-m", "venv", "--without-pip", venv)
    install = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install"]
    newcomer.execute([*install, "-c", ROOT / "constraints.txt", package]).ok()
    newcomer.program = [venv / "bin/llamalift"]
    newcomer.run("init", tmp_path / "my own").ok()
    newcomer.project = tmp_path / "my own"
    shipped = {path.name for path in origin[0].glob("stacks/*.yaml")}
    assert {path.name for path in newcomer.project.glob("stacks/*")} == shipped
    assert serves(newcomer, origin[1])


@pytest.mark.parametrize("tool", ["pipx install", "uv tool install"])
def test_installed_as_a_tool(newcomer, origin, tmp_path, tool):
    name, *words = tool.split()
    newcomer.env |= {"PIPX_BIN_DIR": str(tmp_path), "UV_TOOL_BIN_DIR": str(tmp_path)}
    newcomer.execute([assets.tool_installer(name), *words, f"git+file://{origin[0]}"]).ok()
    newcomer.program = [tmp_path / "llamalift"]
    newcomer.run("init", tmp_path / "my own").ok()
    newcomer.project = tmp_path / "my own"
    assert serves(newcomer, origin[1])


def test_a_python_without_pip_as_debian_ships_it_gets_one(newcomer, tmp_path):
    prefix = shutil.copytree(assets.oldest_python().parents[1], tmp_path / "python", symlinks=True)
    library = prefix / "lib/python3.10"
    for folder in [library / "ensurepip", *library.glob("site-packages/pip*")]:
        shutil.rmtree(folder)
    shutil.copytree(Path(pip.__file__).parent, tmp_path / "app/pip")
    start = "import runpy; runpy.run_module('pip', run_name='__main__')"
    (tmp_path / "app/__main__.py").write_text(start)
    zipapp.create_archive(tmp_path / "app", tmp_path / "pip.pyz")
    scripts = shutil.copytree(ROOT / "scripts", tmp_path / "scripts")

    create = [prefix / "bin/python3.10", "-c", "import environment; environment.create()"]
    variables = {"LLAMALIFT_PIP_ZIPAPP": (tmp_path / "pip.pyz").as_uri()}
    newcomer.execute(create, cwd=scripts, env=variables).ok()
    version = assets.run(tmp_path / ".venv/bin/python", "-m", "pip", "--version")
    assert str(tmp_path / ".venv/lib") in version
