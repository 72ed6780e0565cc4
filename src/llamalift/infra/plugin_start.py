"""Starting the provider plugin, which Pulumi does once or twice in each run."""

import gc
import importlib.util
import os
import sys

FORK_VARIABLE = "GRPC_ENABLE_FORK_SUPPORT"
"""Set to 0 before grpc is imported, it keeps gRPC's remarks about forks out of the output.

Where Python starts a subprocess by fork, as on macOS, gRPC logs a line each time. Its fork support
is for children that go on using gRPC, and llamalift has none.
"""


def main() -> None:
    """Load the plugin and run it."""
    os.environ.setdefault(FORK_VARIABLE, "0")
    # Collecting garbage as often as Python does would add a tenth to the imports' time.
    gc.set_threshold(50_000)
    # The plugin needs only Pulumi's protocol files. Importing their two parent packages would
    # load the whole SDK, so those are registered without being run.
    for name in ("pulumi", "pulumi.runtime"):
        if name not in sys.modules and (spec := importlib.util.find_spec(name)):
            sys.modules[name] = importlib.util.module_from_spec(spec)
    from llamalift.infra.provider import plugin

    plugin.main()
