"""`push` and `pull` against plain `ssh`, each timed as a whole command. It needs root.

python -m benchmarks.copying [--runs N] [--scale X] [--all]
"""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.rebuild.payloads import noise
from benchmarks.rebuild.results import Results
from benchmarks.rebuild.stage import BYTES_A_SECOND
from tests.support import assets
from tests.support.lab import hosts
from tests.support.lab.lab import ENGINE, RPC, Lab
from tests.support.user import User

# For each link, its payloads' counts of files and bytes in each.
_SMALL_FILES = {"10,000 files of 20 kB": (10_000, 20_000)}
_PAYLOADS = {
    "open": {"1 file of 1 GB": (1, 1_000_000_000), **_SMALL_FILES},
    "200 Mbit/s": {"1 file of 250 MB": (1, 250_000_000), **_SMALL_FILES},
}
_TARGET_CASE = ("push 10,000 files of 20 kB", "open")
_TARGET = 1.3
_TBF = ["root", "tbf", "rate", f"{BYTES_A_SECOND}bps", "burst", "256kb", "latency", "50ms"]
_BLOCK = 1 << 26


def _scaled(count, size, scale):
    return (count, int(size * scale)) if count == 1 else (int(count * scale), size)


def _write(folder, count, size):
    shutil.rmtree(folder, ignore_errors=True)
    for number in range(count):
        path = folder / str(number // 100) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            for start in range(0, size, _BLOCK):
                file.write(noise(min(_BLOCK, size - start), seed=number + start))


def _time(user, host, way, contender, log):
    trust = f"-o 'UserKnownHostsFile=\"{user.home}/known\"' -o StrictHostKeyChecking=accept-new"
    ssh = f"ssh -F none -i '{user.home}/.ssh/id_ed25519' {trust} ubuntu@{host.address}"
    commands = {
        ("push", "ssh"): ["sh", "-c", f"tar -c data | {ssh} tar -x"],
        ("pull", "ssh"): ["sh", "-c", f"{ssh} tar -c data | tar -x"],
    }
    if contender != "unchanged":
        if way == "push":
            host.sh("rm -rf /home/ubuntu/data")
        else:
            shutil.rmtree(user.project / "data")
    argv = commands.get((way, contender), [*user.program, way, "data", "-s", "dev"])
    log.start()
    seconds = log.run(argv, cwd=user.project, env=user.env)
    count = "find data -type f -printf '%s\\n' | awk '{n++; s += $1} END {print n, s}'"
    here = assets.run("sh", "-c", count, cwd=user.project).strip()
    assert here == host.sh(f"cd /home/ubuntu; {count}"), "the two ends differ"
    return {"seconds": seconds}


def _measure(lab, results, links, runs, scale):
    user = User(lab.folder / "user")
    host = lab.host([user.ssh_key()])
    lab.callback(host.delete)
    host.boot().await_ssh()
    user.write_stack("dev", user.ssh_stack(host, engine={"path": ENGINE, "rpc": [RPC]}))
    user.run("up", "-s", "dev").ok()
    for link, payloads in links.items():
        if link != "open":
            assets.run("tc", "qdisc", "add", "dev", host._link, *_TBF)
            inside = ["nsenter", "--target", host._init, "--net"]
            assets.run(*inside, "tc", "qdisc", "add", "dev", "eth0", *_TBF)
        for name, (count, size) in payloads.items():
            _write(user.project / "data", *_scaled(count, size, scale))
            for way in ("push", "pull") * runs:
                for contender in ("ssh", "llamalift", "unchanged"):
                    measure = partial(_time, user, host, way, contender)
                    results.record(f"{way} {name}", link, contender, measure)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.copying", description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="for trials: less than 1")
    parser.add_argument("--all", action="store_true", help="add large files and a slow link")
    options = parser.parse_args()
    links = _PAYLOADS if options.all else {"open": _SMALL_FILES}
    runs, scale = options.runs, options.scale
    if obstacle := hosts.obstacle():
        sys.exit(f"Cannot measure here: {obstacle}.")
    results = Results(assets.CACHE / "bench/copying.jsonl", scale, False)
    assets.CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=assets.CACHE) as folder, Lab(Path(folder)) as lab:
        _measure(lab, results, links, runs, scale)
    rows = {
        (case, link, contender): each
        for (case, link, contender), each in results.latest(runs).items()
        if case.partition(" ")[2] in links.get(link, ())
    }
    if any("error" in row for each in rows.values() for row in each):
        sys.exit("A run failed.")
    title = f"median seconds, at scale {scale:g}"
    print(f"\n{title:<42}{'ssh':>8}{'llamalift':>11}{'ratio':>7}{'unchanged':>11}")
    ratios = {}
    for case, link in dict.fromkeys(key[:2] for key in rows):
        theirs, ours, again = (
            median(row["seconds"] for row in rows[case, link, contender])
            for contender in ("ssh", "llamalift", "unchanged")
        )
        print(f"{f'{case}, {link}':<42}{theirs:8.1f}{ours:11.1f}{ours / theirs:7.2f}{again:11.1f}")
        ratios[case, link] = ours / theirs
    ratio = ratios[_TARGET_CASE]
    verdict = "met" if ratio <= _TARGET else "MISSED"
    print(f"\n{verdict}: a push of small files takes {ratio:.2f} x, and the target is {_TARGET} x")


if __name__ == "__main__":
    main()
