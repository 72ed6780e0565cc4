"""A template, sampling and other files of the project, from the stack file to a real server."""

import httpx
import numpy as np
import pytest
from gguf import GGUFWriter

from llamalift.plan.routes.versions import PINNED_IMAGE
from tests.support.lab.registry import Registry
from tests.support.local import write_cpu_stack

pytestmark = pytest.mark.exhaustive

TEMPLATE = (
    "{% for m in messages %}WORD {{ m.content }}\r\n{% endfor %}"
    "{% if enable_thinking is false %}QUICK{% endif %}"
)
HELLO = [{"role": "user", "content": "hi"}]


@pytest.fixture
def stack(user):
    yield write_cpu_stack(user)
    user.run("down", "-s", "local")


def write_template(user, word, more=""):
    (user.project / "my chat.jinja").write_text(TEMPLATE.replace("WORD", word) + more, "utf-16")


def write_control_vector(path):
    writer = GGUFWriter(path, "controlvector")
    writer.add_tensor("direction.1", np.full(128, 0.01, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prompt_of(user, **body):
    details = user.run("connect", "-s", "local", "--json").ok().json
    url = f"{details['base_url'].removesuffix('/v1')}/apply-template"
    login = {"Authorization": f"Bearer {details['api_key']}"}
    return httpx.post(url, json={"messages": HELLO, **body}, headers=login).json()["prompt"]


def copies(user):
    return [path.read_text() for path in user.home.rglob("texts/*/my_chat.jinja")]


@pytest.mark.hosts
def test_an_edited_template_is_served(user, stack):
    write_template(user, "FIRST")
    settings = {"template": "my chat.jinja", "sampling": {"temperature": 0.3}, "reasoning": False}
    stack["models"][0] |= settings
    user.write_stack("local", stack)
    proof = user.run("up", "-s", "local", "--json").ok().json["proof"]
    assert (proof["template"], proof["sampling"]) == ("my chat.jinja", {"temperature": 0.3})

    write_template(user, "SECOND")
    (change,) = user.run("plan", "-s", "local", "--json").ok().json["changes"]
    assert (change["key"], change["effect"]) == ("models[0].template", "restart")
    user.run("up", "-s", "local").ok()
    assert prompt_of(user) == "SECOND hi\nQUICK"
    assert ["SECOND" in text for text in copies(user)] == [True]


def test_the_last_good_server_comes_back_with_its_own_template(user, stack):
    write_template(user, "FIRST")
    stack["models"][0]["extra_args"] = ["--chat-template-file", "my chat.jinja"]
    user.write_stack("local", stack)
    user.run("up", "-s", "local").ok()
    write_template(user, "SECOND", "{{ raise_exception('no') }}")
    user.run("up", "-s", "local").fails(1, "chat template", "The last good server was put back")
    assert prompt_of(user).startswith("FIRST hi")


def test_each_model_behind_a_router_gets_its_own(user, stack):
    write_template(user, "OWN")
    write_control_vector(user.project / "calm; 1.gguf")
    (model,) = stack["models"]
    stack["models"] = [
        {**model, "alias": "a", "template": "my chat.jinja", "reasoning": 64},
        {**model, "alias": "b", "template": "llama3", "sampling": {"top_k": 7, "seed": 4294967294}},
        {**model, "alias": "c", "extra_args": ["--control-vector-scaled", "calm; 1.gguf:0.5"]},
    ]
    user.write_stack("local", stack)
    proofs = user.run("up", "-s", "local", "--json").ok().json["proof"]["models"]
    assert proofs[1]["sampling"] == {"top_k": 7, "seed": 4294967294}
    assert prompt_of(user, model="a") == "OWN hi\n"
    assert prompt_of(user, model="b").startswith("<|start_header_id|>user")


def write_model_with_files(user):
    """Return an entry that names a text, and a binary file within a flag's value."""
    write_template(user, "OWN")
    write_control_vector(user.project / "calm.gguf")
    files = {"template": "my chat.jinja", "extra_args": "--control-vector-scaled calm.gguf:0.5"}
    return {"source": "./tiny.gguf", "context": 512, **files}


def test_the_files_reach_a_slurm_job(cluster, user):
    model = write_model_with_files(user)
    user.write_stack("dev", cluster.stack(engine={"backend": "cpu"}, models=model))
    proof = user.run("up", "-s", "dev", "--yes", "--json").ok().json["proof"]
    assert proof["template"] == "my chat.jinja"
    user.run("down").ok()


def test_the_files_reach_a_container(lab, boot, user):
    model = write_model_with_files(user)
    with Registry(lab) as registry:
        registry.publish(f"server-{PINNED_IMAGE}")
        engine = {"install": "docker", "backend": "cpu"}
        stack = user.ssh_stack(boot(), engine=engine, mirrors=lab.mirrors, models=model)
        user.write_stack("dev", stack)
        proof = user.run("up", "-s", "dev", "--json").ok().json["proof"]
    assert (proof["install"], proof["template"]) == ("docker", "my chat.jinja")
