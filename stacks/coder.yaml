# A model for a coding agent, on one RTX A6000. Needs QUANTACLOUD_API_KEY.
#   llamalift up -s coder --connect
#   llamalift connect -s coder --format opencode > opencode.json
machine:
  cloud: quantacloud
  gpu: rtx-a6000
  max_price: 1.00 # USD an hour
engine:
  install: auto # the quickest route that works on the machine
models:
  - source: unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M
    alias: qwen3-coder
    context: 131072
    parallel: 2 # an agent asks for titles and summaries while it works
    kv: per_slot
    kv_type: q8_0
    max_tokens: 32768
    tools: true
# The machine stops itself, also while this computer is off, and that erases its disk. To do so it
# holds your QUANTACLOUD_API_KEY, which whoever logs in to it can read. `enforce: reap` keeps the key
# here instead, but needs `llamalift reap --install`, and stops nothing while this computer sleeps.
guard:
  max_hours: 8 # `llamalift extend 2h` gives it longer
  idle_minutes: 60
  enforce: host
