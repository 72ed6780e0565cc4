"""The table of routes, and what a new route has to bring."""

import sys
from types import SimpleNamespace
from typing import get_args

import pytest

from llamalift.plan.routes.choice import (
    always_compiles,
    needs_commit,
    possible_routes,
    why_not_in_job,
)
from llamalift.provision.routes import load_route
from llamalift.provision.routes.protocol import Route
from llamalift.provision.routes.selection import choose_route
from llamalift.provision.steps import STEPS
from llamalift.spec import routes
from llamalift.spec.routes import ROUTE_TABLE, RouteInfo, RouteName
from llamalift.spec.sections.engine import EngineSpec
from tests.support.plans import facts, plan


def test_the_stack_file_takes_the_name_of_each_row():
    assert set(get_args(RouteName)) == set(ROUTE_TABLE)


@pytest.mark.parametrize("name", ROUTE_TABLE)
def test_each_row_has_its_file(name):
    assert load_route(name).info is ROUTE_TABLE[name]


@pytest.mark.parametrize("name", ROUTE_TABLE)
def test_a_route_asks_only_for_steps_that_exist(name):
    assert load_route(name).steps <= {step.name for step in STEPS}


@pytest.mark.parametrize(
    ("engine", "open_routes"),
    [
        ({}, ["prebuilt", "docker", "conda", "source"]),
        ({"install": "conda"}, ["conda"]),
        ({"path": "/bin/llama-server"}, ["existing"]),
        ({"cmake_args": "-DX=1"}, ["source"]),
        ({"rpc": "box:1"}, ["source"]),
        ({"cuda": "12.8"}, ["source"]),
        ({"server": "llama-cpp-python", "cuda": "12.4"}, ["wheel", "source"]),
    ],
)
def test_the_stack_file_leaves_some_routes_open(engine, open_routes):
    assert possible_routes(EngineSpec(**engine)) == open_routes


def test_a_slurm_job_never_gets_docker():
    assert "docker" not in possible_routes(EngineSpec(), in_job=True)
    assert why_not_in_job(EngineSpec(install="docker")) == "a job has no Docker"
    assert why_not_in_job(EngineSpec()) is None


@pytest.mark.parametrize(
    ("engine", "compiles", "commit"),
    [
        ({}, False, True),
        ({"install": "docker"}, False, False),
        ({"install": "source"}, True, True),
        ({"server": "llama-cpp-python", "install": "source"}, True, False),
    ],
)
def test_the_rows_tell_what_is_compiled(engine, compiles, commit):
    spec = EngineSpec(**engine)
    assert (always_compiles(spec), needs_commit(spec)) == (compiles, commit)


def test_a_new_route_is_a_row_and_a_file(monkeypatch):
    class Brew(Route):
        def install(self, context, report):
            raise NotImplementedError

    row = RouteInfo(name="brew", merit="it is poured", install_seconds=1)
    monkeypatch.setattr(routes, "_ROWS", (*routes._ROWS, row))
    monkeypatch.setitem(ROUTE_TABLE, "brew", row)
    file = SimpleNamespace(ROUTE=Brew(row))
    monkeypatch.setitem(sys.modules, "llamalift.provision.routes.brew", file)

    failed = dict.fromkeys(["prebuilt", "docker", "conda", "source"], "it failed")
    choice = choose_route(plan(), facts(), "cuda", failed=failed)

    assert choice.route == "brew"
    assert choice.why.startswith("it is poured")
