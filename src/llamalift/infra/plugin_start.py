"""Starting the provider plugin, which Pulumi does once or twice in each run."""

import gc
import importlib.util
import sys

from llamalift.infra.grpc_logs import silence_fork_logs


def main() -> None:
    silence_fork_logs()
    # Collecting garbage as often as Python does would add a tenth to the imports' time.
    gc.set_threshold(50_000)
    # The plugin needs only Pulumi's protocol files. Importing their two parent packages would
    # load the whole SDK, so those are registered without being run.
    for name in ("pulumi", "pulumi.runtime"):
        if name not in sys.modules and (spec := importlib.util.find_spec(name)):
            sys.modules[name] = importlib.util.module_from_spec(spec)
    from llamalift.infra.provider import plugin

    plugin.main()
