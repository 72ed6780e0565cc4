"""The verdict describes how a log ends, and a healthy log never reads as failed."""

import pytest

from llamalift.proof.diagnose import diagnose_log
from tests.proof.logs import ANSWERED, LOADING, SERVING, as_json, behind, journal

IN_JOURNAL = journal("llama-server[700]", SERVING)
IN_COMPOSE = behind("chat-1  | ", SERVING)
STAMPED = behind("0.01.000.000 I ", SERVING)
KILLED = journal("systemd[1]", "chat.service: Main process exited, code=killed, status=9/KILL")
XID = "NVRM: Xid (PCI:0000:3b:00): "
ROUTER = "srv  llama_server: initializing ...\nsrv  server_on_li: listening on http://[::1]:8080\n"


def systemd(*lines):
    return IN_JOURNAL + journal("systemd[1]", "\n".join(lines))


def kernel(*lines):
    return IN_JOURNAL + journal("kernel", "\n".join(lines))


def child(name, port, log=SERVING):
    spawned = f"srv load: spawning server instance with name={name} on port {port}\n"
    return spawned + behind(f"[{port}] ", log)


def exited(name, status):
    return f"srv operator(): instance name={name} exited with status {status}\n"


def said(log):
    found = diagnose_log(log)
    return found.verdict, f"{found.cause} {found.remedy}"


