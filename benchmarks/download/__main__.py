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
from typing import NamedTuple

from benchmarks.download import contenders, hub
from tests.support import assets

OVER_FLOOR = 1.25
MEMORY_MB = 100
_SCHEMES = ["https", "http"]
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
_CONTENDERS = {**_FLOORS, "llamalift": contenders.llamalift, **_PEERS}
_sha256_of = cache(contenders.sha256_of)


class Case(NamedTuple):
    contender: str
    scheme: str = ""
    parts: int = 1


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.download", description=__doc__)
    parser.add_argument("--gb", type=float, nargs="+", default=[5], help="the models' sizes")
    parser.add_argument("--parts", type=int, nargs="+", default=[1, 3], help="files in a model")
    parser.add_argument("--schemes", nargs="+", choices=_SCHEMES, default=_SCHEMES)
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=["aria2c", "hf-xet"])
    parser.add_argument("--runs", type=int, default=3, help="of llamalift and of each floor")
    parser.add_argument("--peer-runs", type=int, default=1, help="peers use the first scheme only")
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


def _cases(options):
    yield Case("hashing alone")
    yield Case("writing alone")
    for scheme in options.schemes:
        yield Case("fetching alone", scheme)
        peers = options.peers if scheme == options.schemes[0] else []
        for parts in options.parts:
            for contender in ("llamalift", *peers):
                yield Case(contender, scheme, parts)


def _measure(gb, certificate, options):
    """Return each case's results. They take turns, so that a slow minute falls on all."""
    results = defaultdict(list)
    for run in range(options.runs):
        for case in _cases(options):
            if case.contender in _PEERS and run >= options.peer_runs:
                continue
            files = _model(gb, case.parts)
            with (
                hub.serve(files, certificate if case.scheme == "https" else None) as url,
                tempfile.TemporaryDirectory(dir=options.folder) as folder,
            ):
                os.sync()
                trial = contenders.Trial(files, url, Path(folder), certificate)
                results[case].append(_CONTENDERS[case.contender](trial))
    return results


def _print_table(gb, results):
    row = "{:<16}{:<7}{:>5}{:>10}{:>18}{:>6}{:>13}{:>7}{:>12}{:>9}".format
    figures = ["median s", "range s", "MB/s", "unchecked s", "CPU s", "cores busy", "peak MB"]
    print(row(f"{gb:g} GB", "scheme", "files", *figures))
    for case, runs in results.items():
        times = [run.seconds for run in runs]
        cells = [f"{median(times):.2f}", f"{min(times):.2f} to {max(times):.2f}"]
        cells += [f"{gb * 1000 / median(times):.0f}", _cell(runs, "unchecked", median, 2)]
        cells += [_cell(runs, "cpu", median, 1), _cell(runs, "busy_cores", median, 2)]
        print(row(*case, *cells, _cell(runs, "peak_mb", max, 0)).rstrip())


def _targets(results):
    """Yield each target in words, and whether it is met."""
    seconds = {case: median(run.seconds for run in runs) for case, runs in results.items()}
    for case in (case for case in results if case.contender == "llamalift"):
        name = f"{case.scheme}, {'one file' if case.parts == 1 else f'{case.parts} files'}"
        floors = [Case("fetching alone", case.scheme), Case("hashing alone"), Case("writing alone")]
        slowest = max(floors, key=seconds.get)
        ratio = seconds[case] / seconds[slowest]
        text = f"{name}: at most {OVER_FLOOR} x {slowest.contender} ({ratio:.2f} x)"
        yield text, ratio <= OVER_FLOOR
        if peak := max(run.peak_mb or 0 for run in results[case]):
            yield f"{name}: under {MEMORY_MB} MB of memory ({peak:.0f} MB)", peak < MEMORY_MB
        for peer in _PEERS:
            if theirs := seconds.get(case._replace(contender=peer)):
                ratio = seconds[case] / theirs
                yield f"{name}: ahead of {peer} ({ratio:.2f} x)", ratio < 1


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
            results = _measure(gb, certificate, options)
            _print_table(gb, results)
            print()
            for text, is_met in _targets(results):
                print(f"{'met' if is_met else 'MISSED':<8}{text}")
                met.append(is_met)
            print(flush=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
