name: llamalift
description: A llama.cpp server for each file in stacks/
runtime:
  name: python
  options:
    # Otherwise Pulumi picks uv or Poetry by the files in any parent folder, and another Python.
    toolchain: pip
main: infra/
# Pulumi rewrites its own stack configuration, so it lives where git does not look.
stackConfigDir: .llamalift/config
options:
  # Lets `pulumi up` notice a machine that was stopped behind its back.
  refresh: always
