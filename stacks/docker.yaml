# Qwen3-32B on one RTX A6000, in llama.cpp's official image: nothing is compiled.
# Needs QUANTACLOUD_API_KEY.
machine:
  cloud: quantacloud
  gpu: rtx-a6000
  max_price: 1.00 # USD an hour
engine:
  install: docker
models:
  - source: Qwen/Qwen3-32B-GGUF:Q4_K_M
    alias: qwen3-32b
    context: 32768
