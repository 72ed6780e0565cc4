# Qwen3-8B on one RTX 4090 in RunPod's Secure Cloud. Needs RUNPOD_API_KEY.
machine:
  cloud: runpod
  gpu: rtx-4090
  max_price: 1.00 # USD an hour
  # community also allows private hosts, which cost less, and whose owners can read your prompts.
  tier: secure
engine:
  install: auto # llama.cpp's own image, so nothing is installed
models:
  - source: Qwen/Qwen3-8B-GGUF:Q4_K_M
    alias: qwen3-8b
    context: 16384
    kv: per_slot # each of the 4 requests served at once has the whole context
# The machine stops itself, also while this computer is off, and that erases its disk. It does so
# with a key of its own, so your RUNPOD_API_KEY stays here.
guard:
  max_hours: 8 # `llamalift extend 2h` gives it longer
  idle_minutes: 60
