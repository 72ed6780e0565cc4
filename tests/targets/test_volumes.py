"""Making a stack's volume and renting beside it, below Pulumi."""

import shutil

import pytest

from llamalift.clouds import lambda_cloud
from llamalift.errors import BadInput, LlamaliftError
from llamalift.folders import state_folder
from llamalift.project.agreement import terms_of
from llamalift.project.project import Project
from llamalift.project.scaffold import write_project
from llamalift.targets.volumes.choice import NoStockBeside, check_attached
from llamalift.targets.volumes.finding import find_volumes, survey_volumes
from llamalift.targets.volumes.records import adopt, recorded_volumes
from llamalift.values.intent import Agreement, ApprovedLaunch, Intent, LeaseTerms
from tests.support.plans import plan
from tests.support.renting import down, hurry, target, up

CREATE = "POST /filesystems"
ON_LAMBDA = {"cloud": "lambda", "volume": True}


@pytest.fixture
def project(doorways, user, monkeypatch):
    hurry(monkeypatch.setattr)
    return Project(user.project)


@pytest.fixture
def name():
    return "lambda"


@pytest.fixture
def cloud(project, clouds, name):
    cloud = clouds(name)
    cloud.intervals = {"any": 0, "launch": 0}
    return cloud


@pytest.fixture
def volume(project, cloud):
    """The volume of a stack that is down. It lies beside Lambda's cheapest machine."""
    volume = up(project, **ON_LAMBDA).volume
    down(project)
    return volume


def sell_out(cloud, region):
    for kind in cloud.kinds.values():
        stock = kind["regions_with_capacity_available"]
        stock[:] = [each for each in stock if each["name"] != region]


@pytest.mark.parametrize("name", ["lambda", "aws", "runpod"])
def test_a_rebuild_gets_the_volume_of_the_first_machine(project, cloud, name):
    first = up(project, cloud=name, volume=True)
    down(project)
    second = up(project, cloud=name, volume=True)
    assert [each.id for each in cloud.volumes] == [first.volume.id] == [second.volume.id]
    assert second.region == first.region == first.volume.region


def test_a_rebuild_on_lambda_lists_the_ssh_keys_once(project, cloud, volume, monkeypatch):
    monkeypatch.setattr(lambda_cloud, "KEYS_FRESH_SECONDS", 600)
    monkeypatch.setattr(lambda_cloud, "_listed_keys", {})
    cloud.calls.clear()
    up(project, **ON_LAMBDA)
    assert cloud.calls.count("GET /ssh-keys") == 1


@pytest.mark.parametrize("name", ["aws"])
def test_a_volume_is_attached_while_ssh_comes_up(project, cloud):
    was_attached = []

    def report(progress):
        if progress.text.startswith("waiting for SSH"):
            was_attached.append("AttachVolume" in cloud.calls)

    up(project, report=report, cloud="aws", volume=True)
    assert was_attached[0]


def test_a_rebuild_passes_over_a_cheaper_machine_elsewhere(project, cloud, volume):
    cloud.kinds["gpu_1x_rtx6000"]["regions_with_capacity_available"] = [{"name": "us-west-1"}]
    assert up(project, **ON_LAMBDA).region == volume.region


def test_a_stack_without_the_key_asks_for_no_volume(project, cloud):
    up(project, cloud="lambda")
    assert not [call for call in cloud.calls if "filesystems" in call]


@pytest.mark.exhaustive
def test_each_stack_has_a_volume_of_its_own(project, cloud, volume):
    assert up(project, "dev.2", **ON_LAMBDA).volume.id != volume.id


def test_the_volume_is_found_when_all_state_is_lost(project, cloud, volume, user):
    shutil.rmtree(state_folder())
    shutil.rmtree(project.private)
    assert up(Project(user.project), **ON_LAMBDA).volume.id == volume.id


@pytest.mark.exhaustive
def test_the_volume_follows_a_checkout_that_is_moved(project, cloud, volume, user):
    moved = Project(user.project.rename(user.project.with_name("moved")))
    assert up(moved, **ON_LAMBDA).volume.id == volume.id


@pytest.mark.exhaustive
def test_a_volume_that_was_deleted_by_hand_is_made_again(project, cloud, volume):
    cloud.volumes.pop().delete()
    assert up(project, **ON_LAMBDA).volume.id == cloud.volumes[0].id != volume.id


@pytest.mark.exhaustive
def test_another_accounts_key_makes_no_second_volume(project, cloud, volume, monkeypatch):
    monkeypatch.setenv("LAMBDA_API_KEY", cloud.OTHER_ACCOUNT["LAMBDA_API_KEY"])
    with pytest.raises(BadInput, match="made by another lambda account"):
        up(project, **ON_LAMBDA)


@pytest.mark.parametrize("fault", ["drop", "500 after"])
def test_a_create_whose_answer_is_lost_is_not_sent_again(project, cloud, fault):
    cloud.faults[CREATE] = [fault]
    assert up(project, **ON_LAMBDA).volume.id == cloud.volumes[0].id
    assert cloud.calls.count(CREATE) == 1


def test_a_create_that_never_arrived_leaves_no_record(project, cloud):
    cloud.faults[CREATE] = ["lost"]
    with pytest.raises(LlamaliftError, match="It made no volume"):
        up(project, **ON_LAMBDA)
    assert (recorded_volumes(project), cloud.billing) == ([], [])


