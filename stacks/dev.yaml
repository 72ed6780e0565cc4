# The cheapest GPU that holds the model, with llama.cpp compiled for it.
# Needs QUANTACLOUD_API_KEY.
machine:
  cloud: quantacloud
  gpu: auto
  max_price: 1.00 # USD an hour
engine:
  install: source
models:
  - source: Qwen/Qwen3-8B-GGUF:Q4_K_M
    alias: qwen3-8b
    context: 8192
