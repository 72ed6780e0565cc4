"""Up, down and up again with `machine.volume`: the second machine fetches nothing."""

import re
import shutil

import pytest

from llamalift.plan.routes.versions import PINNED_BINDINGS, PINNED_PROGRAM
from tests.standins.prebuilt import Bucket
from tests.support.lab.lab import QUICK_BUILD, RPC
from tests.support.lab.registry import Registry
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

MACHINES = {"lambda": {"gpu": "a10"}, "aws": {"gpu": "a10g"}, "runpod": {}}


class Story:
    def __init__(self, lab, user, hub, cloud, name):
        self.lab, self.user, self.hub, self.cloud = lab, user, hub, cloud
        self.machine = {"cloud": name, "volume": True, **MACHINES[name]}

    def write(self, engine=None, **model):
        stack = {
            "machine": self.machine,
            "engine": engine or {"install": "prebuilt"},
            "models": [{"source": "a/b", "context": 512, **model}],
            "mirrors": self.lab.mirrors,
        }
        self.user.write_stack("dev", stack)

    def up(self):
        self.hub.cdn.seen.clear()
        self.lab.files.seen.clear()
        result = self.user.run("up", "-s", "dev", "--yes", "--json", timeout=1500).ok()
        print(result.stderr)  # pytest shows it if the test fails
        assert result.json["proof"]["tokens_per_second"] > 0
        return result.stderr

    def down(self):
        self.user.run("down", "-s", "dev", "--yes").ok()
        assert self.cloud.billing == []

    @property
    def host(self):
        return self.cloud.billing[0].host

    def fetched(self, folder):
        """The files of a mirror that the last `up` downloaded. A listing is none."""
        whole = [s for s in self.lab.files.seen if s.headers.get("Range", "-").endswith("-")]
        file = re.compile(f"/{folder}/(?!.*repodata).*[^/]")
        return [seen.path for seen in whole if file.fullmatch(seen.path)]


@pytest.fixture
def start(lab, user, hub, clouds, tmp_path, monkeypatch):
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model})
    lab.files.folders["prebuilt"] = tmp_path / "bucket"
    Bucket(tmp_path / "bucket").publish(PINNED_PROGRAM)
    return lambda name: Story(lab, user, hub, clouds(name), name)


@pytest.mark.parametrize("name", [pytest.param("aws", marks=pytest.mark.hosts), "lambda", "runpod"])
def test_a_rebuild_checks_the_volume_and_downloads_nothing(start, hub, name):
    story = start(name)
    story.write()
    assert "kept the engine" in story.up()
    assert hub.cdn.downloads()
    assert story.fetched("prebuilt")
    story.down()
    assert story.user.run("plan", "-s", "dev", "--json").ok().json["download_bytes"] == 0
    assert "checked the SHA-256" in story.up()
    # This computer asks for one byte, to see that it still has access.
    assert {seen.headers.get("Range") for seen in hub.cdn.seen} <= {"bytes=0-0"}
    assert story.fetched("prebuilt") == []


def test_the_server_is_back_on_its_volume_after_a_pause(start, user):
    story = start("aws")
    story.write()
    story.up()
    story.host.power_off()
    story.host.boot().await_ssh()
    until(lambda: user.run("status", "-s", "dev", "--json").json["state"] == "ready", "it serves")
    story.cloud.pause(story.cloud.billing[0])
    assert "downloaded" not in story.up()


def test_damaged_files_are_fetched_again(start, hub):
    story = start("lambda")
    story.write()
    story.up()
    story.down()
    (volume,) = story.cloud.volumes
    for path in [*volume.folder.glob("models/*/*.gguf"), *volume.folder.glob("engines/*.tar")]:
        damaged = path.with_name("damaged")
        damaged.write_bytes(path.read_bytes()[:-1] + b"x")
        shutil.copystat(path, damaged)
        damaged.replace(path)
    said = story.up()
    assert "m-Q4_K_M.gguf was damaged" in said
    assert "kept the engine" in said
    assert hub.cdn.downloads()
    assert story.fetched("prebuilt")


def test_a_converted_model_replaces_the_old_one_and_is_made_once(start, hub, user):
    story = start("lambda")
    story.write()
    story.up()
    story.write({"install": "conda", "backend": "cpu"}, quantize="Q4_0")
    story.up()
    story.down()
    shutil.rmtree(f"{user.env['XDG_CACHE_HOME']}/llamalift/local")
    (volume,) = story.cloud.volumes
    held = sorted(path.suffix for path in volume.folder.rglob("*") if path.is_file())
    assert held == [".gguf", ".json", ".json", ".tar", ".verified"]
    assert "quantised" not in story.up()
    assert (hub.cdn.downloads(), story.fetched("conda")) == ([], [])


def test_docker_reads_the_models_on_the_volume_and_says_what_is_not_kept(start, lab):
    story = start("aws")
    story.write({"install": "docker", "backend": "cpu", "version": "b12407"})
    with Registry(lab) as registry:
        registry.publish("server-b12407")
        assert "it keeps no Docker image" in story.up()
    assert story.host.sh("ls /mnt/llamalift/*/*/*.gguf").endswith("/m-Q4_K_M.gguf")


@pytest.mark.parametrize(
    "engine",
    [
        {"install": "source", "rpc": [RPC], "cmake_args": QUICK_BUILD},
        {
            "server": "llama-cpp-python",
            "rpc": [RPC],
            "install": "wheel",
            "version": PINNED_BINDINGS,
        },
    ],
    ids=["source", "wheel"],
)
def test_other_engines_come_back_from_the_volume(start, lab, user, engine):
    lab.publish_wheel("cpu", version=PINNED_BINDINGS)
    story = start("lambda")
    story.write(engine)
    story.up()
    story.down()
    shutil.rmtree(f"{user.env['XDG_CACHE_HOME']}/llamalift/builds", ignore_errors=True)
    said = story.up()
    assert "volume: it has the engine" in said
    assert story.fetched("pypi") + story.fetched("wheels") == []
