"""`status` of a rented machine that is up, in turns with an empty Pulumi program. It needs root.

python -m benchmarks.status [--runs N]
"""

import argparse
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.rebuild.overhead import EmptyProgram
from benchmarks.rebuild.results import Results
from tests.standins import machine
from tests.standins.quantacloud import QuantaCloud
from tests.support import assets
from tests.support.lab import hosts
from tests.support.lab.lab import ENGINE, RPC, Lab
from tests.support.user import User

_TARGET = 0.5
_STACK = {
    "machine": {"cloud": "quantacloud", "gpu": "rtx-a6000", "max_price": 1},
    "engine": {"path": ENGINE, "rpc": [RPC]},
    "models": [{"source": "./tiny.gguf"}],
    "guard": {"max_hours": 4, "idle_minutes": 60, "enforce": "host"},
}


@contextmanager
def rented_stack(lab):
    """Yield a user whose stack `dev` serves on a guarded machine, and the cloud's stand-in."""
    files = {**machine.nvidia_smi(), **machine.cloud_init()}
    with QuantaCloud(hosts.BRIDGE, partial(lab.host, files=files)) as cloud:
        user = User(lab.folder / "user")
        user.env |= cloud.variables
        user.write_stack("dev", _STACK)
        user.run("up", "-s", "dev", "--yes").ok()
        yield user, cloud


def _time_status(user, cloud, log):
    calls_before = len(cloud.calls)
    log.start()
    argv = [*user.program, "status", "-s", "dev", "--json"]
    seconds = log.run(argv, cwd=user.project, env=user.env)
    assert len(cloud.calls) > calls_before, "the cloud was not asked"
    said = log.path.read_text()
    assert '"state": "ready"' in said, "the server is not ready"
    assert '"idle_seconds_left": null' not in said, "the host's guard was not asked"
    return {"seconds": seconds}


def _time_empty(program, log):
    log.start()
    return {"seconds": program.up(log)}


def _measure(lab, results, runs):
    with rented_stack(lab) as (user, cloud):
        empty = EmptyProgram(user, results.log("empty program"))
        for _ in range(runs):
            results.record("status", None, "llamalift", partial(_time_status, user, cloud))
            results.record("status", None, "empty program", partial(_time_empty, empty))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.status", description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    runs = parser.parse_args().runs
    if obstacle := hosts.obstacle():
        sys.exit(f"Cannot measure here: {obstacle}.")
    results = Results(assets.CACHE / "bench/status.jsonl", 1.0, False)
    assets.CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=assets.CACHE) as folder, Lab(Path(folder)) as lab:
        _measure(lab, results, runs)
    rows = results.latest(runs)
    if any("error" in row for each in rows.values() for row in each):
        sys.exit("A run failed.")
    ours, empty = (
        median(row["seconds"] for row in rows["status", None, contender])
        for contender in ("llamalift", "empty program")
    )
    verdict = "met" if ours < _TARGET * empty else "MISSED"
    print(f"\nstatus {ours:.2f} s, an empty Pulumi program {empty:.2f} s (medians of {runs})")
    print(f"{verdict}: {ours / empty:.2f} x the empty program, and the target is under {_TARGET} x")


if __name__ == "__main__":
    main()
