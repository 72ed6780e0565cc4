"""What `plan` and `up` say of a rented server that runs."""

import pytest

from llamalift.errors import BadInput
from llamalift.infra.driver.workspace import Workspace
from llamalift.infra.hook_digests import chain_digests
from llamalift.infra.properties import KEYS, MACHINE, SERVER
from llamalift.planner.planning import plan_stack
from llamalift.spec.sections.work import HookSpec
from llamalift.values.intent import Intent
from llamalift.workflows.plan import preview_stack
from llamalift.workflows.stack import Stack
from llamalift.workflows.up.consent import Consent
from llamalift.workflows.up.proposal import propose_changes
from tests.support import assets
from tests.support.gguf.models import write_tiny_model
from tests.support.stacks import rent, resource

MODEL_PROOF = {
    **dict.fromkeys(("alias", "path", "verdict", "prompt", "answer"), ""),
    **dict.fromkeys(("context", "gpu_memory_mib", "tokens", "tokens_per_second"), 0),
    "weights_mib": {},
    "kv_mib": {},
}
PROOF = {**MODEL_PROOF, "models": [], "backend": "cuda", "install": "docker", "pid": 1, "stamp": ""}


@pytest.fixture
def resources(project, cloud, monkeypatch):
    """Pulumi's state of the stack `dev`, as if it had been set up from its file."""
    machine = rent(project, cloud).plain()
    plan = plan_stack(project, "dev", intent=Intent(), commit=True)
    inputs = {"machine": machine, "plan": plan.plain(), "api_key": "generated", "team": {}}
    resources = [
        resource(KEYS, "llama", outputs={"api_key": "generated"}),
        resource(MACHINE, "llama", outputs={"machine": machine}),
        resource(SERVER, "llama", inputs=inputs, outputs={"ready": True, "proof": PROOF}),
    ]
    monkeypatch.setenv("PATH", str(assets.pulumi()), prepend=":")
    monkeypatch.setattr("llamalift.infra.driver.workspace.read_checkpoint", lambda *_: None)
    monkeypatch.setattr(Workspace, "deployment", lambda self, stack: {"resources": resources})
    return resources


@pytest.fixture
def preview(project, resources, console):
    def preview(more="", machine="", model="./tiny.gguf"):
        text = f"machine: {{cloud: quantacloud, {machine}}}\nmodels: {model}\n{more}"
        project.stack_file("dev").write_text(text)
        return preview_stack(Stack(project, "dev"), Intent(), console)

    return preview


def effects(result):
    return {change.key: change.effect for change in result.comparison.changes}


def test_a_stack_that_is_as_it_was_keeps_its_machine(preview, cloud):
    result = preview()
    assert (effects(result), result.comparison.kept_machine.id) == ({}, cloud.billing[0].id)


def test_a_file_of_this_computer_has_to_reach_a_rented_host(preview, project):
    size = write_tiny_model(project.root / "tiny.gguf", seed=1).stat().st_size
    (change,) = preview().comparison.changes
    assert (change.key, change.effect) == ("models[0].sha256", "download")
    assert change.download_bytes == size


def test_a_new_machine_needs_no_flag_to_be_planned(preview):
    result = preview(machine="gpu: h100-pcie-80gb")
    assert (effects(result), result.offer.price) == ({"machine.gpu": "replace"}, 2.59)


def test_a_machine_that_stays_needs_no_offer(preview):
    result = preview(machine="max_price: 0.01")
    assert (result.offers, result.offer.price) == ([], 0.48)


def test_a_machine_that_has_ended_is_not_compared(preview, cloud):
    cloud.end(cloud.billing[0])
    result = preview("server: {port: 9000}")
    assert (result.comparison.machine, effects(result)) == (None, {})


def test_a_new_key_takes_a_restart_and_does_not_show(preview):
    (change,) = preview("server: {api_key: hunter2-hunter2}").comparison.changes
    assert (change.key, change.effect) == ("server.api_key", "restart")
    assert "hunter2" not in repr(change)


def test_a_key_that_the_planner_lacks_is_a_warning(preview):
    result = preview("server: {api_key: $NOT_EXPORTED, port: 9000}")
    assert effects(result) == {"server.port": "restart"}
    assert "NOT_EXPORTED is not set" in result.warnings[-1]


def test_a_hook_shows_only_if_it_will_run(preview, project, resources):
    (digest,) = chain_digests(project, [HookSpec(remote="one")])
    ran = resource("command:remote:Command", "llama-hook-1", inputs={"triggers": ["it", digest]})
    resources.append(ran)
    result = preview("hooks: [{remote: one}, {remote: TOKEN=hunter2 two}]")
    assert effects(result) == {"hooks[1]": "reload"}
    assert "hunter2" not in repr(result.comparison)


def test_with_no_pulumi_plan_says_that_it_cannot_compare(preview, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = preview("server: {port: 9000}")
    assert effects(result) == {}
    assert "not compared with what runs" in result.warnings[-1]


def test_with_no_passphrase_plan_says_that_it_cannot_compare(preview, project):
    checkpoint = project.ensure_state() / "pulumi/.pulumi/stacks/llamalift/dev.json"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_text("{}")
    assert "passphrase of this project's state is lost" in preview().warnings[-1]


def test_plan_says_when_the_machine_stops(preview):
    assert "after 8 h" in preview("guard: {max_hours: 8, enforce: host}").stop


def test_up_shows_the_key_for_which_it_is_refused(preview, project, console):
    plan = preview(machine="gpu: h100-pcie-80gb").plan
    stack = Stack(project, "dev")
    with pytest.raises(BadInput, match="--replace"):
        propose_changes(stack, {"llama": plan}, Consent(stack, Intent(), console))
    assert console.notes[-1].endswith("machine.gpu  a new machine  auto -> h100-pcie-80gb")


def test_the_fronts_members_cost_no_restart(preview):
    result = preview("front: {listen: ':8443', members: ana}")
    keys = ("front.listen", "front.members", "front.tls")
    assert effects(result) == dict.fromkeys(keys, "reload")
