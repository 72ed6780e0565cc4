"""The guard, which stops a machine that is idle or past its deadline."""
