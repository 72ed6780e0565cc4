"""One file for each cloud, behind one protocol."""

from importlib import import_module

from llamalift.clouds.protocol import Cloud

# Each file is imported only when it is used.
_CLOUDS = {
    "quantacloud": ("quantacloud", "QuantaCloud"),
    "lambda": ("lambda_cloud", "LambdaCloud"),
    "aws": ("aws.cloud", "Aws"),
}
NAMES = tuple(_CLOUDS)


def open_cloud(name: str, region: str | None = None) -> Cloud:
    """Keys are read from the environment at each call, and never stored.

    Where a cloud has an API for each region, naming the `region` spares asking the others.
    """
    module, kind = _CLOUDS[name]
    cloud: Cloud = getattr(import_module(f"{__name__}.{module}"), kind)(region)
    return cloud
