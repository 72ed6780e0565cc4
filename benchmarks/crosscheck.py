"""`llamalift bench` against llama-bench, on the same build, model and threads.

    python -m benchmarks.crosscheck [--threads N] [--prompt N] [--output N] [--repeats N]

The build is conda-forge's 9222 for the CPU, and the model SmolLM2-135M-Instruct at F16. It exits 1
when the two differ by more than 10%. Run it on an idle machine.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median, stdev

from llamalift.models.convert.llama import convert
from llamalift.values.progress import ignore
from tests.support import assets
from tests.support.user import User

TOLERANCE = 0.10


@dataclass(frozen=True)
class Speed:
    """Tokens a second."""

    median: float
    stdev: float
    min: float
    max: float

    def __str__(self) -> str:
        return f"{self.median:.1f} ± {self.stdev:.1f} ({self.min:.1f} to {self.max:.1f})"


def ours(user: User, model: Path, asked: argparse.Namespace) -> tuple[list[Speed], str]:
    """Prompt and generation speed, and what they were measured on."""
    served = {"flash_attention": "on", "extra_args": ["--threads", str(asked.threads)]}
    lengths = {"prompt_tokens": asked.prompt, "output_tokens": asked.output}
    stack = {
        "machine": {"cloud": "local"},
        "engine": {"path": str(assets.conda_server()), "backend": "cpu"},
        "models": [{"source": str(model), "context": asked.prompt + 2 * asked.output, **served}],
        "bench": {**lengths, "concurrency": 1, "repeats": asked.repeats, "requests": 1},
    }
    user.write_stack("check", stack)
    (result,) = user.run("bench", "-s", "check", "--json").ok().json["results"]
    names = ("prompt_tokens_per_second", "generation_tokens_per_second")
    host = "{cores} cores of {cpu}".format(**result["machine"])
    return [Speed(result[name], **result["spread"][name]) for name in names], host


def theirs(model: Path, asked: argparse.Namespace, *test: object) -> Speed:
    program = assets.conda_server().with_name("llama-bench")
    same = ["-m", model, "-t", asked.threads, "-r", asked.repeats, "-fa", 1, "-ngl", 0]
    (result,) = json.loads(assets.run(program, *same, "-dev", "none", "-o", "json", *test))
    samples = result["samples_ts"]
    return Speed(median(samples), stdev(samples), min(samples), max(samples))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"threads": 1, "prompt": 256, "output": 64, "repeats": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    asked = parser.parse_args()
    if asked.repeats < 2:
        parser.error("a spread takes at least 2 repeats")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "smollm2.gguf")
        convert(assets.SMOLLM2, [assets.smollm2() / "model.safetensors"], model, ignore)
        prompt = theirs(model, asked, "-p", asked.prompt, "-n", 0)
        measured, host = ours(User(Path(folder, "user")), model, asked)
        # An answer follows its prompt, whereas llama-bench by itself starts from an empty cache.
        generation = theirs(model, asked, "-p", 0, "-n", asked.output, "-d", asked.prompt)
    print(f"{host}; threads: {asked.threads}; median ± deviation (range) of {asked.repeats} runs")
    print(f"{'Tokens a second':<18}{'llamalift bench':<34}{'llama-bench':<34}Difference")
    rows = {f"Prompt, {asked.prompt}": prompt, f"Generation, {asked.output}": generation}
    differences = []
    for (title, reference), speed in zip(rows.items(), measured, strict=True):
        differences.append(speed.median / reference.median - 1)
        print(f"{title:<18}{speed!s:<34}{reference!s:<34}{differences[-1]:+.1%}")
    met = all(abs(each) <= TOLERANCE for each in differences)
    print(f"Within {TOLERANCE:.0%}: {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
