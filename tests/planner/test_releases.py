"""What `engine.version` comes to, what the lock keeps of it, and what `plan` says."""

import json
import subprocess

import pytest

from llamalift.errors import BadInput, LlamaliftError
from llamalift.plan.routes.versions import PINNED_IMAGE, PINNED_PROGRAM, PINNED_SOURCE
from llamalift.planner.planning import plan_stack
from llamalift.project.lockfile import update_lock
from llamalift.project.project import Project
from llamalift.targets.kinds import target_for
from llamalift.values.intent import Intent
from llamalift.values.lock import Observed
from tests.standins.files import Files
from tests.standins.quantacloud import offer
from tests.standins.web import StandIn
from tests.support.assets import OLDER_SOURCE
from tests.support.gguf.hollow import write_hollow
from tests.support.stacks import check_offers
from tests.support.user import NOWHERE


@pytest.fixture
def served(tmp_path):
    """A folder for each mirror, and the `mirrors` that name them."""
    folders = {name: tmp_path / name for name in ("prebuilt", "conda", "wheels")}
    for folder in folders.values():
        folder.mkdir()
    with Files("127.0.0.1", folders) as web:
        yield {name: f"{web.url}/{name}" for name in folders}


@pytest.fixture
def plan(user, cloud, served):
    def plan(engine, models="./tiny.gguf", commit=True, **mirrors):
        stack = {"machine": {"cloud": "quantacloud"}, "engine": engine, "models": models}
        user.write_stack("dev", {**stack, "mirrors": {**served, **mirrors}})
        return plan_stack(Project(user.project), "dev", intent=Intent(), commit=commit)

    return plan


