"""`doctor`: whether a model is on the GPU, and if not, why."""
