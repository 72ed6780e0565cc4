"""What is refused before anything is rented."""

import sys
from pathlib import Path

import pytest

from llamalift.values.clouds import CLOUDS
from tests.support.gguf.hollow import write_hollow
from tests.support.gguf.models import write_hollow_qwen3, write_tiny_safetensors

ROOT = Path(__file__).parents[2]
LONG_CONTEXT = {"qwen3.context_length": 262144}
AUTO = "docker"  # this Hub has no prebuilt programs, so `install: auto` foresees the next route
RENTED = {"machine": {"cloud": "quantacloud"}, "models": "./tiny.gguf"}


def written(user):
    """Headers are cached."""
    cache = Path(user.env["XDG_CACHE_HOME"])
    return {p for p in user.project.parent.rglob("*") if not p.is_relative_to(cache)}


@pytest.mark.parametrize("stack", sorted(path.stem for path in ROOT.glob("stacks/*.yaml")))
def test_every_shipped_stack_plans_and_nothing_is_written(user, hub, clouds, tmp_path, stack):
    rents_container = stack in CLOUDS
    clouds(stack if rents_container else "quantacloud")
    for size in ("8B", "32B"):
        model = write_hollow_qwen3(tmp_path / f"Qwen3-{size}-Q4_K_M.gguf", size)
        hub.publish(f"Qwen/Qwen3-{size}-GGUF", {model.name: model, "m-Q8_0.gguf": user.model})
    coder = write_hollow(tmp_path / "coder-Q4_K_M.gguf", "Qwen3-8B", keys=LONG_CONTEXT)
    hub.publish("unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF", {coder.name: coder})
    folder = write_tiny_safetensors(tmp_path / "smol", max_position_embeddings=8192)
    hub.publish("HuggingFaceTB/SmolLM2-135M-Instruct", {p.name: p for p in folder.iterdir()})
    before = written(user)

    plan = user.run("plan", "-s", stack, "--json").ok().json

    expected = {
        "local": (1, "conda"),
        "dev": (4608, AUTO),
        "qwen3-8b": (18432, AUTO),
        "qwen3-32b": (24576, AUTO),
        "coder": (19584, AUTO),
        "source": (4608, "source"),
        "docker": (24576, "docker"),
        "runpod": (9216, AUTO),
        "vast": (9216, AUTO),
        "wheel": (1152, "wheel"),
    }
    assert (plan["models"][0]["kv_mib"], plan["install"]) == expected[stack]
    card = "rtx-4090" if rents_container else "rtx-a6000"
    assert [offer["gpu"] for offer in plan["offers"][:1]] == [card] * (stack != "local")
    assert written(user) == before


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("changes", "env", "code", "message"),
    [
        ({"machine": {"cloud": "quantacloud", "gpus_": 1}}, {}, 2, "Did you mean gpus?"),
        ({}, {"QUANTACLOUD_API_KEY": None}, 2, "QUANTACLOUD_API_KEY is not set"),
        ({}, {"QUANTACLOUD_API_KEY": "wrong"}, 2, "rejects QUANTACLOUD_API_KEY"),
        ({"models": "Qwen/Qwen3-8B-GGUG"}, {}, 2, "no repository Qwen/Qwen3-8B-GGUG"),
        ({}, {}, 1, "balance is $0.10, and a launch takes the first hour, $0.48"),
    ],
)
def test_bad_input_is_refused_by_the_cli_and_by_plain_pulumi(
    user, hub, cloud, changes, env, code, message
):
    cloud.balance = 0.1
    user.write_stack("dev", {**RENTED, **changes})
    refused = user.run("up", "-s", "dev", "--yes", "--json", env=env).fails(code, message)
    assert message in refused.json["error"]
    plain = user.shell("pulumi up -s dev --yes", env=env)
    plain.fails(255, message)
    assert cloud.deployments == []
    assert user.run("down").ok().stdout == "No stack is running.\n"


def test_with_no_terminal_spending_takes_yes(user, cloud):
    user.write_stack("dev", RENTED)
    user.run("up", "-s", "dev").fails(
        2, "RTX A6000", "$0.48 an hour", "--yes", "Nothing was rented"
    )
    assert cloud.deployments == []


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["up", "-s", "deb"], 2, "stacks/deb.yaml"),
        (["down", "-s", "locall"], 2, "Did you mean local?"),
        (["up", "-s", "../x"], 2, "not a stack's name"),
        (["status", "-C", "/"], 2, "llamalift init"),
        (["down", "-C", "/"], 2, "`serve` starts a server without one"),
        (["connect"], 1, "is not up"),
        (["logs", "-s", "dev"], 1, "is not up"),
    ],
)
def test_a_command_that_cannot_work_says_why(user, words, code, message):
    user.run(*words).fails(code, message)


@pytest.mark.parametrize(
    ("words", "said"), [(["--help"], "connect"), (["doctor", "--log", "Pulumi.yaml"], "unknown")]
)
def test_light_commands_load_no_cloud_ssh_or_pulumi_library(user, words, said):
    imports = user.execute([sys.executable, "-X", "importtime", "-m", "llamalift", *words])
    assert said in imports.stdout
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert not loaded & {"pulumi", "grpc", "fabric", "paramiko", "httpx", "numpy"}
