"""One file for each cloud, behind one protocol."""

from llamalift.clouds.protocol import Cloud
from llamalift.clouds.quantacloud import QuantaCloud

_CLOUDS = {"quantacloud": QuantaCloud}


def open_cloud(name: str) -> Cloud:
    """Keys are read from the environment at each call, and never stored."""
    return _CLOUDS[name]()
