import pytest

from llamalift.errors import BadInput
from llamalift.plan.routes.versions import PINNED_SOURCE
from llamalift.planner.planning import plan_stack
from llamalift.project.project import Project
from llamalift.values.intent import Intent
from tests.support.assets import run


@pytest.fixture
def upstream(tmp_path):
    def release(tag):
        git = ["git", "-C", tmp_path, "-c", "user.name=tests", "-c", "user.email=t@a.example"]
        run(*git, "commit", "--allow-empty", "-m", tag)
        run(*git, "tag", "--force", "--annotate", "-m", tag, tag)
        return run(*git, "rev-parse", "HEAD").strip()

    run("git", "init", tmp_path)
    return release


def commit(user, tmp_path, **engine):
    stack = {"machine": {"cloud": "quantacloud"}, "engine": engine, "models": "./tiny.gguf"}
    user.write_stack("dev", {**stack, "mirrors": {"llama_cpp": tmp_path.as_uri()}})
    return plan_stack(Project(user.project), "dev", intent=Intent(), commit=True).source.commit


def test_a_version_stays_at_its_commit_until_the_lock_is_renewed(user, tmp_path, upstream):
    first = upstream("b12000")
    assert commit(user, tmp_path, version=12000) == first
    moved = upstream("b12000")
    assert commit(user, tmp_path, version=12000) == first
    user.run("lock", "-s", "dev").ok()
    assert commit(user, tmp_path, version=12000) == moved
    assert commit(user, tmp_path) == PINNED_SOURCE.commit


def test_a_version_that_was_never_released_is_refused(user, tmp_path, upstream):
    with pytest.raises(BadInput, match="no release b99999"):
        commit(user, tmp_path, version=99999)
