"""The clouds' APIs: one file or folder for each, behind `protocol.Cloud`."""

from pkgutil import resolve_name

from llamalift.clouds.protocol import Cloud
from llamalift.values.clouds import CLOUDS


def open_cloud(name: str, region: str | None = None) -> Cloud:
    """Return the client of a cloud in the table, without calling it.

    Keys are read from the environment at each call, and never stored. Where a cloud has an API for
    each region, naming the `region` spares asking the others.
    """
    info = CLOUDS[name]
    client: type[Cloud] = resolve_name(info.client)
    return client(info, region)
