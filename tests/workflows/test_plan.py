"""`plan` and `lock`."""

import pytest

from llamalift.cli.render.output import Output
from llamalift.cli.render.stack.lock import show_lock
from llamalift.errors import BadInput
from llamalift.project.lockfile import read_lock, update_lock
from llamalift.values.intent import Intent
from llamalift.values.lock import Lock, Observed
from llamalift.workflows.lock import renew_lock
from llamalift.workflows.plan import preview_stack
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
    assert renew_lock(stack, Intent(), console).lock == read_lock(stack.project.lock_file("dev"))


def test_locked_refuses_a_model_that_the_lock_does_not_name(stack, console):
    renew_lock(stack, Intent(), console)
    write_tiny_model(stack.project.root / "other.gguf")
    stack_file = stack.project.stack_file("dev")
    stack_file.write_text(stack_file.read_text().replace("tiny", "other"))
    with pytest.raises(BadInput, match=r"other\.gguf is new"):
        preview_stack(stack, Intent(locked=True), console)


def test_lock_names_a_file_that_has_changed(stack, console):
    old = renew_lock(stack, Intent(), console).lock.resolved.models[0].files[0]
    write_tiny_model(stack.project.root / "tiny.gguf", seed=1)
    result = renew_lock(stack, Intent(), console)
    new = result.lock.resolved.models[0].files[0]
    assert result.changes == [
        ("./tiny.gguf", f"tiny.gguf ({old.sha256[:12]})", f"tiny.gguf ({new.sha256[:12]})")
    ]


def test_lock_says_that_nothing_changed(stack, console, capsys):
    renew_lock(stack, Intent(), console)
    show_lock(Output(), renew_lock(stack, Intent(), console))
    assert capsys.readouterr().out.splitlines()[1:] == ["Nothing changed."]


def test_lock_names_what_it_drops(stack, console):
    renew_lock(stack, Intent(), console)
    update_lock(stack.project.lock_file("dev"), locked=False, observed=Observed(install="docker"))
    result = renew_lock(stack, Intent(), console)
    assert (result.changes, result.dropped) == ([], [("observed.install", "docker", None)])


def test_locks_json_is_still_the_lock(stack, console, capsys):
    show_lock(Output(as_json=True), renew_lock(stack, Intent(), console))
    printed = Lock.model_validate_json(capsys.readouterr().out)
    assert printed == read_lock(stack.project.lock_file("dev"))


def test_lock_mends_a_damaged_file(stack, console):
    stack.project.lock_file("dev").write_text("<<<<<<< HEAD")
    result = renew_lock(stack, Intent(), console)
    assert (result.unreadable, result.lock) == (True, read_lock(result.path))


@pytest.mark.parametrize(
    ("mirror", "count"),
    [("hunter2@x.example", 1), ("x.example/?t=hunter2", 1), ("x.example/simple", 0)],
)
def test_a_token_in_a_mirror_is_warned_of(stack, console, mirror, count):
    with stack.project.stack_file("dev").open("a") as file:
        file.write(f"\nmirrors: {{pypi: 'https://{mirror}'}}\n")
    warnings = "\n".join(preview_stack(stack, Intent(), console).warnings)
    assert warnings.count("mirrors.pypi seems to hold a login or a token") == count
    assert "hunter2" not in warnings
