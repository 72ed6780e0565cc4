"""What a GPU image has and a disposable host lacks, as files to lay on its disk."""

_NVIDIA_SMI = """\
#!/usr/bin/python3
import os, sys
card = {card!r}
if os.path.exists("/usr/bin/cloud-init") and not os.path.exists("/run/first-boot-done"):
    print("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.")
    sys.exit(9)
options = dict(word.partition("=")[::2] for word in sys.argv[1:])
if not options:
    print("| NVIDIA-SMI {{0}}   Driver Version: {{0}}   CUDA Version: {cuda}     |".format(
        card["driver_version"]))
    sys.exit()
if set(options) != {{"--query-gpu", "--format"}} or options["--format"] != "csv":
    print("Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.")
    sys.exit(2)
fields = options["--query-gpu"].split(",")
for field in fields:
    if field not in card:
        print('Field "%s" is not a valid field to query.' % field)
        sys.exit(2)
print(", ".join(field + " [MiB]" * field.startswith("memory.") for field in fields))
print(", ".join(card[field] for field in fields))
"""

# The first boot ends only after someone has waited for it, so a client that does not wait fails.
_CLOUD_INIT = """\
#!/bin/sh
[ "$*" = "status --wait" ] || { echo "usage: cloud-init status --wait" >&2; exit 2; }
[ -e /run/first-boot-done ] || { sleep 1; sudo -n touch /run/first-boot-done; }
printf '..\\nstatus: done\\n'
"""


def nvidia_smi(driver="570.124.06", cuda="12.8"):
    card = {
        "name": "NVIDIA RTX A6000",
        "driver_version": driver,
        "memory.total": "49140 MiB",
        "compute_cap": "8.6",
    }
    return {"/usr/bin/nvidia-smi": (_NVIDIA_SMI.format(card=card, cuda=cuda), 0o755)}


def cloud_init():
    return {"/usr/bin/cloud-init": (_CLOUD_INIT, 0o755)}


def rpc_device(program):
    """llama.cpp's RPC server: a real device that is not the CPU, up before sshd as a GPU is."""
    unit = f"[Service]\nExecStart={program} -H 127.0.0.1 -p 50052 -t 1\nRestart=always\n"
    order = "[Unit]\nWants=gpu.service\nAfter=gpu.service\n"
    return {
        "/etc/systemd/system/gpu.service": unit,
        "/etc/systemd/system/ssh.service.d/gpu.conf": order,
    }
