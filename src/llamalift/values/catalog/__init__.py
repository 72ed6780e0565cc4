"""What is known of GPUs, and of llama.cpp's builds and their flags."""
