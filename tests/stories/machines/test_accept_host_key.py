"""--accept-host-key, on each command that works on a machine that is up."""

import pytest

from tests.support.lab.lab import ENGINE, RPC

pytestmark = pytest.mark.exhaustive

COMMANDS = [
    ["logs"],
    ["ssh"],
    ["push", "stacks"],
    ["pull", "stacks", "--to", "pulled"],
    ["run", "--list"],
    ["chat", "Hello.", "--max-tokens", "2"],
    ["doctor"],
    ["connect", "--format", "ssh-config"],
    ["connect", "--background"],
]


def test_each_command_takes_the_flag_to_its_connections(user, boot):
    host = boot()
    engine = {"install": "existing", "path": ENGINE, "rpc": [RPC]}
    user.write_stack("dev", user.ssh_stack(host, engine=engine))
    user.run("up", "-s", "dev").ok()
    any_host = ["doctor", "--host", f"ubuntu@{host.address}"]
    user.run(*any_host).ok()

    def change_pins():
        another_key = " ".join(user.ssh_key().split()[:2])
        for pins in user.state_folder.rglob("known_hosts"):
            names = [line.split()[0] for line in pins.read_text().splitlines()]
            pins.write_text("".join(f"{name} {another_key}\n" for name in names))

    try:
        for command in [*COMMANDS, any_host]:
            change_pins()
            words = [*command, "-s", "dev"]
            rest = ["--", "true"] if command == ["ssh"] else []
            user.run(*words, *rest).fails(1, "has changed", "--accept-host-key")
            user.run(*words, "--accept-host-key", *rest).ok()
    finally:
        user.run("connect", "-s", "dev", "--close")