@pytest.fixture
def repository(tmp_path):
    """Tagged as llama.cpp is: builds, and stable releases as annotated tags on some of them."""
    folder = tmp_path / "llama.cpp"

    def git(*words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", "-C", folder, *who, *words], text=True).strip()

    folder.mkdir()
    git("init", "-q")
    commits = {}
    for build in ("b9999", "b12774", "b12800"):
        git("commit", "-q", "--allow-empty", "-m", build)
        git("tag", build)
        commits[build] = git("rev-parse", "HEAD")
    git("tag", "-a", "-m", "stable", "v1.1.0", "b12774")
    return folder.as_uri(), commits


def write_channel(folder, builds):
    """conda-forge's index, with llama.cpp for CUDA at each (build, CUDA version)."""
    records = [("cuda-version", cuda, "0", []) for _, cuda in builds]
    records += [("llama.cpp", n, f"cuda{cuda}", [f"cuda-version >={cuda}"]) for n, cuda in builds]
    packages = {
        f"{name}-{version}-{build}.conda": {
            "name": name, "version": version, "build": build, "build_number": 0, "depends": depends,
        }
        for name, version, build, depends in records
    }  # fmt: skip
    for subdir, listed in (("linux-64", packages), ("noarch", {})):
        (folder / subdir).mkdir()
        (folder / subdir / "repodata.json").write_text(json.dumps({"packages.conda": listed}))


def shown(user):
    return user.run("plan", "-s", "dev", "--json").ok().json


@pytest.mark.parametrize("typed", ["v1.0.0", "1.0.0", "V1.0.0", "b12359", 12359])
def test_a_known_release_is_its_build(plan, typed):
    assert plan({"install": "prebuilt", "version": typed}).engine.version == "b12359"


def test_a_later_release_is_found_by_its_commit(plan, repository):
    url, commits = repository
    source = plan({"install": "source", "version": "v1.1.0"}, llama_cpp=url).source
    assert (source.version, source.commit) == ("b12774", commits["b12774"])


def test_a_release_that_does_not_exist_is_refused(plan, repository):
    with pytest.raises(BadInput, match=r"llama\.cpp has no release v7\.0\.0"):
        plan({"version": "v7.0.0"}, llama_cpp=repository[0])


def test_latest_from_source_is_the_highest_tag(plan, repository):
    url, commits = repository
    source = plan({"install": "source", "version": "Latest"}, llama_cpp=url).source
    assert (source.version, source.commit) == ("b12800", commits["b12800"])


def test_latest_with_auto_is_the_newest_that_needs_no_compile(plan, repository, tmp_path):
    (tmp_path / "prebuilt/latest").write_text("b12774\n")
    assert plan({"version": "latest"}, llama_cpp=repository[0]).engine.version == "b12774"


def test_a_bucket_out_of_reach_does_not_make_latest_a_compile(plan, repository):
    with pytest.raises(LlamaliftError, match="Cannot reach"):
        plan({"version": "latest"}, llama_cpp=repository[0], prebuilt=NOWHERE)


def test_latest_is_asked_for_once(plan, tmp_path):
    engine = {"install": "prebuilt", "version": "latest"}
    (tmp_path / "prebuilt/latest").write_text("b12774\n")
    first = plan(engine)
    (tmp_path / "prebuilt/latest").unlink()
    assert plan(engine) == first


def test_a_page_in_place_of_latest_is_an_error(plan, tmp_path):
    (tmp_path / "prebuilt/latest").write_text("<html>Sign in</html>")
    with pytest.raises(LlamaliftError, match="latest names no build"):
        plan({"install": "prebuilt", "version": "latest"})


def test_latest_of_the_images_reads_every_page_of_tags(plan):
    class Tags(StandIn):
        def handle(self, exchange):
            if exchange.route == "/token":
                return exchange.reply(200, b'{"token": "anyone"}')
            if exchange.headers.get("Authorization") != "Bearer anyone":
                challenge = f'Bearer realm="{self.url}/token",scope="pull"'
                return exchange.reply(401, headers={"WWW-Authenticate": challenge})
            if "last=" in exchange.path:
                tags, more = ["server-cuda-b12808", "server-cuda13-b12900", "server-b12901"], {}
            else:
                tags = ["server-cuda", "server-cuda-b9999"]
                more = {"Link": f'<{exchange.route}?last=server-cuda-b9999>; rel="next"'}
            return exchange.reply(200, json.dumps({"tags": tags}).encode(), more)

    with Tags("127.0.0.1") as registry:
        found = plan({"install": "docker", "version": "latest"}, images=f"{registry.url}/a/b")
    assert found.engine.version == "b12808"


def test_latest_of_the_bindings_is_the_newest_wheel(plan, tmp_path):
    index = tmp_path / "wheels/cu125/llama-cpp-python"
    index.mkdir(parents=True)
    for version in ("0.3.9", "0.3.40"):
        (index / f"llama_cpp_python-{version}-py3-none-any.whl").touch()
    assert plan({"install": "wheel", "version": "latest"}).engine.version == "0.3.40"


def test_conda_takes_the_newest_build_that_the_driver_runs(user, plan, tmp_path):
    write_channel(tmp_path / "conda", [("9222", "12.9"), ("12500", "13.0"), ("12600", "13.9")])
    plan({"install": "conda"})
    assert shown(user)["build"] == "b12500"


def test_a_model_too_new_for_condas_newest_is_refused_before_renting(plan, tmp_path):
    write_channel(tmp_path / "conda", [("7880", "12.9")])
    model = str(write_hollow(tmp_path / "m.gguf", "Qwen3-8B", architecture="qwen35"))
    with pytest.raises(BadInput, match=r"newest build is too old.*lacks the architecture qwen35"):
        check_offers(plan({"install": "conda"}, model, commit=False))


def test_a_model_newer_than_the_tables_is_a_warning(user, plan, tmp_path):
    model = str(write_hollow(tmp_path / "m.gguf", "Qwen3-8B", architecture="next-year"))
    plan({"install": "source"}, model, commit=False)
    (warning,) = [each for each in shown(user)["warnings"] if "next-year" in each]
    assert "The proof will tell" in warning


def test_plan_passes_over_a_program_that_is_not_published(user, plan):
    plan({})
    assert (shown(user)["install"], shown(user)["build"]) == ("docker", PINNED_IMAGE)
    assert f"not prebuilt: {PINNED_PROGRAM}/" in user.run("plan", "-s", "dev").ok().stdout


def test_a_named_or_locked_program_that_is_gone_is_refused_before_renting(user, plan):
    with pytest.raises(BadInput, match=r"is not published\. Use install: auto"):
        check_offers(plan({"install": "prebuilt"}))
    update_lock(
        user.project / "stacks/dev.lock.json", locked=False, observed=Observed(install="prebuilt")
    )
    with pytest.raises(BadInput, match=r"lock file names install prebuilt.*`llamalift lock`"):
        check_offers(plan({}))


def test_an_image_that_needs_a_new_driver_is_pointed_out_before_renting(cloud, plan):
    for card, name, warned in (("h100-pcie-80gb", "H100", True), ("l4", "L4", False)):
        cloud.offers[:], warnings = [offer(card, name, 24, 0.3)], []
        planned = plan({"install": "docker"})
        target_for(None, planned, Intent()).options(planned, warnings.append)
        assert any("needs driver 570" in each for each in warnings) == warned


@pytest.mark.parametrize(
    ("install", "resolved", "observed", "old", "new"),
    [
        ("source", OLDER_SOURCE.plain(), {}, "b11312", PINNED_SOURCE.version),
        ("docker", None, {"default_version": "b11223"}, "b11223", PINNED_IMAGE),
    ],
)
def test_an_earlier_releases_lock_keeps_its_engine_until_lock(
    user, plan, install, resolved, observed, old, new
):
    plan({"install": install})
    path = user.project / "stacks/dev.lock.json"
    models = json.loads(path.read_text())["resolved"]["models"]
    lock = {"resolved": {"models": models, "engine": resolved}, "format": 1}
    path.write_text(json.dumps({**lock, "observed": {"install": install, **observed}}))
    before = plan({"install": install})
    assert shown(user)["build"] == old

    user.run("lock", "-s", "dev").ok()
    assert shown(user)["build"] == new
    assert plan({"install": install}).server_digest() != before.server_digest()
