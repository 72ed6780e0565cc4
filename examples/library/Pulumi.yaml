name: support-bot
description: A Pulumi program of its own that uses llamalift as a library
runtime: python
options:
  # Lets `pulumi up` notice a machine that was stopped behind its back.
  refresh: always
