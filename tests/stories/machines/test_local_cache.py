"""What `local` stacks download and install stays in the cache, through real Pulumi."""

import shutil

import pytest

from tests.standins.files import Files
from tests.support import assets
from tests.support.gguf.models import write_tiny_model
from tests.support.local import write_cpu_stack
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive


@pytest.fixture
def web(user, tmp_path):
    """It serves the models a and b."""
    for seed, name in enumerate("ab"):
        write_tiny_model(tmp_path / f"{name}.gguf", seed=seed)
    with Files("127.0.0.1", {"m": tmp_path}) as web:
        yield web
    for name in ("local", "second"):
        user.run("down", "-s", name)


def stack_of(user, web, name):
    """Write the stack `local` with that model, and return it."""
    sha256 = assets.sha256(web.folders["m"] / f"{name}.gguf")
    model = {"source": f"{web.url}/m/{name}.gguf", "sha256": sha256, "context": 512}
    stack = {**write_cpu_stack(user), "models": [model]}
    user.write_stack("local", stack)
    return stack


def downloads(web):
    """Return the files that were fetched whole. A header is read by range."""
    return [seen.path for seen in web.seen if "Range" not in seen.headers]


@pytest.mark.hosts
def test_a_model_is_fetched_once_until_it_is_pruned(user, web):
    for name in "ab":
        stack_of(user, web, name)
        user.run("up", "-s", "local").ok()
    assert "llamalift cache --prune" in user.run("down", "-s", "local").ok().stdout
    stack_of(user, web, "a")
    user.run("up", "-s", "local").ok()
    assert downloads(web) == ["/m/a.gguf", "/m/b.gguf"]

    pruned = user.run("cache", "--prune", "--json").ok().json
    assert [entry["name"] for entry in pruned["removed"]] == [f"{web.url}/m/b.gguf"]
    (kept,) = (entry for entry in pruned["entries"] if entry["kind"] == "model")
    assert kept["used_by"] == [{"stack": "local", "project": str(user.project)}]


def test_two_stacks_share_one_conda_engine_which_is_mended_when_damaged(user, web):
    web.folders["conda"] = assets.conda_channel()
    for name in ("second", "local"):
        stack = stack_of(user, web, "a") | {
            "engine": {"install": "conda", "version": "b9222", "backend": "cpu"},
            "mirrors": {"conda": f"{web.url}/conda"},
            "server": {"port": free_port()},
        }
        user.write_stack(name, stack)
    with user.start("up", "-s", "local") as first, user.start("up", "-s", "second") as second:
        said = first.communicate()[0] + second.communicate()[0]
    assert (first.returncode, second.returncode) == (0, 0), said
    fetched = [path for path in downloads(web) if path.endswith((".gguf", ".conda"))]
    assert len(fetched) == len(set(fetched))
    (program,) = user.cache_folder.glob("local/engines/*/bin/llama-server")

    for name in ("local", "second"):
        user.run("down", "-s", name).ok()
    assert " found" in user.run("up", "-s", "local", "--locked").ok().stderr

    user.run("down", "-s", "local").ok()
    (library,) = program.parents[1].glob("lib/libllama.so.*.*")
    library.write_bytes(bytes(library.stat().st_size))
    assert " installed" in user.run("up", "-s", "local", "--locked").ok().stderr


@pytest.mark.skipif(not assets.has_commit("0480b24"), reason="this clone lacks the history")
def test_a_releases_stack_is_taken_over_with_no_restart_and_no_download(user, web):
    today = user.program
    user.program = [str(assets.released("0480b24")), "-m", "llamalift"]
    shutil.rmtree(user.project)
    user.project.mkdir()
    user.run("init").ok()
    stack_of(user, web, "a")
    pid = user.run("up", "-s", "local", "--json").ok().json["proof"]["pid"]

    user.program = today
    assert user.run("up", "-s", "local", "--json").ok().json["proof"]["pid"] == pid
    assert user.run("cache", "--prune", "--json").ok().json["removed"] == []
    user.run("down", "-s", "local").ok()
    user.run("up", "-s", "local").ok()
    assert downloads(web) == ["/m/a.gguf"]
