"""What a stack may say on a cloud that rents containers."""

import pytest

from llamalift.errors import BadInput
from llamalift.spec.load import parse_spec


def read(cloud, more):
    return parse_spec(f"machine: {{cloud: {cloud}}}\nmodels: a/b\n{more}", "s.yaml")


@pytest.mark.parametrize("cloud", ["runpod", "vast", "[aws, runpod]"])
def test_a_gateway_is_refused(cloud):
    with pytest.raises(BadInput, match=r"(?s)s\.yaml:3.*opens only SSH"):
        read(cloud, "server: {gateway: {members: [ana]}}")


@pytest.mark.parametrize("cloud", ["runpod", "vast", "[aws, runpod]"])
def test_the_host_enforces_limits_by_default(cloud):
    assert read(cloud, "guard: {max_hours: 1}").guard.enforcer == "host"


def test_beside_a_cloud_that_needs_the_accounts_key_the_stack_must_choose():
    with pytest.raises(BadInput, match="on lambda a machine"):
        read("[runpod, lambda]", "guard: {max_hours: 1}")


@pytest.mark.parametrize(
    ("typed", "tier"),
    [
        ("secure", "datacenter"),
        ("Secure Cloud", "datacenter"),
        ("data centre", "datacenter"),
        ("data-center", "datacenter"),
        ("Verified", "verified"),
        ("unverified", "any"),
        ("COMMUNITY", "any"),
    ],
)
def test_a_tier_may_be_in_the_clouds_own_words(typed, tier):
    assert read(f"vast, tier: {typed}", "").machine.tier == tier
