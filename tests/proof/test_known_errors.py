"""Each error has a cause and a remedy of its own. A real server makes those that it can here."""

import socket
import struct
import subprocess
from collections import Counter

import pytest

from llamalift.proof.diagnose import diagnose_log
from llamalift.proof.known_errors import ERRORS, crashes, find_known_error
from tests.support import assets
from tests.support.gguf.models import write_tiny_model, write_tiny_projector
from tests.support.waiting import free_port

ON_GPU = "allocating 9.00 MiB on device 0: cudaMalloc failed: out of memory\n"
IN_RAM = "ggml_aligned_malloc: insufficient memory (attempted to allocate 9.00 MB)\n"
NO_CACHE = "failed to initialize the context: failed to allocate buffer for kv cache"
PINNED = "ggml_vulkan: Failed to allocate pinned memory (ErrorOutOfDeviceMemory)\n"


def test_no_two_errors_share_a_cause():
    causes = Counter(known.cause for known in (*ERRORS, *crashes.ERRORS))
    assert [cause for cause, count in causes.items() if count > 1] == []


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (ON_GPU + NO_CACHE, "the weights fit, and the KV cache does not"),
        (ON_GPU + "failed to allocate compute pp buffers", "no room to compute in"),
        (ON_GPU + "failed to load multimodal model, 'p'", "its projector or draft does not"),
        (IN_RAM + NO_CACHE, "host is out of RAM"),
        ("error loading model: unable to allocate CUDA_Host buffer", "host is out of RAM"),
        ("error loading model: mmap failed: Cannot allocate memory", "host is out of RAM"),
        (NO_CACHE, "does not say whether"),
        (PINNED + "error loading model: missing tensor 'a.weight'", "lacks the tensor a.weight"),
        ("make[2]: *** [ggml-cuda/mmq.cu.o] Error 137", "compiler was killed"),
        ("Killed\n[9/90] Building\nninja: build stopped: subcommand failed.", "compiler was"),
        ("error loading model: mmap failed: No such device", "cannot map"),
        ("error loading model: read error: Input/output error", "disk is faulty"),
        ("failed to open GGUF file 'a' (Permission denied)\nfailed to load model", "not read a."),
        ("error loading model vocabulary: unknown pre-tokenizer type: 'x'", "tokenizer, 'x'"),
        ("error loading model vocabulary: cannot find tokenizer merges", "incomplete"),
        ("error loading model hyperparameters: n_expert must be > 0", "variant"),
        ("error loading model: incomplete model: 1 split(s) skipped, 3 of 9", "all parts"),
        ("error loading model: tensor 'a' has invalid data", "is damaged"),
        ("error loading model: device CUDA0 does not support split buffers", "split-mode layer"),
        ("error loading model: what no build has said", "what no build has said"),
        ("K cache type q4_0 with block size 32 does not divide n_embd_head_k=80", "a q4_0 cache"),
        ("model does not support different K (q8_0) and V (f16) cache types", "the same type"),
        ("error: mismatch between text model (n_embd = 8) and mmproj", "for another model"),
        ("model doesn't contain MTP layers\nfailed to create MTP context", "no head for it"),
        ("dflash requires ctx_other to be set\nfailed to create_context with", "run alone"),
        ("failed to load draft model, 'd.gguf'", "draft's file"),
        ("failed to apply lora adapter: model arch and LoRA arch mismatch", "base model"),
        ("failed to apply lora adapter: LoRA tensor 'x' has unexpected suffix", "PEFT folder"),
        ("failed to apply lora adapter: LoRA tensor pair for 'x' is missing one component", "PEFT"),
        ("failed to apply lora adapter: LoRA tensor 'x' targets a prism.hadamard lat", "rotated"),
        ("init: chat template parsing error: Unknown statement", "--chat-template-file"),
        ("error: no backends are loaded. hint: use ggml_backend_load()", "libggml-cpu"),
        ("llama-server: symbol lookup error: undefined symbol: llama_x", "another build"),
        ("ROCm error: device kernel image is invalid", "GPU_TARGETS"),
        ("libmtmd.so.0: cannot open shared object file", "its own libraries"),
        ("CUDA error: the library was not initialized", "GPU is out of memory"),
        ("exec /app/llama-server: exec format error", "another kind of processor"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_'", "too old for that"),
        ("ld: warning: libcuda.so.1, needed by libggml-cuda.so, not found", "allow-shlib"),
        ("CMake 3.18 or higher is required.  You are running version 3.16", "CMake 3.18 or"),
        ("no GGUF files found in repository a/b\nfailed to load model", "no GGUF file"),
        ("number of models to load on startup (5) exceeds models_max (4)", "--models-max"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_error_that_needs_other_hardware_or_files(log, words):
    found = diagnose_log(log)
    assert (found.verdict, words in f"{found.cause} {found.remedy}") == ("failed", True), found


def test_the_note_on_overrides_that_every_load_prints_is_no_error():
    note = "Dumping metadata keys/values. Note: KV overrides do not apply in this output."
    assert find_known_error(note) is None


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write_tiny_model(folder / "good")
    write_tiny_projector(folder / "projector")
    good = (folder / "good").read_bytes()
    spoilt = {
        "empty": b"",
        "pointer": b"version https://git-lfs.github.com/spec/v1\n",
        "cut": good[:-9000],
        "future": good[:4] + struct.pack("<I", 9) + good[8:],
        "foreign": good.replace(b"llama", b"lxama", 1),
        "keyless": good.replace(b"block_count", b"block_xount"),
        "lacking": good.replace(b"blk.1.ffn_up", b"blk.1.ffn_xp"),
        "presets": b"[a]\nnope = 1\n",
    }
    for name, content in spoilt.items():
        (folder / name).write_bytes(content)
    return folder


def diagnose_start(folder, flags, port, words):
    """Read the longest of several logs: this build may exit before it has written all of one.

    On a busy computer most are cut short, so more are taken while the diagnosis lacks `words`.
    """
    argv = [assets.conda_server(), "--port", str(port), *flags.split()]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    logs = []
    for _ in range(18):
        logs += [subprocess.run(argv, cwd=folder, timeout=120, **output).stdout for _ in range(5)]
        found = diagnose_log(max(logs, key=len).decode(errors="replace"))
        if words in f"{found.cause} {found.remedy}":
            break
    return found


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-m absent", "no such file as absent"),
        ("-m empty", "an empty file"),
        ("-m pointer", "Git LFS"),
        ("-m cut", "cut short"),
        ("-m future", "format is newer"),
        ("-m foreign", "its architecture, lxama"),
        ("-m keyless", "key llama.block_count"),
        ("-m lacking", "tensor blk.1.ffn_up.weight"),
        ("-m projector", "is a projector"),
        ("-m good --mmproj absent", "projector's file is missing"),
        ("-m good --lora good", "no LoRA adapter"),
        ("-m good -fa off -ctv q8_0", "needs flash attention"),
        ("-m good -np 300", "the 256 that the engine allows"),
        ("-m good --draft 3", "removed the flag --draft"),
        ("-m good -c", "-c lacks its value"),
        ("-m good --device CUDA0", "does not see the device"),
        ("--models-preset presets", "the option nope"),
    ],
)
def test_a_real_server_that_does_not_start(files, flags, words):
    found = diagnose_start(files, flags, free_port(), words)
    assert (found.verdict, words in found.cause) == ("failed", True), found


def test_a_real_server_whose_port_is_taken(files):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        found = diagnose_start(files, "-m good", taken.getsockname()[1], "another port")
    assert "another port" in found.remedy
