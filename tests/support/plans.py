"""Values for the tests of pure decisions."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from llamalift.models.finder import Finder
from llamalift.plan.model import plan_model
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.plan.routes.versions import PINNED_SOURCE
from llamalift.spec.stack import Spec
from llamalift.values.facts import Driver, Facts, Gpu
from llamalift.values.lock import LockedModel, ModelFile
from llamalift.values.progress import ignore
from llamalift.values.shape import Shape
from tests.standins.images import default_mirrors
from tests.support.gguf.hollow import write_hollow

QWEN3_8B = LockedModel(
    source="Qwen/Qwen3-8B-GGUF:Q4_K_M",
    files=(ModelFile(path="Qwen3-8B-Q4_K_M.gguf", size=5027783488, sha256="0" * 64),),
    shape=Shape(
        architecture="qwen3",
        layers=36,
        trained_context=40960,
        vocabulary=151936,
        tensor_bytes=5_021_000_000,
        gpu_bytes=4_671_000_000,
        input_bytes=350_000_000,
        layer_bytes=(115_570_000,) * 36,
        kv_values=(8 * 256,) * 36,
        heads=32,
        head_size=128,
        activations=61440,
    ),
)


@cache
def hollow(model, **options):
    """The lock's entry for one of `families.MODELS`."""
    with TemporaryDirectory() as folder:
        write_hollow(Path(folder, f"{model}.gguf"), model, **options)
        return Finder(Path(folder), False, 1, ignore).find("main", f"./{model}.gguf").locked


def plan(model=None, machine=None, locked=QWEN3_8B, source=None, **sections):
    source = source or {"origin": "file", "locations": ("/model.gguf",)}
    sections["mirrors"] = {**default_mirrors(), **dict(sections.get("mirrors", {}))}
    spec = Spec(
        machine={"cloud": "quantacloud", **(machine or {})},
        models=[{"source": locked.source, **(model or {})}],
        **sections,
    )
    found = {"main": locked, "draft": locked.draft, "vision": locked.vision}
    parts = [
        Part(role=role, locked=each, **source)
        for role, each in [*found.items(), *(("lora", adapter) for adapter in locked.lora)]
        if each
    ]
    models = (plan_model(spec.models[0], parts, bindings=spec.engine.bindings),)
    return Plan(**{**dict(spec), "models": models, "keep": None}, source=PINNED_SOURCE)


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
