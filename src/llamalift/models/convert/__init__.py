"""Converting Llama safetensors to GGUF."""
