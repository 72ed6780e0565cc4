import pytest

from llamalift.project.lockfile import update_lock
from llamalift.project.project import Project
from llamalift.values.lock import Observed
from tests.support import renting


@pytest.fixture
def plan(user, cloud):
    def plan(**machine):
        stack = {"machine": {"cloud": "quantacloud", **machine}, "models": "./tiny.gguf"}
        user.write_stack("dev", stack)
        return user.run("plan", "-s", "dev", "--json").ok()

    return plan


def test_a_plan_gives_the_ceiling_of_the_fastest_offer(plan):
    result = plan(prefer="speed")
    first, *others = (each["ceiling_tokens_per_second"] for each in result.json["offers"])
    assert result.json["models"][0]["ceiling_tokens_per_second"] == first > max(others)
    assert f"a ceiling of {first:,.0f} tokens a second" in result.stderr


def test_only_price_keeps_to_the_card_in_the_lock(plan, user):
    plan()
    user.run("lock", "-s", "dev").ok()
    lock_file = Project(user.project).lock_file("dev")
    update_lock(lock_file, locked=False, observed=Observed(gpu="rtx-6000-ada"))
    assert plan().json["offers"][0]["gpu"] == "rtx-6000-ada"
    assert plan(prefer="speed").json["offers"][0]["gpu"] == "h100-pcie-80gb"


def test_a_running_machine_outlasts_a_change_of_preference(doorways, cloud, user, monkeypatch):
    renting.hurry(monkeypatch.setattr)
    project = Project(user.project)
    fastest = renting.up(project, prefer="speed")
    assert fastest.offer.gpu == "h100-pcie-80gb"
    assert renting.up(project).id == fastest.id
