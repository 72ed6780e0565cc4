"""What llama.cpp's tools will make of a source, worked out before anything is downloaded."""
