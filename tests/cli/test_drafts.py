"""What `fit` and `plan` say of draft heads."""

import pytest

from tests.support.gguf.models import write_tiny_head

OFFER = "`draft: eagle3` drafts with the eagle3 head a/b/eagle3-m-Q8_0.gguf"


@pytest.fixture
def head(user, hub, tmp_path):
    path = write_tiny_head(tmp_path / "eagle3-m-Q8_0.gguf", "eagle3")
    hub.publish("a/b", {"m-Q4_K_M.gguf": user.model, path.name: path})
    return path


def plan(user, **keys):
    stack = {"machine": {"cloud": "quantacloud"}, "models": {"source": "a/b", **keys}}
    user.write_stack("dev", stack)
    return user.run("plan", "-s", "dev", "--json").ok()


def test_fit_names_the_head_that_a_repository_offers(user, head):
    result = user.run("fit", "a/b", "--json").ok()
    assert OFFER in result.stderr
    assert result.json["drafts_offered"][0]["bytes"] == head.stat().st_size


def test_plan_names_it_too(user, cloud, head):
    assert OFFER in plan(user).stderr


def test_the_offer_taken_is_planned_and_downloaded(user, cloud, head):
    result = plan(user, draft="eagle3+ngram").json
    draft = {"type": "eagle3", "source": f"a/b/{head.name}", "tokens": 3, "ngram": True}
    assert result["models"][0]["draft"] == draft
    assert result["download_bytes"] == user.model.stat().st_size + head.stat().st_size
