# A model for a coding agent, on one RTX A6000. Needs QUANTACLOUD_API_KEY.
#   llamalift up -s coder --connect
#   llamalift connect -s coder --format opencode > opencode.json
machine:
  cloud: quantacloud
  gpu: rtx-a6000
  max_price: 1.00 # USD an hour
engine:
  install: source
models:
  - source: unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M
    alias: qwen3-coder
    context: 131072
    parallel: 2 # an agent asks for titles and summaries while it works
    kv: per_slot
    kv_type: q8_0
    max_tokens: 32768
    tools: true
