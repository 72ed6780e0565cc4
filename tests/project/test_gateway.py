"""A gateway's address and certificate."""

import pytest

from llamalift.project.certificates import issue, names_in, new_authority
from llamalift.project.gateway import make_team, public_url
from llamalift.spec.sections.gateway import GatewaySpec

PLAIN = GatewaySpec(members=("ann",), allow=("10.0.0.0/8",))
NAMED = PLAIN.model_copy(update={"hostname": "llm.example.org"})


@pytest.fixture
def secrets():
    return {"members": {"ann": "her-key"}, "authority": new_authority("dev"), "tls": None}


def test_a_machine_gets_a_certificate_for_the_hostname_and_its_address(secrets):
    team = make_team("10.1.2.3", NAMED, secrets)
    assert names_in(team.pem) == ["llm.example.org", "10.1.2.3"]
    assert team.renew_by


def test_the_authoritys_key_never_goes_to_the_host(secrets):
    assert secrets["authority"]["key"] not in make_team("10.1.2.3", PLAIN, secrets).pem


def test_a_certificate_of_ones_own_names_the_gateway(secrets):
    secrets["tls"], _ = issue(secrets["authority"], ["*.example.org", "own.example.org"])
    assert public_url("10.1.2.3", PLAIN, secrets) == "https://own.example.org"


@pytest.mark.parametrize(
    ("host", "gateway", "url"),
    [
        ("10.1.2.3", PLAIN, "https://10.1.2.3"),
        ("fd00::1", PLAIN, "https://[fd00::1]"),
        ("10.1.2.3", NAMED, "https://llm.example.org"),
    ],
)
def test_members_are_given_the_hostname_or_else_the_address(secrets, host, gateway, url):
    assert public_url(host, gateway, secrets) == url
