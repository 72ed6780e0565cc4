name: support-bot
description: A Pulumi program of its own that uses llamalift as a library
runtime:
  name: python
  options:
    # Otherwise Pulumi picks uv or Poetry by the files in any parent folder, and another Python.
    toolchain: pip
options:
  # Lets `pulumi up` notice a machine that was stopped behind its back.
  refresh: always
