import compileall
import gc
import os
import sys
import tempfile
from contextlib import ExitStack

import pytest

from llamalift.clouds import lambda_cloud
from llamalift.onhost import remove
from llamalift.onhost.work import keep_timer
from llamalift.planner.warnings import CI_VARIABLES
from llamalift.storage import bucket
from llamalift.values.clouds import CLOUDS
from tests.standins import machine
from tests.standins.cloud import standin_for
from tests.standins.hub import Hub
from tests.standins.images import URL_VARIABLE, ImageRegistry
from tests.support import assets
from tests.support.agents import new_agent
from tests.support.lab import hosts
from tests.support.lab.cluster import Cluster
from tests.support.lab.image import cluster_image
from tests.support.lab.lab import Lab
from tests.support.tiers import Tiers
from tests.support.user import User, isolated_environment


def pytest_addoption(parser):
    parser.addoption("--hosts", action="store_true", help="add the stories on real hosts")
    parser.addoption("--exhaustive", action="store_true", help="run all three tiers")
    parser.addoption("--real-cloud", choices=CLOUDS, help="RENT from it for the contract tests")
    parser.addoption("--price-cap", type=float, help="the most that --real-cloud pays, USD an hour")


def pytest_configure(config):
    # This settles the suite's own temporary folder, before any test sets TMPDIR.
    tempfile.gettempdir()
    config.pluginmanager.register(Tiers())
    # At its default the garbage collector walks the thousands of collected tests over and over.
    gc.set_threshold(50_000)
    # Under PYTHONDONTWRITEBYTECODE, each command that a test starts would compile the source anew.
    sys.dont_write_bytecode = False
    compileall.compile_dir(assets.ROOT / "src", quiet=2)
    if config.getoption("real_cloud"):
        if any(os.environ.get(name) for name in CI_VARIABLES):
            raise pytest.UsageError("--real-cloud spends money, so it never runs in CI.")
        if not 0 < (config.getoption("price_cap") or 0) < float("inf"):
            raise pytest.UsageError("--real-cloud needs --price-cap, in USD an hour.")


def _require_hosts():
    if obstacle := hosts.obstacle():
        (pytest.fail if assets.OUTER_ENVIRONMENT.get("REQUIRE_HOSTS") else pytest.skip)(obstacle)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("real_cloud"):
        items[:] = [item for item in items if item.path.name == "test_contract.py"]
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.slurm)


def pytest_collection_finish():
    # What is loaded by now stays to the end, where pytest collects garbage five times.
    gc.freeze()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's own state, keys or cloud."""
    wanted = isolated_environment(tmp_path / "my home")
    for name in set(os.environ) - set(wanted):
        monkeypatch.delenv(name)
    for name, value in wanted.items():
        monkeypatch.setenv(name, value)
    # huggingface_hub settles where its token lies when it is first imported.
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "token"))


@pytest.fixture
def user(tmp_path, request):
    return User(tmp_path / "user", forks="stories" not in request.path.parts)


@pytest.fixture(scope="session")
def fetched_caddy():
    """It needs the real network, and its scope has it fetched before any lab is set up."""
    return assets.caddy()


@pytest.fixture
def caddy(fetched_caddy, user, monkeypatch):
    """The real Caddy, which is also put on PATH for the test and for the user."""
    for environment in (os.environ, user.env):
        path = f"{fetched_caddy.parent}{os.pathsep}{environment['PATH']}"
        monkeypatch.setitem(environment, "PATH", path)
    return fetched_caddy


@pytest.fixture
def agent():
    agent = new_agent()
    yield agent
    agent.call(keep_timer.stop_timer)
    agent.call(remove.end_everything)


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
def clouds(address, user, monkeypatch, request):
    """Starts a cloud's stand-in, by the cloud's name, and gives the user its key."""
    monkeypatch.setattr(lambda_cloud, "_listed_keys", {})  # a port may be used again
    make_host = make_container = None
    if "lab" in request.fixturenames:
        lab, files = (
            request.getfixturevalue("lab"),
            {**machine.nvidia_smi(), **machine.cloud_init()},
        )
        reused, hosts_made, make_container = lab.address(), [], lab.container

        def make_host(keys, more=None):
            # A machine gets the address of the one before it, as clouds do.
            taken = any(host.address == reused and host.disk.exists() for host in hosts_made)
            hosts_made.append(lab.host(keys, None if taken else reused, files | (more or {})))
            return hosts_made[-1]

    elif "doorways" in request.fixturenames:
        make_host = request.getfixturevalue("doorways")
        make_container = make_host.for_container

    def start(name):
        make = make_container if CLOUDS[name].rents_containers else make_host
        standin = standin_for(name)(address, make)
        variables = dict(standin.variables)
        if CLOUDS[name].rents_containers:
            variables[URL_VARIABLE] = request.getfixturevalue("image_registry").url
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        user.env |= variables
        return running.enter_context(standin)

    with ExitStack() as running:
        yield start


@pytest.fixture
def image_registry(address):
    with ImageRegistry(address) as registry:
        yield registry


@pytest.fixture
def cloud(clouds):
    return clouds("quantacloud")


@pytest.fixture(scope="module")
def doorways():
    """With this, a cloud's machines are bare SSH servers."""
    from tests.standins.sshd import Doorway

    _require_hosts()
    assets.pulumi()
    with hosts.private_network():
        yield Doorway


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
    _require_hosts()
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def slurm_image():
    """It needs the real network, so it is asked for before the lab."""
    _require_hosts()
    return cluster_image()


@pytest.fixture(scope="module")
def booted_cluster(slurm_image, lab):
    with Cluster(lab, slurm_image) as cluster:
        yield cluster


@pytest.fixture
def cluster(booted_cluster, user):
    booted_cluster.reset()
    booted_cluster.welcome(user)
    yield booted_cluster
    user.run("connect", "--close", "-s", "dev")
    for host in booted_cluster.hosts.values():
        assert host.sh("cat /tmp/sudo-was-tried 2>/dev/null || true") == ""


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
