"""A host in private hands: the user hears of it first, and it never gets the Hub token."""

import pytest

from tests.standins.hub import TOKEN

pytestmark = pytest.mark.exhaustive

WARNING = "Its owner can read the model, the prompts"


@pytest.fixture
def write(lab, user, hub, image_registry):
    hub.publish("team/tiny-GGUF", {"tiny-F16.gguf": user.model}, gated=True)
    user.env["HF_TOKEN"] = TOKEN

    def write(**machine):
        models = [{"source": "team/tiny-GGUF:F16", "context": 512}]
        mirrors = lab.mirrors | image_registry.mirrors
        user.write_stack("dev", {"machine": machine, "models": models, "mirrors": mirrors})

    return write


def test_a_gated_model_is_served_from_signed_addresses(user, clouds, hub, write):
    cloud = clouds("vast")
    write(cloud="vast")
    assert WARNING in user.run("up", "-s", "dev").stderr
    assert cloud.deployments == []

    said = user.run("up", "-s", "dev", "--yes").ok().stderr
    assert said.count(WARNING) == 1
    from_host = [seen for seen in hub.seen + hub.cdn.seen if seen.headers["Connection"] == "close"]
    assert from_host
    assert not any("Authorization" in seen.headers for seen in from_host)


@pytest.mark.parametrize(
    ("name", "tier", "is_warned"),
    [("vast", "datacenter", False), ("runpod", "verified", False), ("runpod", "any", True)],
)
def test_only_a_tier_with_private_hosts_is_warned_of(user, clouds, write, name, tier, is_warned):
    cloud = clouds(name)
    if name == "runpod":
        cloud.gpus["NVIDIA RTX A6000"].cuda["COMMUNITY"] = "13.2"
    write(cloud=name, tier=tier)
    assert (WARNING in user.run("plan", "-s", "dev").ok().stderr) == is_warned
