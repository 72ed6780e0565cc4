"""A llama-server that the host has already."""

from llamalift.errors import LlamaliftError
from llamalift.provision.context import StepContext
from llamalift.provision.routes.common import choose, describe
from llamalift.values.progress import Report


def install(setup: StepContext, report: Report) -> str:
    path = setup.plan.engine.path or ""
    if not choose(setup, "program", path):
        raise LlamaliftError(
            f"The host has no program at {path}. Set engine.path to its llama-server."
        )
    # llama.cpp's own installer gives one program, `llama`, whose --help lists only its commands.
    if "Available commands:" in describe(setup)["help"]:
        choose(setup, "program", path, subcommand=["serve"])
    return f"using {path}"
