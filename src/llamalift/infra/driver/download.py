"""The former place of `install.download`."""  # TRANSITION

from llamalift.infra.driver.install.download import _download, _Unavailable, install_pulumi

__all__ = ["_Unavailable", "_download", "install_pulumi"]
