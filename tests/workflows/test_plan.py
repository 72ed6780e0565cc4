"""`plan` and `lock`."""

import pytest

from llamalift.errors import BadInput
from llamalift.project.lockfile import read_lock
from llamalift.values.intent import Intent
from llamalift.workflows.plan import preview_stack, renew_lock
from llamalift.workflows.stack import Stack
from tests.support.gguf.models import write_tiny_model

pytestmark = pytest.mark.usefixtures("cloud")


@pytest.fixture
def stack(project):
    project.lock_file("dev").unlink(missing_ok=True)
    return Stack(project, "dev")


def test_plan_ranks_the_offers_and_changes_nothing(stack, cloud, console):
    result = preview_stack(stack, Intent(), console)
    assert result.offers[0].price == 0.48
    assert (cloud.deployments, stack.project.lock_file("dev").exists()) == ([], False)


def test_a_local_file_counts_as_an_upload(stack, console):
    result = preview_stack(stack, Intent(), console)
    size = (stack.project.root / "tiny.gguf").stat().st_size
    assert (result.download_bytes, result.upload_bytes) == (0, size)


def test_lock_returns_what_it_wrote(stack, console):
    assert renew_lock(stack, Intent(), console) == read_lock(stack.project.lock_file("dev"))


def test_locked_refuses_a_model_that_the_lock_does_not_name(stack, console):
    renew_lock(stack, Intent(), console)
    write_tiny_model(stack.project.root / "other.gguf")
    stack_file = stack.project.stack_file("dev")
    stack_file.write_text(stack_file.read_text().replace("tiny", "other"))
    with pytest.raises(BadInput, match=r"other\.gguf is new"):
        preview_stack(stack, Intent(locked=True), console)
