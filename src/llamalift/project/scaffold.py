"""Writing a new project."""

from pathlib import Path

from llamalift.errors import BadInput
from llamalift.files import fingerprint, write_whole

_FILES = (".gitignore", "Pulumi.yaml", "infra/__main__.py", "provision/fabfile.py")
_STACKS = (
    *("local.yaml", "dev.yaml", "qwen3-8b.yaml", "qwen3-32b.yaml", "coder.yaml"),
    *("source.yaml", "docker.yaml", "wheel.yaml", "runpod.yaml", "vast.yaml"),
)
# The fingerprints of files as earlier releases wrote them. Such a file is no clash, and stays.
_EARLIER = {
    "f984cafbbaa8d697",  # Pulumi.yaml
    "2fbe3c107ba19145",  # stacks/local.yaml
    "d0bdb85423631833",  # stacks/dev.yaml
    "31ebb269c030d0d2",  # stacks/qwen3-8b.yaml
    "ad5bed4f8870ad7a",  # stacks/qwen3-32b.yaml
    "712ad7e8d025a41b",  # stacks/coder.yaml
    "492d0059af82a219",  # stacks/docker.yaml
    "7dc19cdef4fc84bf",  # stacks/wheel.yaml
}


def read_template() -> dict[str, str]:
    """Return the files of a new project, by their paths.

    The wheel carries them. In a checkout they are those at its root.
    """
    package = Path(__file__).parents[1]
    folder = package / "template" if (package / "template").is_dir() else package.parents[1]
    names = [*_FILES, *(f"stacks/{stack}" for stack in _STACKS)]
    return {name: (folder / name).read_text("utf-8") for name in names}


def write_project(folder: Path) -> list[str]:
    """Write the files that a project lacks, and return their names.

    Nothing of the user's is overwritten.
    """
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Name a folder.")
    files = read_template()
    present = {
        n: (folder / n).read_text("utf-8", "replace") for n in files if (folder / n).exists()
    }
    files |= {name: text for name, text in present.items() if fingerprint(text) in _EARLIER}
    if theirs := present.get(".gitignore"):
        files[".gitignore"] = _add_missing_lines(theirs, files[".gitignore"])
    changes = {name: text for name, text in files.items() if present.get(name) != text}
    if clashes := [name for name in changes if name in present and name != ".gitignore"]:
        raise BadInput(
            f"{folder} already holds {', '.join(clashes)}. Nothing was written. "
            "Name another folder."
        )
    for name, text in changes.items():
        write_whole(folder / name, text)
    return list(changes)


def write_program(folder: Path) -> None:
    """Write what a project lacks of all that is not a stack. This makes the personal project."""
    for name, text in read_template().items():
        if name in _FILES and not (folder / name).exists():
            write_whole(folder / name, text)


def _add_missing_lines(text: str, wanted: str) -> str:
    missing = [line for line in wanted.splitlines() if line not in text.splitlines()]
    return "\n".join([text.rstrip("\n"), *missing, ""])
