"""One file for each cloud, behind one protocol."""

from importlib import import_module

from llamalift.clouds.protocol import Cloud

# Each is the class in the file of that name, which is imported only when it is used.
_CLOUDS = {"quantacloud": "QuantaCloud"}


def open_cloud(name: str) -> Cloud:
    """Keys are read from the environment at each call, and never stored."""
    cloud: Cloud = getattr(import_module(f"{__name__}.{name}"), _CLOUDS[name])()
    return cloud
