"""Starting the provider plugin, which Pulumi does once or twice in each run."""

import gc
import importlib.util
import os
import sys

from llamalift.infra.driver.install.python_command import FORK_VARIABLE


def main() -> None:
    """Load the plugin and run it."""
    os.environ.setdefault(FORK_VARIABLE, "0")
    _speed_up_imports()
    from llamalift.infra.provider import plugin

    plugin.main()


def _speed_up_imports() -> None:
    """Cut the CPU time of loading the plugin, which Pulumi waits for, from 0.8 s to 0.5 s."""
    # Imports leave no garbage, and collecting it as often as Python does costs 0.1 s.
    gc.set_threshold(500_000)
    # The plugin needs only Pulumi's protocol files. Importing their two parent packages would load
    # the whole SDK, which costs 0.2 s, so those are registered without being run.
    for name in ("pulumi", "pulumi.runtime"):
        if name not in sys.modules and (spec := importlib.util.find_spec(name)):
            sys.modules[name] = importlib.util.module_from_spec(spec)
