"""Shell completion. Typer writes the scripts, and answers them."""

import os
from collections.abc import Sequence
from pathlib import Path

from typer import completion

from llamalift.errors import BadInput, suggest

COMPLETION_VARIABLE = "_LLAMALIFT_COMPLETE"
"""Set by a shell's script when it asks."""

_SHELLS = ("bash", "zsh", "fish")
_NAMES = {"prog_name": "llamalift", "complete_var": COMPLETION_VARIABLE}
# zsh loads an installed script at the first Tab, which Typer's script alone leaves unanswered.
_ZSH_FIRST_TAB = 'if [[ $funcstack[1] == _llamalift ]]; then _llamalift_completion "$@"; fi'


def enable_completion() -> None:
    """Let the program answer a shell that asks what may come next."""
    completion.completion_init()


def show_completion(words: Sequence[str]) -> None:
    """Print the script for the shell that the words name."""
    print(_script(_choose_shell(words)), end="")


def install_completion(words: Sequence[str]) -> None:
    """Save the script for the shell that the words name, where that shell will load it."""
    shell, path = completion.install(shell=_choose_shell(words), **_NAMES)
    path.write_text(_script(shell))
    print(f"Wrote {path}. Completion works in each new {shell}.")


def _script(shell: str) -> str:
    lines = [completion.get_completion_script(shell=shell, **_NAMES)]
    if shell == "zsh":
        lines.append(_ZSH_FIRST_TAB)
    return "\n".join([*lines, ""])


def _choose_shell(words: Sequence[str]) -> str:
    """Return the named shell, or else the user's own."""
    shell = " ".join(words) or Path(os.environ.get("SHELL") or "sh").name
    if shell not in _SHELLS:
        raise BadInput(
            f"llamalift has no completion for {shell}.",
            remedy=f"Name a shell after the flag. {suggest(shell, _SHELLS)}",
        )
    return shell
