"""Reading a GGUF file's header into a model's shape."""
