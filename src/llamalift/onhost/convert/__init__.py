"""Making a GGUF file with llama.cpp's own script and quantiser."""
