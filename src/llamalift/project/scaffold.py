"""Writing a new project."""

from pathlib import Path

from llamalift.errors import BadInput
from llamalift.files import write_whole

_PROGRAM = "infra/__main__.py"
_FILES = (".gitignore", "Pulumi.yaml", _PROGRAM, "provision/fabfile.py")
_STACKS = ("local", "dev", "qwen3-8b", "qwen3-32b", "coder", "source", "docker", "wheel")


def template() -> dict[str, str]:
    """The wheel carries the files. In a checkout they are those at its root."""
    package = Path(__file__).parents[1]
    folder = package / "template" if (package / "template").is_dir() else package.parents[1]
    names = [*_FILES, *(f"stacks/{stack}.yaml" for stack in _STACKS)]
    return {name: (folder / name).read_text("utf-8") for name in names}


def write_project(folder: Path) -> list[str]:
    """Returns the files written. Nothing of the user's is overwritten."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file. Name a folder.")
    files = template()
    present = {
        n: (folder / n).read_text("utf-8", "replace") for n in files if (folder / n).exists()
    }
    # A project of llamalift's keeps what it has, whichever release wrote it, and gets the rest.
    if present.get(_PROGRAM) == files[_PROGRAM]:
        files |= {name: text for name, text in present.items() if name != ".gitignore"}
    if theirs := present.get(".gitignore"):
        new = [line for line in files[".gitignore"].splitlines() if line not in theirs.splitlines()]
        files[".gitignore"] = "\n".join([theirs.rstrip("\n"), *new, ""])
    changes = {name: text for name, text in files.items() if present.get(name) != text}
    if clashes := [name for name in changes if name in present and name != ".gitignore"]:
        raise BadInput(
            f"{folder} already holds {', '.join(clashes)}. Nothing was written. "
            "Name another folder."
        )
    for name, text in changes.items():
        write_whole(folder / name, text)
    return list(changes)
