"""What `up` proposes, asks and refuses before Pulumi runs."""

from dataclasses import fields

import pytest

from llamalift.errors import BadInput, Cancelled, LlamaliftError
from llamalift.plan.offers import NoStock
from llamalift.planner.planning import plan_stack
from llamalift.values.intent import Intent
from llamalift.workflows.billing import mentioning_bills
from llamalift.workflows.stack import Stack
from llamalift.workflows.up import workflow
from llamalift.workflows.up.consent import Consent
from llamalift.workflows.up.proposal import propose_changes
from llamalift.workflows.up.result import UpResult
from llamalift.workflows.up.workflow import up
from tests.support.stacks import rent, state_with, unknown_to_pulumi

pytestmark = pytest.mark.usefixtures("cloud", "hurried")


@pytest.fixture
def propose(project, console):
    def propose(*names, stack=None, machine=None, **flags):
        stack, intent = stack or unknown_to_pulumi(project), Intent(**flags)
        plan = plan_stack(project, "dev", intent=intent, commit=False)
        plan = plan.model_copy(update={"machine": plan.machine.model_copy(update=machine)})
        consent = Consent(stack, intent, console)
        proposal = propose_changes(stack, dict.fromkeys(names or ["llama"], plan), consent)
        return proposal, consent.confirm(proposal.actions, proposal.launches)

    return propose


def test_a_new_machine_is_asked_for_at_its_price(propose, console):
    propose(machine={"max_price": 0.5})
    assert console.questions == ["Rent it for $0.48 an hour?"]


def test_the_agreement_holds_pulumi_to_the_dearest_fallback(propose):
    _, agreement = propose(machine={"max_price": 0.8})
    assert (agreement.launches["llama"].price, agreement.any_other) == (0.79, False)


def test_a_refusal_ends_it(propose, console):
    console.agrees = False
    with pytest.raises(Cancelled):
        propose()


def test_yes_asks_nothing(propose, console):
    assert propose(yes=True)[1].any_other
    assert console.questions == []


def test_one_question_covers_several_servers(propose, console):
    propose("llama", "other", machine={"max_price": 0.5})
    assert console.questions == [
        "Rent llama's machine for $0.48 an hour, and rent other's machine for $0.48 an hour?"
    ]
    assert console.notes[-1] == "In all: 2 machines, for $0.96 an hour."


def test_a_machine_that_suits_is_kept_without_a_question(propose, project, cloud, console):
    rent(project, cloud)
    _, agreement = propose()
    assert (console.questions, agreement.launches) == ([], {})


def test_a_machine_that_has_ended_is_rented_anew(propose, project, cloud):
    rent(project, cloud)
    cloud.end(cloud.billing[0])
    assert list(propose()[1].launches) == ["llama"]


def test_a_replacement_needs_its_flag(propose, project, cloud):
    rent(project, cloud)
    with pytest.raises(BadInput, match="--replace"):
        propose(machine={"gpu": "h100-pcie-80gb"})


def test_a_replacement_names_the_disk_that_it_erases(propose, project, cloud):
    old = rent(project, cloud)
    proposal, _ = propose(machine={"gpu": "h100-pcie-80gb"}, replace=True)
    assert proposal.actions == [f"stop {old}, which erases its disk", "rent it for $2.59 an hour"]


def test_a_server_that_the_program_has_dropped_is_named(propose, project, cloud, console):
    state = state_with(rent(project, cloud), rent(project, cloud, name="other"))
    proposal, _ = propose(stack=Stack(project, "dev", state))
    assert not proposal.keeps_machines
    assert console.notes[0].startswith("The program no longer declares other")


def test_no_stock_is_an_error_without_wait(propose, cloud):
    cloud.offers = []
    with pytest.raises(NoStock):
        propose()


def test_wait_asks_once_and_before_the_wait(propose, cloud, console):
    stock, cloud.offers = cloud.offers, []
    console.confirm = lambda question: (
        console.questions.append(question),
        cloud.offers.extend(stock),
    )
    _, agreement = propose(machine={"max_price": 0.5}, wait=True)
    assert console.questions == [
        "Wait for stock, and rent the cheapest fit for at most $0.50 an hour?"
    ]
    assert console.notes[0].endswith("is in stock on quantacloud.")
    assert agreement.launches["llama"].price == 0.5


def test_any_failure_names_the_machine_that_bills(project, cloud, console):
    machine = rent(project, cloud)
    (project.root / "stacks/dev.yaml").write_text("models: [")
    with pytest.raises(BadInput, match=f"{machine.id} is still billing"):
        up(unknown_to_pulumi(project), Intent(), console)


def test_a_bill_that_pulumis_error_names_is_not_named_again(project, cloud):
    machine, stack = rent(project, cloud), unknown_to_pulumi(project)
    notice = stack.target(machine, Intent()).billing_notice(machine)
    with pytest.raises(LlamaliftError) as raised, mentioning_bills(stack, Intent()):
        raise LlamaliftError(f"The set-up failed.\n{notice}")
    assert str(raised.value).count("still billing") == 1


def test_a_failure_names_a_launch_that_got_no_answer(project, cloud):
    rent(project, cloud, id=None)
    stack = unknown_to_pulumi(project)
    with pytest.raises(LlamaliftError, match="may be billing"), mentioning_bills(stack, Intent()):
        raise LlamaliftError("Something else failed.")


def test_ctrl_c_while_the_tunnel_opens_does_not_hide_the_ready_stack(project, console, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(workflow, "open_tunnel", interrupt)
    ready = UpResult(**{field.name: None for field in fields(UpResult)})
    result = workflow._add_connection(ready, unknown_to_pulumi(project), Intent(), console)
    assert isinstance(result.connect_failure, Cancelled)
