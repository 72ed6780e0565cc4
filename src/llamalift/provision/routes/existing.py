"""A llama-server that the host has already."""

from llamalift.errors import LlamaliftError
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.engine.chosen import chosen_engine, engine_settings, use_engine
from llamalift.provision.routes.protocol import Route
from llamalift.spec.routes import route_info
from llamalift.values.progress import Report


class ExistingRoute(Route):
    """The program at `engine.path`."""

    def install(self, context: StepContext, report: Report) -> Outcome:
        """Find the program, and how it is asked to serve."""
        path = context.plan.engine.path or ""
        engine = engine_settings(context, "program", path)
        if not use_engine(context, engine):
            raise LlamaliftError(
                f"The host has no program at {path}.", remedy="Set engine.path to its llama-server."
            )
        # llama.cpp's own installer gives one program, `llama`, whose --help lists only commands.
        if "Available commands:" in chosen_engine(context)["help"]:
            engine["subcommand"] = ["serve"]
            use_engine(context, engine)
        return Outcome(changed=True, text=f"using {path}")


ROUTE = ExistingRoute(route_info("existing"))
