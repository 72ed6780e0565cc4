"""What the program declares for hooks, by Pulumi's mocks."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from llamalift.infra.driver import command_plugin
from llamalift.infra.properties import plain, secret

pytestmark = pytest.mark.hosts
HOOKS = [
    {"push": "scripts", "to": "~/work"},
    {"push": "scripts/a.sh"},
    {"remote": 'echo "it\'s $LLAMALIFT_API_KEY at $LLAMALIFT_BASE_URL"\necho $PATH'},
    {"local": "notify $LLAMALIFT_HOST"},
]
OFFER = {"cloud": "quantacloud", "id": "o", "gpu": "g", "gpu_name": "G", "gpus": 1, "gpu_mib": 1}
RENTED = {
    "stack": "dev",
    "name": "llama",
    "label": "it",
    "cloud": "quantacloud",
    "id": "m-1",
    "offer": {**OFFER, "price": 1, "region": "r"},
    "address": {"host": "192.0.2.1", "user": "ubuntu"},
    "host_key": "ssh-ed25519 PINNED",
}


@pytest.fixture
def declare(user):
    (user.project / "scripts").mkdir()
    (user.project / "scripts/a.sh").write_text("one")

    def declare(machine=RENTED, **sections):
        stack = {"machine": {"cloud": "quantacloud"}, "models": "./tiny.gguf", "hooks": HOOKS}
        user.write_stack("dev", {**stack, **sections.pop("stack", {}), **sections})
        program = Path(__file__).with_name("mocked.py")
        return user.execute([sys.executable, program, "dev", json.dumps(machine)])

    return declare


def hooks_of(result):
    return [each for each in result.ok().json["resources"] if each["type"].startswith("command:")]


def test_hooks_follow_the_proof_and_each_other_on_the_pinned_key(declare):
    folder, file, remote, local = hooks = hooks_of(declare(packages=["openai"]))
    kinds = ["remote:CopyToRemote"] * 2 + ["remote:Command", "local:Command"]
    assert [hook["type"].removeprefix("command:") for hook in hooks] == kinds
    for number, hook in enumerate(hooks):
        waits_for = " ".join(hook["dependencies"])
        assert "index:Server::" in waits_for
        assert not number or f"hook-{number}" in waits_for
        assert hook["retainOnDelete"]
        assert not hook.get("protect")
        assert "delete" not in hook["object"]
    for hook in (folder, file, remote):
        assert hook["object"]["connection"].keys() == secret(None).keys()
        login = plain(hook["object"]["connection"])
        assert (login["hostKey"], login["privateKey"]) == ("ssh-ed25519 PINNED", "the-ssh-key")
        assert (login["host"], login["user"]) == ("192.0.2.1", "ubuntu")
    assert [hook["object"]["remotePath"] for hook in (folder, file)] == ["work", "a.sh"]
    assert plain(local["object"]["environment"])["LLAMALIFT_HOST"] == "192.0.2.1"

    given = plain(remote["object"])
    said = subprocess.check_output(given["create"], shell=True, input=given["stdin"], text=True)
    assert said.startswith(
        "it's the-api-key at http://127.0.0.1:8080/v1\n/home/ubuntu/.llamalift/it/python/bin:"
    )
    for hook in hooks:
        for value in hook["object"].values():
            assert "the-api-key" not in str(value) or value.keys() == secret(None).keys()


def test_a_rebuild_triggers_all_and_a_change_those_from_it_on(declare, user):
    def triggers(*arguments, **sections):
        return [hook["object"]["triggers"] for hook in hooks_of(declare(*arguments, **sections))]

    def differ(others):
        return [one != other for one, other in zip(first, others, strict=True)]

    first = triggers()
    assert differ(triggers({**RENTED, "id": "m-2"})) == [True] * 4
    changed = [*HOOKS[:2], {"remote": "other"}, HOOKS[3]]
    assert differ(triggers(hooks=changed)) == [False, False, True, True]
    (user.project / "scripts/a.sh").write_text("two")
    assert differ(triggers()) == [True] * 4


def test_a_host_of_ones_own_is_reached_with_ones_own_key_or_refused(declare, user):
    user.ssh_key()
    stack = {"machine": {"cloud": "ssh", "host": "box"}}
    own = {**RENTED, "cloud": "ssh", "offer": None, "address": {"host": "box"}}
    config = "Host box\nHostName 192.0.2.2\nPort 2222\nUser me\nIdentityFile ~/.ssh/id_ed25519\n"
    (user.home / ".ssh/config").write_text(config)
    login = plain(hooks_of(declare(own, stack=stack))[0]["object"]["connection"])
    assert [login[key] for key in ("host", "port", "user")] == ["192.0.2.2", 2222, "me"]
    assert login["hostKey"] == "ssh-ed25519 PINNED"
    assert login["privateKey"] == (user.home / ".ssh/id_ed25519").read_text()

    (user.home / ".ssh/config").write_text(f"{config}ProxyCommand false\n")
    assert "no ProxyCommand" in declare(own, stack=stack).stderr


def test_a_stack_without_hooks_is_free_of_the_plugin(declare, tmp_path, monkeypatch):
    result = declare(hooks=[])
    assert (hooks_of(result), result.json["imported"]) == ([], False)
    assert list(command_plugin.plugin_variables().values()) == ["true"]

    (tmp_path / "pulumi_aws").mkdir()
    (tmp_path / "pulumi_aws/pulumi-plugin.json").write_text('{"resource": true, "name": "aws"}')
    monkeypatch.syspath_prepend(tmp_path)
    assert command_plugin.plugin_variables() == {}
