"""`down` with launch records alone, and no Pulumi."""

import pytest

from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.infra.state import PulumiState
from llamalift.project import records
from llamalift.values.intent import Intent
from llamalift.workflows.down.by_id import down_by_id
from llamalift.workflows.down.running import find_running_stack
from llamalift.workflows.down.workflow import DownOptions, down, down_only_running
from llamalift.workflows.stack import Stack
from tests.support.stacks import rent, unknown_to_pulumi

pytestmark = pytest.mark.usefixtures("cloud", "hurried")
YES = Intent(yes=True)


def stopped_ids(result):
    return [outcome.machine.id for outcome in result.outcomes if outcome.is_stopped]


def test_it_stops_every_server_after_one_question(project, cloud, console):
    ids = {rent(project, cloud, name=name).id for name in ("llama", "other")}
    result = down(unknown_to_pulumi(project), Intent(), console, print)
    assert (set(stopped_ids(result)), cloud.billing, records.load(project)) == (ids, [], [])
    assert len(console.questions) == 1


def test_a_stop_is_told_before_the_account_is_listed(project, cloud, console):
    machine, told = rent(project, cloud), []
    down(
        unknown_to_pulumi(project), YES, console, lambda text: told.append((text, len(cloud.calls)))
    )
    ((text, calls_by_then),) = told
    assert text.startswith(f"Stopped {machine.id}")
    assert calls_by_then < len(cloud.calls)


def test_a_refusal_stops_nothing(project, cloud, console):
    rent(project, cloud)
    console.agrees = False
    with pytest.raises(Cancelled):
        down(unknown_to_pulumi(project), Intent(), console, print)
    assert len(cloud.billing) == 1


def test_it_needs_neither_pulumi_nor_a_readable_stack_file(project, cloud, console):
    machine = rent(project, cloud)
    (project.root / "stacks/dev.yaml").write_text("models: [")
    result = down(
        Stack(project, "dev", PulumiState(unreadable="No passphrase.")), YES, console, print
    )
    assert (stopped_ids(result), result.failure) == ([machine.id], None)
    assert console.notes == ["warning: Pulumi's state was not updated. No passphrase."]


def test_an_unreadable_state_is_not_taken_for_a_stopped_stack(project, console):
    with pytest.raises(LlamaliftError, match="down --machine ID"):
        down(Stack(project, "dev", PulumiState(unreadable="No passphrase.")), YES, console, print)


def test_a_mistyped_stack_is_refused(project, console):
    with pytest.raises(BadInput, match="Did you mean dev"):
        down(unknown_to_pulumi(project, "devv"), YES, console, print)


def test_a_protected_machine_is_stopped_only_with_unprotect(project, cloud, console):
    rent(project, cloud, protect=True)
    with pytest.raises(BadInput, match="is protected"):
        down(unknown_to_pulumi(project), YES, console, print)
    down(unknown_to_pulumi(project), YES, console, print, DownOptions(unprotect=True))
    assert cloud.billing == []


def test_one_machines_failure_does_not_keep_the_next_running(project, cloud, console):
    rent(project, cloud, id="of-another-account", account="another")
    other = rent(project, cloud, name="other")
    result = down(unknown_to_pulumi(project), YES, console, print)
    assert (stopped_ids(result), len(result.failures)) == ([other.id], 1)


def test_forget_drops_a_machine_of_another_account(project, cloud, console):
    rent(project, cloud, id="of-another-account", account="another")
    down(unknown_to_pulumi(project), YES, console, print, DownOptions(forget=True))
    assert (records.load(project), len(cloud.billing)) == ([], 1)


def test_it_lists_what_else_bills_on_the_account(project, cloud, console):
    rent(project, cloud)
    stranger = cloud.stranger()
    (item,) = down(unknown_to_pulumi(project), YES, console, print).still_billing.items
    assert stranger.id in item


def test_with_no_name_it_means_the_one_stack_that_has_not_ended(project, cloud):
    rent(project, cloud, "ended")
    cloud.end(cloud.billing[0])
    rent(project, cloud, "live")
    assert find_running_stack(project, YES).name == "live"


def test_with_no_name_several_running_stacks_are_refused(project, cloud, console):
    for stack in ("one", "two"):
        rent(project, cloud, stack)
    with pytest.raises(BadInput, match="one, two"):
        down_only_running(project, YES, console, print, DownOptions())


def test_with_nothing_running_no_stack_is_named(project, console):
    result = down_only_running(project, YES, console, print, DownOptions())
    assert (result.stack, result.outcomes, result.others_may_run) == (None, [], False)


def test_by_id_stops_a_machine_that_no_project_knows(cloud, console):
    stranger = cloud.stranger()
    result = down_by_id(stranger.id, Intent(), console, print, unprotect=False)
    assert (stopped_ids(result), cloud.billing) == ([stranger.id], [])
    assert console.questions == [f"Stop {stranger.id} on quantacloud? That erases its disk."]


def test_by_id_drops_the_record_of_a_known_machine(project, cloud, console):
    down_by_id(rent(project, cloud).id, YES, console, print, unprotect=False)
    assert (cloud.billing, records.load(project)) == ([], [])


def test_by_id_lists_what_bills_when_the_id_is_unknown(cloud, console):
    with pytest.raises(BadInput, match=cloud.stranger().id):
        down_by_id("mistyped", YES, console, print, unprotect=False)


def test_the_files_protect_counts_although_a_variable_is_not_set(project, cloud, console):
    rent(project, cloud)
    text = "machine: {cloud: quantacloud, gpu: '${GPU}', protect: yes}\nmodels: ./tiny.gguf\n"
    (project.root / "stacks/dev.yaml").write_text(text)
    with pytest.raises(BadInput, match="is protected"):
        down(unknown_to_pulumi(project), YES, console, print, DownOptions(unprotect=True))
    assert len(cloud.billing) == 1
