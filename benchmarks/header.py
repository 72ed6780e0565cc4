"""Our GGUF header reader against gguf.GGUFReader, on real vocabularies.

    python -m benchmarks.header [FILE.gguf ...]

With no file it takes three of llama.cpp's own vocabularies, and gives each the tensors of a large
model, as a hole in the file. It exits 1 when a target is missed.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SPEED_UP, MEMORY_MB = 10, 100
_RUNS = 5
_CASES = {"qwen2": "Qwen3-8B", "llama-bpe": "Llama-3.3-70B", "gemma-4": "DeepSeek-V3"}


def read_ours(path: Path) -> float:
    from llamalift.models.gguf.header import read_header
    from llamalift.models.gguf.shapes import shape_of

    def once() -> float:
        start = time.perf_counter()
        with path.open("rb") as file:

            def read(offset: int, length: int) -> bytes:
                file.seek(offset)
                return file.read(length)

            shape_of(path.name, [read_header(path.name, path.stat().st_size, read)])
        return time.perf_counter() - start

    return sorted(once() for _ in range(_RUNS))[_RUNS // 2]


def read_reference(path: Path) -> float:
    from gguf import GGUFReader

    start = time.perf_counter()
    GGUFReader(path)
    return time.perf_counter() - start


def child(*words: object) -> str:
    """A process for each job, and a lean parent, so that each peak of memory is the job's own."""
    argv = [sys.executable, "-m", "benchmarks.header", *map(str, words)]
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_samples(folder: Path) -> None:
    from gguf import GGUFReader

    from llamalift.plan.routes.versions import PINNED_SOURCE
    from tests.support.assets import llama_cpp
    from tests.support.gguf.hollow import write_hollow

    for vocabulary, model in _CASES.items():
        blob = f"{PINNED_SOURCE.commit}:models/ggml-vocab-{vocabulary}.gguf"
        git = ["git", "-C", str(llama_cpp() / "llama.cpp.git"), "show", blob]
        with tempfile.NamedTemporaryFile() as file:
            subprocess.run(git, check=True, stdout=file)
            fields = GGUFReader(file.name).fields
            keys = {k: field.contents() for k, field in fields.items() if k.startswith("tokenizer")}
        write_hollow(folder / f"{vocabulary}+{model}.gguf", model, keys=keys)


def compare(paths: list[Path]) -> bool:
    print(f"{'File':<32} {'GB':>6} {'ours':>16} {'GGUFReader':>16} {'speed-up':>9}")
    met = True
    for path in paths:
        (ours, our_mb), (theirs, their_mb) = (
            json.loads(child(reader, path)) for reader in ("--ours", "--reference")
        )
        print(
            f"{path.stem:<32} {path.stat().st_size / 1e9:>6.1f} {ours:>6.3f} s {our_mb:>4.0f} MB "
            f"{theirs:>6.1f} s {their_mb:>4.0f} MB {theirs / ours:>7.0f} x"
        )
        met &= theirs / ours >= SPEED_UP and our_mb < MEMORY_MB
    print(f"{SPEED_UP} x faster in under {MEMORY_MB} MB: {'met' if met else 'missed'}")
    return met


def main(words: list[str]) -> int:
    readers = {"--ours": read_ours, "--reference": read_reference}
    if words and words[0] in readers:
        seconds = readers[words[0]](Path(words[1]))
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        print(json.dumps([seconds, peak / 1e6]))
    elif words[:1] == ["--write"]:
        write_samples(Path(words[1]))
    elif words:
        return 0 if compare([Path(word) for word in words]) else 1
    else:
        with tempfile.TemporaryDirectory() as folder:
            child("--write", folder)
            samples = sorted(Path(folder).iterdir(), key=lambda path: path.stat().st_size)
            return 0 if compare(samples) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
