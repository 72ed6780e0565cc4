# llama-cpp-python from a prebuilt CUDA wheel, with its server, which takes one request at a time.
# Needs QUANTACLOUD_API_KEY.
machine:
  cloud: quantacloud
  gpu: auto
  max_price: 1.00 # USD an hour
engine:
  server: llama-cpp-python
  install: wheel
  serve: true # false leaves only the virtual environment, for your own program
models:
  - source: Qwen/Qwen3-8B-GGUF:Q4_K_M
    alias: qwen3-8b
    context: 8192
# The machine stops itself, also while this computer is off, and that erases its disk. To do so it
# holds your QUANTACLOUD_API_KEY, which whoever logs in to it can read. `enforce: reap` keeps the key
# here instead, but needs `llamalift reap --install`, and stops nothing while this computer sleeps.
guard:
  max_hours: 8 # `llamalift extend 2h` gives it longer
  idle_minutes: 60
  enforce: host
