import os
from concurrent.futures import ThreadPoolExecutor

from pulumi.automation import CommandError

from llamalift.bench.run import command
from llamalift.files import is_locked
from tests.support.waiting import until

DEAF = """\
#!/bin/sh
[ "$1" = version ] && exit
trap '' INT
sleep 600 &
touch listening
wait
"""


def test_an_up_that_ignores_its_interrupt_is_killed_with_its_plugin(tmp_path, monkeypatch):
    (tmp_path / "pulumi").write_text(DEAF)
    (tmp_path / "pulumi").chmod(0o755)
    monkeypatch.setattr(command, "_TIME_TO_END", 0)
    pulumi = command.Command({"PATH": f"{tmp_path}:{os.defpath}"}, tmp_path / "mark")
    with ThreadPoolExecutor() as pool:
        up = pool.submit(pulumi.run, ["up"], str(tmp_path), {})
        until((tmp_path / "listening").exists, "it runs")
        until(lambda: pulumi.interrupt_up() or up.done(), "it has ended")
    assert isinstance(up.exception(), CommandError)
    until(lambda: not is_locked(tmp_path / "mark"), "its child has ended too")
