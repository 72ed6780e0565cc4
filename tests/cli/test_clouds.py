import pytest

from llamalift.values.clouds import CLOUDS
from llamalift.workflows.clouds import check_clouds
from tests.standins.cloud import Refusal
from tests.support import renting


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    renting.hurry(monkeypatch.setattr)


def states():
    return {cloud.name: cloud.state for cloud in check_clouds()}


def test_with_no_credentials_it_says_how_to_get_each(user, tmp_path):
    result = user.run("clouds", "--json", cwd=tmp_path).ok()
    assert [(each["name"], each["ready"]) for each in result.json["clouds"]] == [
        (name, False) for name in CLOUDS
    ]
    for words in ("console.quantacloud.net", "as LAMBDA_API_KEY", "`aws login`", "cloud: local"):
        assert words in result.stderr


@pytest.mark.parametrize("name", CLOUDS)
def test_credentials_are_tried(name, clouds, monkeypatch):
    standin = clouds(name)
    assert states() == dict.fromkeys(CLOUDS, "missing") | {name: "ready"}
    for variable, value in standin.WRONG_KEY.items():
        monkeypatch.setenv(variable, value)
    assert states()[name] == "rejected"


def test_a_cloud_that_is_down_does_not_hide_the_others(cloud, monkeypatch):
    monkeypatch.setenv("LAMBDA_API_KEY", "dummy-key")
    assert states() == dict.fromkeys(CLOUDS, "missing") | {
        "quantacloud": "ready",
        "lambda": "unknown",
    }


def test_a_key_that_the_cloud_quotes_is_not_shown(cloud, user):
    key = cloud.variables[cloud.KEY_VARIABLE]
    cloud.faults[0] = [Refusal(403, "forbidden", f"{key} is suspended")]
    result = user.run("clouds", "--json").ok()
    assert "[hidden] is suspended" in result.stderr
    assert key not in result.text
