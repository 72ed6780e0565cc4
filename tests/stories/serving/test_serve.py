"""`serve`, typed in a folder that is no project."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.support import assets
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import free_port


@pytest.fixture
def user(user):
    """The user has a model in their home, and no project."""
    shutil.copy(user.model, user.home)
    user.project = user.home
    return user


def list_models(served):
    login = {"Authorization": f"Bearer {served['api_key']}"}
    answer = httpx.get(f"{served['base_url']}/models", headers=login)
    return [model["id"] for model in answer.json()["data"]]


@pytest.mark.hosts
def test_a_model_is_served_on_this_computer_and_found_from_anywhere(user):
    engine = ["--backend", "cpu", "--set", f"engine.path={assets.conda_server()}"]
    try:
        flags = ["--port", str(free_port()), "--json"]
        served = user.run("serve", "tiny.gguf", *engine, *flags).ok().json
        assert list_models(served) == ["tiny"]
        file = Path(served["file"])
        file.write_text(edited := f"# mine\n{file.read_text()}")
        user.run("serve", "tiny.gguf", "--context", "256").fails(2, "does not overwrite")
        assert file.read_text() == edited
        assert user.run("status", "--json", cwd="/").ok().json["state"] == "ready"
    finally:
        stopped = user.run("down", "--yes", cwd="/")
    assert "Stopped the server" in stopped.ok().text


@pytest.mark.exhaustive
def test_a_declined_offer_leaves_nothing(user, cloud):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    argv = [*user.program, "serve", "tiny.gguf"]
    done = subprocess.run(
        argv, cwd=user.home, env=user.env, stdin=terminal, capture_output=True, text=True
    )
    os.close(keyboard)
    os.close(terminal)
    assert done.returncode == 1
    assert "Rent it for $0.48 an hour" in done.stderr
    assert "will stop itself after 8 h" in done.stderr
    assert cloud.billing == []
    assert not [*user.home.rglob("personal"), *user.state_folder.glob("projects/*")]


@pytest.mark.exhaustive
def test_a_rented_machine_is_kept_when_prices_move_and_flags_change(lab, user, cloud):
    keys = {"engine.path": ENGINE, "engine.rpc": RPC}
    words = ["serve", "tiny.gguf", "--yes", "--json", "--backend", "rpc"]
    words += [f"--set={key}={value}" for key, value in keys.items()]
    try:
        first = user.run(*words).ok().json
        assert list_models(first) == ["tiny"]
        text = Path(first["file"]).read_text()

        cloud.offers[3]["priceHourly"] = 0.10
        again = user.run(*words).ok().json
        assert not again["changed"]
        assert (again["base_url"], again["api_key"]) == (first["base_url"], first["api_key"])

        user.run(*words, "--gpu", "h100").fails(2, "Add --replace")
        assert Path(first["file"]).read_text() == text

        shorter = user.run("serve", "tiny.gguf", "--context", "256", "--json").ok().json
        assert shorter["models"][0]["context"] == 256
        assert [each.id for each in cloud.billing] == [first["machine"]["id"]]
    finally:
        user.run("down", "--yes", cwd="/").ok()
    assert cloud.billing == []


@pytest.mark.exhaustive
def test_a_host_of_ones_own_is_served_through_a_tunnel(user, boot):
    flags = ["--host", f"ubuntu@{boot().address}", "--backend", "cpu", "--json"]
    try:
        served = user.run("serve", "tiny.gguf", "--set", f"engine.path={ENGINE}", *flags).ok().json
        assert list_models(served) == ["tiny"]
    finally:
        user.run("down", "--yes").ok()
