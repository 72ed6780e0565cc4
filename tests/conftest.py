import os

import pytest

from llamalift.storage import bucket
from tests.standins import machine
from tests.standins.hub import Hub
from tests.standins.quantacloud import KEY, QuantaCloud
from tests.support import assets, hosts
from tests.support.lab import Lab
from tests.support.user import User, isolated_environment


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker(pytest.mark.hosts)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's own state, keys or cloud."""
    wanted = isolated_environment(tmp_path / "home")
    for name in set(os.environ) - set(wanted):
        monkeypatch.delenv(name)
    for name, value in wanted.items():
        monkeypatch.setenv(name, value)
    # huggingface_hub settles where its token lies when it is first imported.
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "token"))


@pytest.fixture
def user(tmp_path):
    return User(tmp_path / "user")


@pytest.fixture
def address(request):
    """Where stand-ins listen."""
    return hosts.BRIDGE if "lab" in request.fixturenames else "127.0.0.1"


@pytest.fixture
def hub(address, user, monkeypatch):
    with Hub(address) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        user.env["HF_ENDPOINT"] = hub.url
        yield hub


@pytest.fixture
def cloud(address, user, monkeypatch, request):
    make_host = None
    if "lab" in request.fixturenames:
        lab = request.getfixturevalue("lab")
        # Each machine gets the address of the one before it, as clouds do.
        reused, files = lab.address(), {**machine.nvidia_smi(), **machine.cloud_init()}

        def make_host(keys):
            return lab.host(keys, reused, files)

    with QuantaCloud(address, make_host) as cloud:
        for name, value in {"QUANTACLOUD_API_URL": cloud.url, "QUANTACLOUD_API_KEY": KEY}.items():
            monkeypatch.setenv(name, value)
            user.env[name] = value
        yield cloud


@pytest.fixture
def s3(address, user, monkeypatch):
    from tests.standins.s3 import s3_server

    with s3_server(address) as (client, variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        user.env |= variables
        bucket._client.cache_clear()
        yield client


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if obstacle := hosts.obstacle():
        (pytest.fail if assets.OUTER_ENVIRONMENT.get("REQUIRE_HOSTS") else pytest.skip)(obstacle)
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def boot(lab, user):
    """Boots hosts that the user's own key opens, and deletes them afterwards."""
    booted = []

    def boot(files=None, keys=None):
        booted.append(lab.host(keys or [user.ssh_key()], files=files))
        return booted[-1].boot().await_ssh()

    yield boot
    for host in booted:
        host.delete()