FAILURES = {
    "systemd's kill": (IN_JOURNAL + KILLED, "killed (SIGKILL)"),
    "systemd's OOM": (systemd("chat.service: Failed with result 'oom-kill'."), "--cache-ram"),
    "systemctl kill": (
        systemd("a.service: Sent signal SIGKILL to process 7 (llama-server) on client request.")
        + KILLED,
        "killed (SIGKILL)",
    ),
    "earlyoom": (SERVING + 'sending SIGKILL to process 7 uid 0 "llama-server": 9 MiB', "of RAM"),
    "a core": (systemd("chat.service: Main process exited, code=dumped, status=11/SEGV"), "Segm"),
    "a bus error": (systemd("a.service: Main process exited, code=dumped, status=7/BUS"), "file"),
    "an exit": (systemd("a.service: Main process exited, code=exited, status=3/NO"), "status=3"),
    "a watchdog": (systemd("chat.service: Failed with result 'watchdog'."), "WatchdogSec"),
    "the kernel's OOM": (kernel("Out of memory: Killed process 700 (python3)"), "out of RAM"),
    "a limit": (kernel("Memory cgroup out of memory: Killed process 9 (llama-server)"), "limit"),
    "a segfault": (kernel("llama-server[700]: segfault at 0 ip 00007f sp 00007f"), "Segm"),
    "off the bus": (kernel(f"{XID}79, pid=0, GPU has fallen off the bus."), "another machine"),
    "ECC": (kernel(f"{XID}48, pid=700, An uncorrectable double bit error"), "another machine"),
    "firmware": (kernel(f"{XID}119, pid=700, Timeout waiting for RPC from GSP"), "firmware"),
    "a page fault": (kernel(f"{XID}31, pid=700, name=llama-server, MMU Fault"), "illegal memory"),
    "AMD's reset": (kernel("amdgpu 0000:03:00.0: amdgpu: GPU reset begin!"), "GPU hung"),
    "Compose": (IN_COMPOSE + "chat-1 exited with code 137", "killed (SIGKILL)"),
    "docker ps": (SERVING + "Exited (139) 2 minutes ago", "Segmentation"),
    "docker inspect": (SERVING + '    "OOMKilled": true,\n    "ExitCode": 137,', "--memory"),
    "Kubernetes": (SERVING + "  Reason:  OOMKilled", "container"),
    "Slurm": (SERVING + "slurmstepd: error: Detected 1 oom_kill event in StepId=4.0", "--mem"),
    "a shell's kill": (SERVING + "Killed", "killed (SIGKILL)"),
    "a script's kill": (SERVING + "run.sh: line 4:  881 Killed    llama-server -m a", "SIGKILL"),
    "zsh": (SERVING + "zsh: abort      llama-server -m a.gguf", "aborted"),
    "the monitor": (SERVING + "llamalift: the server ended: Killed", "killed (SIGKILL)"),
    "a refusal": (LOADING + "llamalift: refused to serve: a.gguf came up with 0", "came up"),
    "an assertion": (SERVING + "/s/ggml.c:91: GGML_ASSERT(a->ne[0] > 0) failed", "a->ne[0] > 0"),
    "an abort": (SERVING + "/s/server-context.cpp:40: pos_min == -1", "pos_min == -1"),
    "an exception": (SERVING + "terminate called after throwing\n  what():  bad diff", "bad diff"),
    "no RAM": (SERVING + "terminate called after throwing\n  what():  std::bad_alloc", "of RAM"),
    "no GPU memory": (SERVING + "CUDA error: out of memory", "GPU is out of memory"),
    "CUDA's ECC": (SERVING + "CUDA error: uncorrectable ECC error encountered", "another machine"),
    "CUDA's other": (SERVING + "CUDA error: invalid configuration argument", "configuration"),
    "ROCm's fault": (SERVING + "Memory access fault by GPU node-1 on address 0x7f", "illegal"),
    "ROCm's hang": (SERVING + "HW Exception by GPU node-1 reason :GPU Hang", "GPU hung"),
    "RPC": (SERVING + "/s/ggml-rpc.cpp:9: Remote RPC server crashed or returned", "RPC server"),
    "Vulkan, and it lives": (
        f"{SERVING}srv update_slots: decode() failed: vk::Queue::submit: ErrorDeviceLost\n"
        "srv send_error: task id = 0, error: decode() failed\n"
        "slot release: id 0 | task 0 | stop processing: n_tokens = 0\n",
        "Vulkan lost the GPU",
    ),
    "health checks go on": (
        f"{SERVING}CUDA error: misaligned address\nsrv log: done request: GET /health ::1 200",
        "illegal memory",
    ),
    "a stop comes after": (
        systemd("chat.service: Failed with result 'oom-kill'.", "Stopping chat.service..."),
        "out of RAM",
    ),
    "a router's child": (ROUTER + child("a", 40001) + exited("a", 1), "process for a failed"),
    "one of two": (ROUTER + child("a", 40001) + exited("a", 1) + child("b", 40002), "for a "),
    "a child's OOM": (
        f"{ROUTER}{child('a', 40001)}Out of memory: Killed process 5 (llama-server)\n"
        + exited("a", 1),
        "host ran out of RAM",
    ),
    "the router itself": (ROUTER + child("a", 40001) + KILLED, "killed (SIGKILL)"),
    "Docker's JSON": (as_json("log", SERVING + "CUDA error: out of memory"), "out of memory"),
    "a stop, and a bad flag": (
        f"{SERVING}srv operator(): cleaning up before exit...\nerror: invalid argument: --x",
        "know a flag",
    ),
    "a stop, and a start that says nothing": (
        systemd("Stopping Chat...", "Stopped Chat.", "a.service: code=dumped, status=4/ILL"),
        "another CPU",
    ),
    "a second start": (SERVING + SERVING.partition("\n")[2] + "Killed", "SIGKILL"),
}


@pytest.mark.parametrize("way", FAILURES)
def test_a_server_that_loaded_and_then_ended_has_failed_with_that_cause(way):
    log, words = FAILURES[way]
    verdict, text = said(log)
    assert (verdict, words in text) == ("failed", True), text


