"""Carrying a recipe out: from a source's files to the GGUF file that is served."""
