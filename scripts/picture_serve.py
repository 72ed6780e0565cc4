"""Run `llamalift serve` on this computer, and save what it prints as docs/serve.svg.

Run it with the Python that has llamalift: `.venv/bin/python scripts/picture_serve.py`. It works in
a home folder of its own, downloads about 600 MB, and stops the server and deletes the folder after.
The picture differs from the output in three ways: that folder is written as ~, the key is cut
short, and the progress lines that a terminal overwrites are left out.
"""

import io
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from llamalift.values.clouds import CLOUDS

PICTURE = Path(__file__).resolve().parents[1] / "docs/serve.svg"
COMMANDS = (
    ["serve", "HuggingFaceTB/SmolLM2-135M-Instruct"],
    ["chat", "What is the capital of Italy?"],
)
COLUMNS = 120


def main() -> None:
    """Run the commands, take the stack down whatever happens, and draw their output."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder).resolve()
        try:
            outputs = [run(words, home) for words in COMMANDS]
            key = json.loads(run(["keys", "--json"], home).splitlines()[-1])["api_key"]
        finally:
            run(["down", "--yes"], home, check=False)
    console = Console(record=True, width=COLUMNS, file=io.StringIO(), highlight=False)
    for words, output in zip(COMMANDS, outputs, strict=True):
        console.print(Text.assemble(("$ ", "green"), (shlex.join(["llamalift", *words]), "bold")))
        for line in output.replace(str(home), "~").replace(key, f"{key[:8]}...").splitlines():
            if not line.startswith("... "):
                console.print(Text(line))
    svg = console.export_svg(title="llamalift", unique_id="serve")
    # Rich would have each reader's browser fetch a font.
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    PICTURE.write_text(svg.replace("Fira Code, ", "Menlo, DejaVu Sans Mono, Consolas, "), "utf-8")
    print(f"Wrote {PICTURE}.")


def run(words: list[str], home: Path, *, check: bool = True) -> str:
    """Return all that a command prints for a new user, who has no cloud's credentials."""
    personal = ("XDG_", "LLAMALIFT_", "PULUMI_", "HF_TOKEN", "HF_HOME")
    personal += tuple(prefix for cloud in CLOUDS.values() for prefix in cloud.variables)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(personal)}
    own = {
        "HOME": str(home),
        "PULUMI_HOME": str(home / ".pulumi"),
        "AWS_EC2_METADATA_DISABLED": "true",
        "COLUMNS": str(COLUMNS),
    }
    done = subprocess.run(
        [sys.executable, "-m", "llamalift", *words],
        cwd=home,
        env=kept | own,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if check and done.returncode:
        sys.exit(f"llamalift {words[0]} failed:\n{done.stdout}")
    return done.stdout


if __name__ == "__main__":
    main()
