"""Which of llama.cpp's prebuilt programs suits a host. Each is for one kind of card."""

from llamalift.plan import cuda
from llamalift.plan.backend import gpus_of
from llamalift.spec.stack import Mirrors
from llamalift.values.facts import Facts

HUB = "https://huggingface.co"
BUCKET = "buckets/ggml-org/install.sh/resolve"
_CAPABILITIES = ("7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0", "12.1")
_OLDEST_GLIBC = "2.35"


def bucket_url(mirrors: Mirrors) -> str:
    """Return the folder that holds `latest`, and a folder for each build."""
    return mirrors.prebuilt or f"{HUB}/{BUCKET}"


def program_path(version: str, facts: Facts) -> str:
    """Return the path in the bucket of the program for this host, or raise Unsuitable."""
    if facts.arch not in ("x86_64", "aarch64"):
        raise cuda.Unsuitable(f"there is none for {facts.arch}")
    if cuda.number(facts.glibc or "0") < cuda.number(_OLDEST_GLIBC):
        raise cuda.Unsuitable(
            f"it needs glibc {_OLDEST_GLIBC}, and the host has {facts.glibc or 'another C library'}"
        )
    if cuda.driver_cuda(facts.driver) < (12, 0):
        raise cuda.Unsuitable(
            f"it needs driver 525 or newer, and the host has {facts.driver.version}"
        )
    visible = facts.driver.model_copy(update={"gpus": gpus_of("cuda", facts)})
    capability, *others = cuda.capabilities(visible)
    if others:
        raise cuda.Unsuitable("each program is for one kind of card, and the host has several")
    if capability not in _CAPABILITIES:
        raise cuda.Unsuitable(f"there is none for compute capability {capability}")
    return f"{version}/{facts.arch}/linux/cuda/{capability.replace('.', '')}/llama-app.zst"
