"""The `env` command."""

import shlex

from llamalift.cli.options import Folder, Json, StackName, find_stack_file, running


def env(folder: Folder = None, stack: StackName = "local", as_json: Json = False) -> None:
    """Print the exports for plain pulumi and fab, and create missing Pulumi stacks."""
    from llamalift.workflows.setup.env import prepare_environment

    with running(folder, as_json=as_json) as output:
        variables = prepare_environment(*find_stack_file(folder, stack), output)
        output.result(variables)
        if not as_json:
            for name, value in variables.items():
                print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
