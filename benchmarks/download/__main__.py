"""Times the agent's download and hash on loopback, against each of its jobs alone and the peers.

It needs Linux, curl, openssl and aria2c, and no root. It exits 1 when a target is missed.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import median

from benchmarks.download import contenders, hub
from tests.support import assets

OVER_FLOOR = 1.25
MEMORY_MB = 100
_FLOORS = {
    "fetching alone": contenders.fetch_alone,
    "hashing alone": contenders.hash_alone,
    "writing alone": contenders.write_alone,
}
_PEERS = {
    "aria2c": contenders.aria2c,
    "hf-xet": contenders.hf_xet,
    "hf-xet-fast": contenders.hf_xet_fast,
    "hf-http": contenders.hf_http,
}
_sha256_of = cache(contenders.sha256_of)


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.download", description=__doc__)
    parser.add_argument("--gb", type=float, nargs="+", default=[5], help="the models' sizes")
    parser.add_argument("--parts", type=int, nargs="+", default=[1, 3], help="files in a model")
    parser.add_argument("--schemes", nargs="+", choices=["https", "http"], default=["https"])
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=["aria2c", "hf-xet"])
    parser.add_argument("--runs", type=int, default=3, help="of llamalift and of each floor")
    parser.add_argument("--peer-runs", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=assets.CACHE, help="where to download to")
    options = parser.parse_args()
    if min(*options.gb, *options.parts, options.runs) <= 0:
        parser.error("--gb, --parts and --runs must be above 0")
    return options


def _check(options):
    for program in ("curl", "openssl", *({"aria2c"} & set(options.peers))):
        if not shutil.which(program):
            sys.exit(f"Cannot measure without {program}. Install it.")
    options.folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(options.folder).free / 1e9
    if max(options.gb) + 1 > free:
        sys.exit(f"{options.folder} has only {free:.0f} GB free. Lower --gb, or give a --folder.")
    if any(peer.startswith("hf") for peer in options.peers):
        contenders.install_hf()


def _make_certificate(folder):
    path = folder / "certificate.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", path]
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    # Xet's client refuses a server whose certificate is an authority's.
    leaf = ["-addext", "basicConstraints=critical,CA:FALSE"]
    assets.run("openssl", "req", "-x509", *key, *names, *leaf, "-out", path)
    return path


def _model(gb, parts):
    size = max(1, round(gb * 1e9 / parts / hub.CHUNK)) * hub.CHUNK
    names = [f"model-{number + 1:05}-of-{parts:05}.gguf" for number in range(parts)]
    return [{"name": name, "size": size, "sha256": _sha256_of(size)} for name in names]


def _measure(files, scheme, certificate, options):
    """Return each contender's results. They take turns, so that a slow minute falls on all."""
    results = defaultdict(list)
    with hub.serve(files, certificate if scheme == "https" else None) as url:
        for run in range(options.runs):
            turns = {**_FLOORS, "llamalift": contenders.llamalift}
            if run < options.peer_runs:
                turns.update({name: _PEERS[name] for name in options.peers})
            for name, contender in turns.items():
                with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                    os.sync()
                    trial = contenders.Trial(files, url, Path(folder), certificate)
                    results[name].append(contender(trial))
    return results


def _report(gb, results):
    """Print one case's table and targets, and return whether all are met."""
    seconds = {name: median(run.seconds for run in runs) for name, runs in results.items()}
    slowest = max(_FLOORS, key=seconds.get)
    row = "  {:<15}{:>9}{:>16}{:>7}{:>9}{:>13}{:>7}{:>9}".format
    print(row("", "median s", "range s", "MB/s", "x floor", "unchecked s", "CPU s", "peak MB"))
    for name, runs in results.items():
        times = [run.seconds for run in runs]
        cells = [f"{seconds[name]:.2f}", f"{min(times):.2f} to {max(times):.2f}"]
        cells += [f"{gb * 1000 / seconds[name]:.0f}", f"{seconds[name] / seconds[slowest]:.2f}"]
        cells += [_cell(runs, "unchecked", median, 2), _cell(runs, "cpu", median, 1)]
        print(row(name, *cells, _cell(runs, "peak_mb", max, 0)).rstrip())

    ratio = seconds["llamalift"] / seconds[slowest]
    peak = max(run.peak_mb or 0 for run in results["llamalift"])
    targets = {f"at most {OVER_FLOOR} x {slowest}: {ratio:.2f} x": ratio <= OVER_FLOOR}
    if peak:
        targets[f"under {MEMORY_MB} MB of memory: {peak:.0f} MB"] = peak < MEMORY_MB
    for peer in filter(_PEERS.__contains__, results):
        ratio = seconds["llamalift"] / seconds[peer]
        targets[f"ahead of {peer}: {ratio:.2f} x"] = ratio < 1
    for text, is_met in targets.items():
        print(f"  {'met' if is_met else 'MISSED':<8}{text}", flush=True)
    return all(targets.values())


def _cell(runs, figure, combine, digits):
    values = [getattr(run, figure) for run in runs if getattr(run, figure) is not None]
    return f"{combine(values):.{digits}f}" if values else ""


def main():
    options = _options()
    _check(options)
    met = []
    with tempfile.TemporaryDirectory() as folder:
        certificate = _make_certificate(Path(folder))
        for gb in options.gb:
            for parts in options.parts:
                for scheme in options.schemes:
                    shape = "one file" if parts == 1 else f"{parts} parts"
                    print(f"\n{gb:g} GB in {shape}, over {scheme}", flush=True)
                    results = _measure(_model(gb, parts), scheme, certificate, options)
                    met.append(_report(gb, results))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
