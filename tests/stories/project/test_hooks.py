"""Hooks through the real engine, with a stand-in for the plugin."""

import pytest

from tests.standins import command_plugin
from tests.support import assets
from tests.support.lab.lab import ENGINE, RPC

pytestmark = pytest.mark.exhaustive

ASK = 'curl -sf -H "Authorization: Bearer $LLAMALIFT_API_KEY" "$LLAMALIFT_BASE_URL/models"'


def test_hooks_run_once_for_each_machine_and_never_keep_one(lab, user, cloud, tmp_path):
    (user.project / "scripts").mkdir()
    (user.project / "scripts/warm.sh").write_text(f"{ASK} >>answers; echo $LLAMALIFT_API_KEY")
    hooks = [
        {"push": "scripts", "to": "work"},
        {"remote": "cd work\nsh scripts/warm.sh"},
        {"local": 'echo "$LLAMALIFT_MACHINE" >>machines'},
    ]
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": {"path": ENGINE, "rpc": [RPC]},
        "models": [{"source": "./tiny.gguf", "context": 512}],
        "mirrors": {"command_plugin": tmp_path.as_uri()},
    }

    def up(*more):
        user.write_stack("dev", {**stack, "hooks": [*hooks, *more]})
        return user.run("up", "-s", "dev", "--yes")

    assert "dev.yaml:" in up({"push": "missing"}).fails(1, "no file or folder").stderr
    up().fails(1, "command plugin", "No machine was launched")
    assert cloud.billing == []

    stack["mirrors"]["command_plugin_sha256"] = assets.sha256(command_plugin.publish(tmp_path))
    up().ok()
    (first,) = cloud.billing
    up({"remote": "echo broken; false; true"}).fails(1, "broken", "still billing")
    assert first.host.sh("grep -c '\"tiny\"' /home/ubuntu/work/answers") == "1"

    cloud.end(first)
    up().ok()
    (second,) = cloud.billing
    assert (user.project / "machines").read_text().split() == [first.id, second.id]
    assert '"tiny"' in second.host.sh("cat /home/ubuntu/work/answers")
    key = user.shell("pulumi stack output -s dev api_key --show-secrets").ok().stdout.strip()
    assert not [path for path in user.state.rglob("*.json") if key in path.read_text()]

    second.host.sh("systemctl stop ssh")
    assert "Pulumi could not" not in user.run("down", "--yes").ok().stderr
    assert cloud.billing == []
