"""Which route installs the engine, and which build of it."""
