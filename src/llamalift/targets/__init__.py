"""A machine's life, from acquiring it to releasing it, for each kind of machine."""
