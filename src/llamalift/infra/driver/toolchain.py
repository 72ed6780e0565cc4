"""The former place of `install.toolchain`."""  # TRANSITION

from llamalift.infra.driver.install.toolchain import pin_toolchain

__all__ = ["pin_toolchain"]
