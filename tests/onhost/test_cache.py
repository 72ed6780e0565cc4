"""The cache that `local` stacks share, through the real agent."""

import hashlib
import platform
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from llamalift.files import write_whole
from llamalift.folders import local_cache_folder
from llamalift.onhost.download.checked_file import link_file, survey_files
from llamalift.onhost.download.downloader import download_all
from llamalift.onhost.install import cache
from llamalift.onhost.install.engine import mark_complete, read_notes
from llamalift.onhost.install.wheels import fetch_wheel
from llamalift.provision.cleanup import clean_host
from llamalift.remote.agent import Agent
from llamalift.remote.host import LocalHost
from llamalift.storage.cached_models import is_cached
from llamalift.values.progress import ignore
from tests.standins.files import Files
from tests.support import assets

CONTENT = b"GGUF" * 1000
FILE = {
    "path": "models/0123456789ab/m.gguf",
    "size": len(CONTENT),
    "sha256": hashlib.sha256(CONTENT).hexdigest(),
}
ENGINE = "engines/0123456789ab"


@pytest.fixture
def web(tmp_path):
    (tmp_path / "m.gguf").write_bytes(CONTENT)
    with Files("127.0.0.1", {"m": tmp_path}) as web:
        yield web


def new_stack(label):
    host = LocalHost()
    host.python = str(assets.oldest_host_python())
    agent = Agent(host, label)
    agent.install()
    return agent


def join(agent, *files):
    models = [{"name": "m", "files": [file]} for file in files]
    agent.call(cache.join_cache, cache=str(local_cache_folder()), models=models)
    return agent


def download(agent, web, file=FILE, report=ignore):
    wanted = {**file, "url": f"{web.url}/m/m.gguf"}
    agent.start(download_all, name="models", report=report)(files=[wanted], stall=60)
    return Path(agent.root, file["path"])


def install_engine(agent, notes=None):
    folder = agent.call(cache.link_engine, ENGINE, "engine", notes or {})
    Path(agent.root, folder, "program").write_text("whole")
    mark_complete(Path(agent.root, folder), notes)
    agent.call(cache.take_inventory, folder)
    return folder


def run_together(web, stacks, work):
    """Return what `work` gives for each stack. Every file is held back until one waits."""
    one_waits = threading.Event()
    web.faults = [{"gate": lambda offset: one_waits.wait(60)}] * 100

    def report(progress):
        if "waiting for another stack" in progress.text:
            one_waits.set()

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda agent: work(agent, report), stacks))
    assert one_waits.is_set()
    return results


def test_two_stacks_that_start_at_once_download_a_model_once(web):
    stacks = [join(new_stack(label), FILE) for label in "ab"]
    paths = run_together(web, stacks, lambda agent, report: download(agent, web, FILE, report))
    assert len(web.seen) == 1
    assert paths[0].samefile(paths[1])


def test_two_stacks_that_start_at_once_download_a_wheel_with_no_checksum_once(web, tmp_path):
    system = "macosx_11_0" if sys.platform == "darwin" else "linux"
    name = f"llama_cpp_python-1.0-py3-none-{system}_{platform.machine()}.whl"
    write_whole(tmp_path / "llama-cpp-python" / name, CONTENT)

    def fetch(agent, report):
        folder = agent.call(cache.link_engine, ENGINE, "engine", {})
        return agent.start(fetch_wheel, name="wheel", report=report)(
            folder, f"{web.url}/m", "1.0", 60
        )

    first, second = run_together(web, [join(new_stack(label)) for label in "ab"], fetch)
    assert first == second
    whole = [seen.path for seen in web.seen if "Range" not in seen.headers]
    assert whole.count(f"/m/llama-cpp-python/{name}") == 1


def test_a_model_counts_as_cached_once_it_is_whole(web):
    part = SimpleNamespace(host_files=lambda: [FILE])
    agent = join(new_stack("a"), FILE)
    assert not is_cached(part)
    download(agent, web)
    assert is_cached(part)


def test_the_same_file_under_another_name_is_neither_fetched_nor_copied(web):
    first = download(join(new_stack("a"), FILE), web)
    renamed = {**FILE, "path": FILE["path"].replace("m.gguf", "other.gguf")}
    assert download(join(new_stack("b"), renamed), web, renamed).samefile(first)
    assert len(web.seen) == 1


def test_a_model_that_was_changed_in_the_cache_is_fetched_again(web):
    agent = join(new_stack("a"), FILE)
    download(agent, web).write_bytes(bytes(len(CONTENT)))
    assert download(join(agent, FILE), web).read_bytes() == CONTENT


def test_a_cache_that_was_deleted_under_a_stack_is_filled_again(web):
    agent = join(new_stack("a"), FILE)
    download(agent, web)
    shutil.rmtree(local_cache_folder())
    assert download(join(agent, FILE), web).read_bytes() == CONTENT


def test_a_model_from_before_the_cache_is_moved_there_unchanged_for_a_neighbour(web):
    path = download(new_stack("a"), web)
    before = path.stat()
    assert join(new_stack("b"), FILE).call(survey_files, [FILE])["missing"] == {}
    assert path.resolve().is_relative_to(local_cache_folder())
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_down_moves_a_model_from_before_the_cache_there(web):
    agent = new_stack("a")
    download(agent, web)
    assert clean_host(agent, anywhere=False).cached_bytes >= len(CONTENT)
    assert (local_cache_folder() / FILE["path"]).read_bytes() == CONTENT


def test_a_link_to_the_users_own_file_stays_out_of_the_cache(web, tmp_path):
    agent = join(new_stack("a"))
    agent.call(link_file, FILE, str(tmp_path / "m.gguf"))
    assert clean_host(agent, anywhere=False).cached_bytes == 0
    assert cache.list_entries(local_cache_folder()) == []


@pytest.mark.parametrize(
    ("change", "notes"),
    [
        (lambda path: path.with_name("added").touch(), {}),
        (lambda path: path.write_text("cut"), None),
        (Path.unlink, None),
    ],
    ids=["a file is added", "a file is cut", "a file is gone"],
)
def test_an_engine_is_found_again_unless_it_is_damaged(change, notes):
    agent = join(new_stack("a"))
    change(Path(agent.root, install_engine(agent), "program"))
    assert agent.call(read_notes, agent.call(cache.link_engine, ENGINE, "engine", {})) == notes


def test_a_stack_that_locked_other_packages_gets_an_engine_of_its_own():
    first, second = join(new_stack("a")), join(new_stack("b"))
    usual = install_engine(first, {"blas": "1"})
    assert second.call(cache.link_engine, ENGINE, "engine", {"blas": "1"}) == usual
    assert install_engine(second, {"blas": "2"}) != usual
    assert first.call(read_notes, usual) == {"blas": "1"}
