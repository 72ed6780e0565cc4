"""Shell completion, installed as a user would and asked by a real bash."""

import os
import sys
from pathlib import Path

import pytest


def test_bash_completes_commands_flags_and_stacks(user):
    user.run("--install-completion", env={"SHELL": "/bin/bash"}).ok()
    script = """
        . ~/.bashrc
        ask() {
            COMP_WORDS=(llamalift "$@") COMP_CWORD=$#
            _llamalift_completion llamalift
            echo "${COMPREPLY[@]}"
        }
        ask stat; ask up --rep; ask up -s qwen3-
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{user.env['PATH']}"
    answers = user.execute(["bash", "-ec", script], env={"PATH": path}).ok().stdout
    assert answers.splitlines() == ["status", "--replace", "qwen3-32b qwen3-8b"]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_installed_script_is_the_one_that_is_shown(user, shell):
    user.run("--install-completion", shell).ok()
    (installed,) = user.home.glob(".*/**/*llamalift*")
    assert installed.read_text() == user.run("--show-completion", shell).ok().stdout


def test_an_unknown_shell_is_refused(user):
    user.run("--show-completion", "tcsh").fails(2, "no completion for tcsh", "zsh")
