"""Write the manual's pages on the commands and the GPUs, from the tables in the code.

Run it with the Python that has llamalift: `.venv/bin/python scripts/reference_pages.py`.
tests/test_manual.py fails while a page differs from what this script would write.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import typer
from typer.core import TyperCommand

from llamalift.cli.app import build_app
from llamalift.cli.catalog import EXAMPLES, GROUPS
from llamalift.cli.help import argument_rows, option_rows, paragraphs, usage
from llamalift.values.catalog.bandwidths import GB_A_SECOND
from llamalift.values.catalog.cards import CARDS, USUAL

FOLDER = Path(__file__).resolve().parents[1] / "docs/reference"
NOTICE = "<!-- Made by scripts/reference_pages.py. Change the code, and run that script. -->"

COMMANDS_OPENING = """\
# Commands

This page lists every command with its examples and flags, as `llamalift COMMAND --help` does.
Flags come after the command's name. In a clone, type `scripts/llamalift` for `llamalift`.

```console
$ llamalift lock --help
Usage: llamalift lock [OPTIONS]

Write the stack's lock file anew, and say what that changed.

Examples:
  llamalift lock -s dev
...
```

[The command line](cli.md) has the rules that all commands share: which stack is meant without
`-s`, exit codes and variables. [JSON output](json.md) lists what `--json` prints.
"""

GPUS_OPENING = """\
# GPUs

This page lists the cards that llamalift knows, by the names that `machine.gpu` and `--gpu` take.
[Other spellings](machines.md#gpus), such as `a6000` or `NVIDIA RTX A6000`, work too.

```console
$ llamalift fit HuggingFaceTB/SmolLM2-135M-Instruct --context 8k --gpu a6000
...
  Fits     1 x rtx-a6000, with up to 8,192 tokens
  Speed    a ceiling of 2,854 tokens a second, at 768 GB/s
...
```

The memory decides [what fits](sizing.md). The bandwidth, which is the maker's peak figure for the
card's fastest edition, sets the [ceiling on speed](sizing.md#the-ceiling-on-speed).
"""

# Where each command is explained.
MORE = {
    "serve": "[what it decides](serve.md) and [the tutorial](../tutorial.md)",
    "init": "[how to start a project](../how-to/start-a-project.md)",
    "fit": "[sizing](sizing.md#fit)",
    "offers": "[what can be rented](offers.md#what-can-be-rented)",
    "clouds": "[checking your credentials](clouds.md#checking-your-credentials)",
    "bench": "[bench](bench.md)",
    "plan": "[changing a stack that runs](rebuilds.md#changing-a-stack-that-runs)",
    "up": "[set-up](setup.md) and [flags that give consent](cli.md#flags-that-give-consent)",
    "status": "[the states](json.md#states) and [watching](serving.md#watching)",
    "down": "[billing](billing.md#down) and [its flags](cli.md#flags-that-give-consent)",
    "lock": "[the lock file](rebuilds.md#the-lock-file)",
    "chat": "[clients](clients.md#chat)",
    "connect": "[clients](clients.md)",
    "front": "[the front](front.md)",
    "keys": "[keys](serving.md#keys)",
    "run": "[jobs](work.md#jobs)",
    "push": "[`push` and `pull`](work.md#push-and-pull)",
    "pull": "[`push` and `pull`](work.md#push-and-pull)",
    "history": "[billing](billing.md#history)",
    "usage": "[the front](front.md#usage)",
    "extend": "[the guard](billing.md#the-guard)",
    "reap": "[billing](billing.md#reap)",
    "cache": "[the cache](cache.md#the-cache-on-your-computer)",
    "doctor": "[its checks](doctor.md) and [how to recover](../how-to/recover.md)",
    "env": "[plain Pulumi and Fabric](pulumi.md)",
    "schema": "[the stack file](stack-file.md)",
}


def main() -> None:
    """Write each page into the manual."""
    for path, text in pages().items():
        path.write_text(text, "utf-8")
        print(f"Wrote {path}.")


def pages() -> dict[Path, str]:
    """Return the text of each page, by its path."""
    made = {"commands.md": command_blocks(), "gpus.md": gpu_blocks()}
    return {FOLDER / name: f"{NOTICE}\n" + "\n".join(blocks) for name, blocks in made.items()}


def command_blocks() -> Iterator[str]:
    """Yield the paragraphs and tables of the page on the commands."""
    program = typer.main.get_command(build_app())
    yield COMMANDS_OPENING
    links = {task: [f"[`{name}`](#{name})" for name in names] for task, names in GROUPS.items()}
    yield table(["Task", "Commands"], [(task, ", ".join(each)) for task, each in links.items()])
    yield "These flags stand alone, with no command:\n"
    yield flag_table(option_rows(program.params))
    for task, names in GROUPS.items():
        yield f"## {task}\n"
        for name in names:
            yield from one_command(name, program.commands[name])


def one_command(name: str, command: TyperCommand) -> Iterator[str]:
    """Yield a command's purpose, its examples and its flags."""
    yield f"### `{name}`\n"
    purpose = "\n\n".join(paragraphs(command.help))
    yield f"{purpose} See {MORE[name]}.\n" if name in MORE else f"{purpose}\n"
    examples = "".join(f"llamalift {each}\n" for each in EXAMPLES[name])
    yield f"```sh\n# {usage(command)}\n{examples}```\n"
    yield flag_table([*argument_rows(command), *option_rows(command.params)])


def gpu_blocks() -> Iterator[str]:
    """Yield the paragraphs and tables of the page on the GPUs."""
    yield GPUS_OPENING
    yield "## The usual cards\n"
    yield table(
        ["Card", "Memory, MiB", "Bandwidth, GB/s", "Compute capability"],
        [
            (f"`{name}`", f"{card.mib:,}", f"{GB_A_SECOND[name]:,}", str(card.capability))
            for name, card in USUAL.items()
        ],
    )
    yield "## All other cards, by size\n"
    yield "The sizes are rounded to whole GB.\n"
    by_size = defaultdict(list)
    for name, card in CARDS.items():
        if name not in USUAL:
            by_size[card.nominal_gb or round(card.mib / 1024)].append(f"`{name}`")
    yield "".join(f"- **{gb} GB:** {', '.join(by_size[gb])}\n" for gb in sorted(by_size))


def flag_table(rows: Iterable[tuple[str, str]]) -> str:
    """Return a table of arguments and flags with their meanings."""
    return table(["You type", "Meaning"], [(f"`{typed}`", text) for typed, text in rows])


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table in Markdown."""
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *lines, ""])


if __name__ == "__main__":
    main()
