"""Streaming through `llamalift connect`, against a plain `ssh -L` to the same server.

    sudo python -m benchmarks.tunnel [--rounds N]

It needs the test hosts. The model is tiny, so that the tunnel's share of the time is large.
"""

import argparse
import http.client
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.lab.hosts import is_open
from tests.support.lab.lab import ENGINE, Lab
from tests.support.user import User
from tests.support.waiting import until

_PLAIN_PORT = 18080
_TOKENS = 200
_TARGET = 1.5


def stream(port, key):
    """When each piece of one answer came, in ms from the request."""
    body = {"prompt": "Hello.", "max_tokens": _TOKENS, "stream": True, "temperature": 0}
    started, connection = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/completions", json.dumps(body), {"X-Api-Key": key})
    lines = connection.getresponse()
    times = [1000 * (time.perf_counter() - started) for line in lines if b"data: {" in line]
    connection.close()
    assert len(times) >= _TOKENS, "a stream was cut short"
    return times


def measure(port, key):
    alone = stream(port, key)
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda _: stream(port, key), range(16)))
    return {
        "First token": alone[0],
        f"{_TOKENS} tokens": alone[-1],
        "Longest pause between two tokens": max(b - a for a, b in pairwise(alone)),
        f"16 clients, {_TOKENS} tokens each": max(times[-1] for times in together),
    }


def compare(user, host, rounds):
    models = [{"source": "./tiny.gguf", "extra_args": "--threads 1"}]
    engine = {"path": ENGINE, "backend": "cpu"}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, models=models))
    details = user.run("up", "-s", "dev", "--connect", "--json").ok().json
    ports = {"ours": urlsplit(details["base_url"]).port, "plain": _PLAIN_PORT}
    plain = ["ssh", "-F", "none", "-N", "-L", f"{_PLAIN_PORT}:127.0.0.1:8080"]
    plain += ["-i", user.home / ".ssh/id_ed25519", "-o", "StrictHostKeyChecking=accept-new"]
    plain += ["-o", f'UserKnownHostsFile="{user.home}/known"', "-q", f"ubuntu@{host.address}"]
    found = {name: [] for name in ports}
    with subprocess.Popen(plain) as ssh:
        try:
            until(lambda: is_open("127.0.0.1", _PLAIN_PORT), "ssh listens")
            for number in range(rounds):
                # Each goes first in every other round.
                for name in sorted(ports, reverse=bool(number % 2)):
                    found[name].append(measure(ports[name], details["api_key"]))
        finally:
            ssh.terminate()
            user.run("connect", "-s", "dev", "--close")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        user = User(Path(folder, "user"))
        host = lab.host([user.ssh_key()])
        try:
            found = compare(user, host.boot().await_ssh(), rounds)
        finally:
            host.delete()
    print(f"| Median of {rounds}, in ms | `connect` | `ssh -L` | Ratio | Within {_TARGET} |")
    print("|---|---|---|---|---|")
    for what in found["ours"][0]:
        ours, plain = (statistics.median(run[what] for run in runs) for runs in found.values())
        verdict = "yes" if ours <= _TARGET * plain else "no"
        print(f"| {what} | {ours:,.1f} | {plain:,.1f} | {ours / plain:.2f} | {verdict} |")


if __name__ == "__main__":
    main()