def test_a_new_volume_moves_on_with_a_launch_that_is_refused(project, cloud):
    cloud.faults[cloud.LAUNCH] = [cloud.SOLD_OUT]
    machine = up(project, **ON_LAMBDA)
    assert [each.region for each in cloud.volumes] == [machine.region] == ["us-east-1"]


@pytest.mark.parametrize("name", ["lambda", "aws"])
def test_giving_up_leaves_no_empty_volume(project, cloud, name):
    cloud.faults[cloud.LAUNCH] = [cloud.SOLD_OUT] * 99
    with pytest.raises(LlamaliftError, match="Nothing was rented"):
        up(project, cloud=name, volume=True, max_price=1.3 if name == "lambda" else 0.6)
    assert (cloud.volumes, recorded_volumes(project)) == ([], [])


@pytest.mark.exhaustive
def test_a_launch_that_is_refused_beside_an_old_volume_keeps_it(project, cloud, volume):
    cloud.faults[cloud.LAUNCH] = [cloud.SOLD_OUT] * 9
    with pytest.raises(NoStockBeside, match="--without-volume"):
        up(project, **ON_LAMBDA)
    assert [each.id for each in cloud.volumes] == [volume.id]


@pytest.mark.exhaustive
def test_wait_waits_for_stock_beside_the_volume(project, cloud, volume):
    stock = cloud.kinds["gpu_1x_a6000"]["regions_with_capacity_available"]
    beside = stock.pop()

    def restock(progress):
        if progress.text.startswith("waiting for stock") and not stock:
            stock.append(beside)

    machine = up(project, report=restock, intent=Intent(wait=True), **ON_LAMBDA)
    assert machine.volume.id == volume.id


def test_a_machine_that_went_without_is_not_replaced(project, cloud, volume):
    sell_out(cloud, volume.region)
    machine = up(project, intent=Intent(without_volume=True), **ON_LAMBDA)
    assert (machine.volume, len(cloud.volumes)) == (None, 1)
    assert target(project, machine).why_unsuited(machine, plan(machine=ON_LAMBDA)) is None


@pytest.mark.parametrize("price", [None, 0.01])
def test_yes_to_the_machine_alone_makes_no_volume(project, cloud, price):
    terms = terms_of(plan(machine=ON_LAMBDA))
    launches = {"llama": ApprovedLaunch(terms=terms, price=2, volume_price=price)}
    agreed = Agreement(project=project.ensure_id(), stack="dev", launches=launches, any_other=True)
    with pytest.raises(BadInput, match=r"a month.*not agreed to"):
        up(project, intent=Intent(agreement=agreed), **ON_LAMBDA)
    assert (cloud.volumes, cloud.billing) == ([], [])


def test_a_with_block_makes_no_volume(project, cloud):
    machine = up(project, intent=Intent(lease=LeaseTerms(stack="dev")), **ON_LAMBDA)
    assert (machine.volume, cloud.volumes) == (None, [])


@pytest.mark.exhaustive
def test_a_with_block_uses_the_volume_that_is_there(project, cloud, volume):
    machine = up(project, intent=Intent(lease=LeaseTerms(stack="dev")), **ON_LAMBDA)
    assert machine.volume.id == volume.id


@pytest.mark.exhaustive
def test_a_cloud_with_no_volumes_is_passed_over(project, cloud, clouds):
    clouds("quantacloud")
    assert up(project, cloud=["quantacloud", "lambda"], volume=True).cloud == "lambda"


@pytest.mark.exhaustive
def test_a_region_that_rules_out_the_volume_is_refused(project, cloud, volume):
    with pytest.raises(BadInput, match="rules out a machine beside its volume"):
        up(project, region="us-east-1", **ON_LAMBDA)


def test_the_flag_keeps_a_machine_that_ran_before_the_key_was_added(project, cloud):
    machine, wanted = up(project, cloud="lambda"), plan(machine=ON_LAMBDA)
    settled = target(project, machine, without_volume=True).with_settings(machine, wanted)
    assert "has no volume" in target(project, machine).why_unsuited(machine, wanted)
    assert target(project, machine).why_unsuited(settled, wanted) is None


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["runpod"])
def test_a_volume_that_was_enlarged_under_its_machine_counts_as_it_is(project, cloud):
    machine = up(project, cloud="runpod", volume=20)
    cloud.volumes[0].size = 40
    assert check_attached(project, machine, plan(machine={"cloud": "runpod", "volume": 40})) == []


@pytest.mark.exhaustive
def test_a_colleague_with_the_teams_backend_gets_the_same_volume(project, cloud, tmp_path):
    (tmp_path / "team").mkdir()
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for root in (ours, theirs):
        write_project(root)
        (root / "llamalift.json").write_text(
            f'{{"format": 1, "backend": "file://{tmp_path}/team"}}'
        )
    volume = up(Project(ours), **ON_LAMBDA).volume
    down(Project(ours))
    shutil.rmtree(state_folder())
    assert [each.id for each in survey_volumes(Project(theirs), "dev").own] == [volume.id]


@pytest.mark.exhaustive
def test_another_clone_has_the_volume_only_through_a_shared_machine(project, cloud, tmp_path):
    machine = up(project, **ON_LAMBDA)
    write_project(tmp_path / "clone")
    clone, wanted = Project(tmp_path / "clone"), plan(machine=ON_LAMBDA).machine
    clone.ensure_id()
    found = find_volumes(clone, "dev", wanted)
    assert (found.own, [each.id for each in found.namesakes]) == ([], [machine.volume.id])
    adopt(clone, machine)
    assert [each.id for each in find_volumes(clone, "dev", wanted).own] == [machine.volume.id]
