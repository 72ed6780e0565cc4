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
if sys.argv[1:] == ["--query-compute-apps=pid,used_memory", "--format=csv"]:
    print("pid, used_gpu_memory [MiB]")
    sys.exit()
# What the RPC device holds, unless a test says otherwise.
held = os.popen("cat /run/gpu-kib 2>/dev/null || ps -o rss= -C ggml-rpc-server").read().split()
card.setdefault("memory.used", "%d MiB" % (sum(map(int, held)) >> 10))
card["utilization.gpu"] = os.popen("cat /run/gpu-load 2>&- || echo 0").read().strip() + " %"
if set(options) != {{"--query-gpu", "--format"}} or options["--format"] != "csv":
    print("Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.")
    sys.exit(2)
fields = options["--query-gpu"].split(",")
for field in fields:
    if field not in card:
        print('Field "%s" is not a valid field to query.' % field)
        sys.exit(2)
print(", ".join(field + " [MiB]" * field.startswith("memory.") for field in fields))
for memory in {memories!r}:
    print(", ".join({{**card, "memory.total": memory}}[field] for field in fields))
"""

# The first boot ends only after someone has waited for it, so a client that does not wait fails.
_CLOUD_INIT = """\
#!/bin/sh
[ "$*" = "status --wait" ] || { echo "usage: cloud-init status --wait" >&2; exit 2; }
[ -e /run/first-boot-done ] || { sleep 1; sudo -n touch /run/first-boot-done; }
printf '..\\nstatus: done\\n'
"""

_NVIDIA_CTK = """\
#!/usr/bin/python3
import argparse, json, os
parser = argparse.ArgumentParser()
parser.add_argument("command", nargs=2, choices=["runtime", "configure"])
parser.add_argument("--runtime", choices=["docker"], default="docker")
parser.add_argument("--config", default="/etc/docker/daemon.json")
path = parser.parse_args().config
settings = json.load(open(path)) if os.path.exists(path) else {}
settings.setdefault("runtimes", {})["nvidia"] = {"path": "nvidia-container-runtime", "args": []}
json.dump(settings, open(path, "w"))
"""

# Docker gives it the container's state. The image names the CUDA that it wants of the driver.
_HOOK = """\
#!/usr/bin/python3
import json, re, subprocess, sys
settings = json.load(open(json.load(sys.stdin)["bundle"] + "/config.json"))
variables = dict(each.split("=", 1) for each in settings["process"]["env"])
banner = subprocess.check_output("/usr/bin/nvidia-smi", text=True)
has = re.search(r"CUDA Version: ([0-9.]+)", banner)
wanted = variables.get("NVIDIA_REQUIRE_CUDA", "cuda>=0")
if float(has[1]) < float(wanted[6:]) and not variables.get("NVIDIA_DISABLE_REQUIRE"):
    sys.exit("nvidia-container-cli: requirement error: unsatisfied condition: " + wanted)
"""

# A device file with no driver behind it gives this error, and only to those who may open it.
_GPU_BUILD = """\
#!/bin/bash
real={folder}/llama-server
if [[ $( {{ : <{node}; }} 2>&1 ) != *"No such device or address"* ]]; then
    echo "ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected" >&2
    exec $real "$@"
fi
[[ $1 == --help ]] && exec $real "$@"
if [[ $1 == --list-devices ]]; then
    printf 'Available devices:\\n  {device}: A card (49140 MiB, 48000 MiB free)\\n'
    exit
fi
if ! (: </dev/tcp/127.0.0.1/50052) 2>/dev/null; then
    {folder}/ggml-rpc-server -H 127.0.0.1 -p 50052 -t 1 >/dev/null 2>&1 &
    until (: </dev/tcp/127.0.0.1/50052) 2>/dev/null; do :; done
fi
rename='s/RPC0(\\[[^]]*\\])?/{device}/'
exec $real --rpc 127.0.0.1:50052 "${{@/#{device}/RPC0}}" 2> >(exec sed -uE "$rename" >&2)
"""


def nvidia_smi(driver="570.124.06", cuda="12.8", mib=(49140,), card=None):
    """Unless `card` gives it a uuid, the check on arrival cannot read it, so any offer passes."""
    card = {
        "name": "NVIDIA RTX A6000",
        "driver_version": driver,
        "memory.total": "49140 MiB",
        "compute_cap": "8.6",
        **(card or {}),
    }
    # With a major number that is set aside for experiments, and so has no driver.
    nodes = "".join(f"c /dev/nvidia{n} 0666 - - - 240:{n}\n" for n in range(len(mib)))
    program = _NVIDIA_SMI.format(card=card, cuda=cuda, memories=[f"{each} MiB" for each in mib])
    return {
        "/usr/bin/nvidia-smi": (program, 0o755),
        "/etc/tmpfiles.d/nvidia.conf": f"{nodes}c /dev/nvidiactl 0666 - - - 240:255\n",
    }


def amd_gpu():
    agents = "  Name:  AMD EPYC\\n  Name:  gfx942\\n    Name: amdgcn-amd-amdhsa--gfx942\\n"
    nodes = (
        "c /dev/kfd 0660 - video - 240:1\nd /dev/dri\nc /dev/dri/renderD128 0660 - video - 240:2\n"
    )
    return {
        "/usr/bin/rocminfo": (f"#!/bin/sh\nprintf '{agents}'\n", 0o755),
        "/etc/tmpfiles.d/amd.conf": nodes,
    }


def container_toolkit():
    """Docker takes `--gpus` only if the hook is on its PATH when it starts."""
    programs = {
        "nvidia-ctk": _NVIDIA_CTK,
        "nvidia-container-runtime-hook": _HOOK,
        "nvidia-container-runtime": '#!/bin/sh\nexec runc "$@"\n',
    }
    return {f"/usr/bin/{name}": (text, 0o755) for name, text in programs.items()}


def gpu_build(folder, device, node):
    """A llama-server that shows its RPC device as `device`, if it may open the file `node`."""
    return _GPU_BUILD.format(folder=folder, device=device, node=node)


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