ERRORS = "CUDA error: out of memory; Segmentation fault; ErrorDeviceLost; exited with code 137"
PASTED = "CUDA error: x\nKilled\nErrorDeviceLost\nload_tensors: CPU model buffer size = 9.00 MiB"
HEALTHY = {
    "a clean stop": SERVING + "srv operator(): operator(): cleaning up before exit...",
    "a crash on the way out": SERVING + "srv operator(): cleaning up before exit...\nAborted",
    "Ctrl-C": SERVING + "^C\nSegmentation fault",
    "systemd's stop": systemd("chat.service: Main process exited, code=killed, status=15/TERM"),
    "a slow stop": systemd("Stopping chat.service - Chat...") + KILLED,
    "a wrapper's stop": systemd(
        "a.service: Main process exited, code=exited, status=143/n/a",
        "a.service: Failed with result 'exit-code'.",
    ),
    "Compose's stop": IN_COMPOSE + "Gracefully stopping...\nchat-1 exited with code 137",
    "Compose's end": IN_COMPOSE + "chat-1 exited with code 0",
    "no OOM": SERVING + '"OOMKilled": false,\n"ExitCode": 0,',
    "a restart": IN_JOURNAL + KILLED + IN_JOURNAL,
    "a restart in an excerpt": f"{SERVING}Killed\n" + SERVING.partition("\n")[2],
    "a child's restart": ROUTER + child("a", 40001) + exited("a", 1) + child("a", 40002),
    "a child's restart after OOM": f"{ROUTER}{child('a', 40001)}"
    f"Out of memory: Killed process 5 (llama-server)\n{exited('a', 1)}{child('a', 40002)}",
    "a child's unloading": ROUTER + child("a", 40001) + exited("a", 0),
    "a child's slow unloading": f"{ROUTER}{child('a', 40001)}"
    f"srv unload: stopping model instance name=a\n{exited('a', 1)}",
    "another unit": systemd("fwupd.service: Main process exited, code=killed, status=9/KILL"),
    "another process": kernel("Out of memory: Killed process 12 (python3)"),
    "another's Xid": kernel(f"{XID}31, pid=12, name=blender, MMU Fault"),
    "another program": IN_JOURNAL + journal("trainer[9]", ERRORS),
    "another container": f"{IN_COMPOSE}ui-1  | Segmentation fault\nui-1 exited with code 139",
    "a request": f'{STAMPED}0.02.000.000 D srv log_server_r: request: {{"prompt":"{ERRORS}"}}',
    "a reply": f"{SERVING}Parsed message: {ERRORS}",
    "a path": f"{SERVING}srv log_server_r: done request: GET /{ERRORS} ::1 404",
    "a quotation": f'{SERVING}user asked: "what is {ERRORS}"',
    "a quoted start": f'{SERVING}user asked: "what is error: invalid argument: --x"',
    "a prompt of many lines": f"{STAMPED}0.02.000.000 D prompt: 'why?\n{PASTED}'",
    "a reply of many lines": f"{STAMPED}Parsing PEG input with format peg-native: a\nKilled",
    "a grammar": f"{STAMPED}parse: error parsing grammar: expecting\n\nggml_vulkan: device lost\n",
    "a grammar at -lv 5": f"{STAMPED}srv operator(): Grammar (): root\nggml_vulkan: device lost\n",
    "text before an answer": f"{SERVING}Segmentation fault\nErrorDeviceLost\n{ANSWERED}",
    "a template": SERVING.replace(
        "print_info: arch", f"llama_model_loader: - kv 9: general.name str = {ERRORS}\narch"
    ),
    "a bad request": f"{SERVING}srv operator(): got exception: {ERRORS}",
    "a long request": f"{SERVING}srv send_error: task id = 0, error: exceeds the context size",
    "a request with no room": f"{SERVING}cudaMalloc failed: out of memory\n"
    "srv send_error: task id = 0, error: Compute error.",
    "a rehearsal": "failed to initialize the context: eagle3 requires ctx_other to be set (this "
    f"warning is normal during memory fitting)\n{LOADING}",
}


@pytest.mark.parametrize("way", HEALTHY)
def test_a_healthy_log_is_not_failed(way):
    assert said(HEALTHY[way]) == ("full", "None None")


def test_a_crash_after_a_quoted_text_is_seen():
    log = f"{STAMPED}0.02.000.000 D prompt: 'a\nb'\nCUDA error: misaligned address\n"
    assert said(log)[0] == "failed"
