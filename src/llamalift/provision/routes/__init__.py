"""The ways to get an engine onto a host: one file for each row of `spec/routes.py`."""

from importlib import import_module

from llamalift.provision.routes.protocol import Route
from llamalift.spec.routes import RouteName


def load_route(name: RouteName) -> Route:
    """Return a route, which is `ROUTE` in the file of its name."""
    route: Route = import_module(f"{__name__}.{name}").ROUTE
    return route
