"""Values for the tests of pure decisions."""

from llamalift.plan.engine import PINNED_SOURCE
from llamalift.plan.model import plan_model
from llamalift.plan.plan import Plan
from llamalift.spec.stack import Spec
from llamalift.values.facts import Driver, Facts, Gpu
from llamalift.values.model import LockedModel, ModelFile
from llamalift.values.shape import Shape

QWEN3_8B = LockedModel(
    source="Qwen/Qwen3-8B-GGUF:Q4_K_M",
    files=(ModelFile(path="Qwen3-8B-Q4_K_M.gguf", size=5027783488, sha256="0" * 64),),
    shape=Shape(
        architecture="qwen3",
        layers=36,
        trained_context=40960,
        vocabulary=151936,
        kv_values=36 * 8 * 256,
        tensor_bytes=5_021_000_000,
        gpu_bytes=4_671_000_000,
    ),
)


def plan(model=None, machine=None, **sections):
    spec = Spec(
        machine={"cloud": "quantacloud", **(machine or {})},
        models=[{"source": QWEN3_8B.source, **(model or {})}],
        **sections,
    )
    models = (plan_model(spec.models[0], QWEN3_8B, "file", ("/model.gguf",)),)
    return Plan(**{**dict(spec), "models": models}, source=PINNED_SOURCE)


def driver(version="570.124.06", capability="8.6", memory_mib=49140):
    return Driver(
        gpus=(Gpu(name="card", memory_mib=memory_mib, capability=capability),), version=version
    )


def facts(**changes):
    ubuntu = {
        "system": "ubuntu",
        "system_version": "22.04",
        "distribution": "ubuntu2204",
        "arch": "x86_64",
        "glibc": "2.35",
        "cores": 12,
        "ram_mib": 48000,
        "user": "ubuntu",
        "root": True,
        "systemd": True,
        "apt": True,
        "driver": driver(),
    }
    return Facts(**{**ubuntu, **changes})
