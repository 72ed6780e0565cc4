"""The clouds' APIs: one file or folder for each, behind `protocol.Cloud`."""

from importlib import import_module

from llamalift.clouds.protocol import Cloud
from llamalift.values.clouds import CLOUDS


def open_cloud(name: str, region: str | None = None) -> Cloud:
    """Return the client of a cloud in the table, without calling it.

    Keys are read from the environment at each call, and never stored. Where a cloud has an API for
    each region, naming the `region` spares asking the others.
    """
    info = CLOUDS[name]
    module, _, class_name = info.client.partition(":")
    client: type[Cloud] = getattr(import_module(module), class_name)
    return client(info, region)
