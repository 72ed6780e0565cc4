"""The settings that `connect --format` prints, read back as their clients read them."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from llamalift.cli.render.serving.clients import format_anthropic, format_claude, format_codex
from llamalift.errors import BadInput
from llamalift.workflows.serving.endpoint import Endpoint
from tests.support.machines import changed
from tests.support.plans import plan

TRICKY = "a'b\"c $(exit 1) `d` \\ \x7f \N{LLAMA}\nexport e=f"
ORIGIN = "https://192.0.2.1"


def endpoint(*models, authority=None, **engine):
    usual = plan()
    served = tuple(changed(usual.models[0], **each) for each in models or [{"alias": TRICKY}])
    proof = SimpleNamespace(models=[SimpleNamespace(context=65536)] * len(served))
    whole = changed(usual, models=served, engine=changed(usual.engine, **engine))
    return Endpoint(ORIGIN, TRICKY, whole, proof, authority)


def evaluate(exports, **before):
    show = [sys.executable, "-Sc", "import json, os; print(json.dumps(dict(os.environ)))"]
    argv = ["/bin/sh", "-ec", 'eval "$0"; "$@"', exports, *show]
    return json.loads(subprocess.check_output(argv, env=before))


def test_anthropics_address_has_no_v1_and_the_users_own_token_is_dropped():
    variables = evaluate(format_anthropic(endpoint()), ANTHROPIC_AUTH_TOKEN="mine")
    assert {name: value for name, value in variables.items() if "ANTHROPIC" in name} == {
        "ANTHROPIC_BASE_URL": ORIGIN,
        "ANTHROPIC_API_KEY": TRICKY,
        "ANTHROPIC_MODEL": TRICKY,
    }


def test_claude_code_gets_the_servers_key_in_place_of_the_users():
    variables = evaluate(format_claude(endpoint()), ANTHROPIC_API_KEY="mine")
    assert (variables["ANTHROPIC_AUTH_TOKEN"], variables["ANTHROPIC_API_KEY"]) == (TRICKY, "")


def test_claude_code_does_all_its_work_with_the_model_that_has_tools():
    variables = evaluate(format_claude(endpoint({"alias": "a"}, {"alias": "b", "tools": True})))
    assert {value for name, value in variables.items() if name.endswith("_MODEL")} == {"b"}
    assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "65536"


@pytest.mark.parametrize("render", [format_anthropic, format_claude])
def test_a_member_trusts_the_gateways_certificate(render):
    variables = evaluate(render(endpoint(authority=Path("/my certificate"))))
    assert variables["NODE_EXTRA_CA_CERTS"] == "/my certificate"


def test_codex_gets_toml_in_which_each_name_stays_text():
    settings = pytest.importorskip("tomllib").loads(format_codex(endpoint(), "my.dev"))
    provider = settings["model_providers"][settings["model_provider"]]
    assert (settings["model"], provider["experimental_bearer_token"]) == (TRICKY, TRICKY)
    assert (provider["base_url"], provider["wire_api"]) == (f"{ORIGIN}/v1", "responses")


def test_a_stack_that_cannot_chat_is_refused():
    with pytest.raises(BadInput, match="Claude Code needs a model that chats"):
        format_claude(endpoint({"embedding": True}))


def test_the_bindings_are_refused():
    with pytest.raises(BadInput, match="Codex needs llama-server"):
        format_codex(endpoint(server="llama-cpp-python"), "dev")
