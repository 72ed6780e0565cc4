# Copy this to stacks/ci.yaml, run `llamalift lock -s ci`, and commit both files.
machine:
  cloud: quantacloud
  max_price: 1.00
models:
  - source: Qwen/Qwen3-8B-GGUF:Q4_K_M
    context: 8192
    kv: per_slot
guard:
  # Should GitHub lose the runner, the machine stops itself. For that it holds QUANTACLOUD_API_KEY.
  max_hours: 1
  enforce: host
  on_failure: destroy
