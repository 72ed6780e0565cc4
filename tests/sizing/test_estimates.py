"""Estimates of a conversion, against what llama.cpp's own script and quantiser make."""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from llamalift.models.estimate.keys import CHECKED
from llamalift.models.estimate.quantised import KINDS, bytes_of
from llamalift.models.estimate.results import estimate_conversion, estimate_quantising
from llamalift.models.gguf.header import read_header
from llamalift.models.gguf.shapes import shape_of
from llamalift.models.sources.checkpoint import Checkpoint
from llamalift.onhost.convert import runner
from llamalift.spec.quantize import FLOAT_TYPES, TYPES
from llamalift.values.shape import ENCODERS, Shape
from tests.support import converting
from tests.support.assets import conda_server, run
from tests.support.estimating import dry_run
from tests.support.estimating.checkpoints import CASES, write_checkpoint

SAME = (
    "layers trained_context original_context vocabulary width heads head_size kv_values windows "
    "state_values draft_values experts used_experts pooling classifier"
)
# The scales and the RoPE factors that the script adds.
SMALL_BYTES = 1 << 16


def estimate(folder, architecture, quantize=None):
    checkpoint = Checkpoint.in_folder(folder)
    return estimate_conversion(checkpoint, architecture, checkpoint.weights, quantize)


def header_of(path):
    read = Checkpoint.in_folder(path.parent).read
    return read_header(path.name, path.stat().st_size, lambda *span: read(path.name, *span))


def assert_bounds(estimated, real, share):
    assert real - SMALL_BYTES <= estimated <= real * (1 + share)


def assert_agrees(ours, real):
    for name in ("tensor_bytes", "gpu_bytes", "input_bytes", "idle_bytes"):
        assert_bounds(getattr(ours, name), getattr(real, name), 0.001)
    if ours.known:
        fields = set(SAME.split())
        assert ours.model_dump(include=fields) == real.model_dump(include=fields)
        assert real.activations <= ours.activations <= 1.2 * real.activations
    else:
        assert all(a >= b for a, b in zip(ours.kv_values, real.kv_values, strict=True))
        assert ours.activations >= real.activations


def allowance(architecture, quantize):
    """Return the share by which an estimate may be too large."""
    # llama.cpp gives Falcon fewer bits in places.
    if architecture == "falcon" or architecture not in CHECKED:
        return 0.12
    return 0.005 if quantize in ("Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0") else 0.04


@pytest.mark.parametrize("name", CASES)
def test_an_estimate_agrees_with_the_recorded_conversion(name, tmp_path):
    real = Shape.model_validate(CASES[name]["shape"])
    architecture = real.architecture
    folder = write_checkpoint(tmp_path, name)
    assert_agrees(estimate(folder, architecture).shape, real)
    for quantize, (whole, on_gpu) in CASES[name]["quantised"].items():
        shape = estimate(folder, architecture, quantize).shape
        assert_bounds(shape.tensor_bytes, whole, allowance(architecture, quantize))
        assert_bounds(shape.gpu_bytes, on_gpu, allowance(architecture, quantize))


def test_each_architecture_that_counts_as_checked_has_a_case():
    assert CHECKED - set(ENCODERS) <= {case["shape"]["architecture"] for case in CASES.values()}


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    shutil.unpack_archive(converting.scripts(), folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def converted(scripts, tmp_path_factory):
    parent = tmp_path_factory.mktemp("checkpoints")
    folders = [write_checkpoint(parent, name) for name in CASES]
    paths = {**os.environ, "PYTHONPATH": f"{scripts}:{scripts}/gguf-py"}
    run(
        converting.python(),
        runner.__file__,
        Path(dry_run.__file__).with_name("driver.py"),
        *folders,
        env=paths,
    )
    return parent


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_the_script_writes_the_recorded_shape(name, converted):
    real = shape_of(name, [header_of(converted / name / "out.gguf")])
    recorded = Shape.model_validate(CASES[name]["shape"])
    assert real.model_copy(update={"tokenizer": {}, "layer_bytes": ()}) == recorded


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["quantised"]])
def test_each_quantisation_is_sized_as_the_quantiser_would_make_it(name, converted, lab):
    path = converted / name / "out.gguf"
    header = header_of(path)
    architecture = header.metadata["general.architecture"]
    # IQ3_XXS has other types without the importance matrix that it needs.
    wanted = [each for each in TYPES if each not in (*FLOAT_TYPES, "IQ3_XXS")]
    made = json.loads(
        run(sys.executable, dry_run.__file__, lab.engine / "libllama.so", path, *wanted)
    )
    assert set(wanted) - set(made) <= {"Q1_0"}
    for quantize, kinds in made.items():
        sizes = {
            tensor: bytes_of(header.forms[tensor]._replace(kind=KINDS[kind]))
            for tensor, kind in kinds.items()
        }
        real = shape_of(name, [replace(header, tensors=header.tensors | sizes)])
        for ours in (
            estimate(path.parent, architecture, quantize).shape,
            estimate_quantising(name, [header], quantize).shape,
        ):
            assert_bounds(ours.tensor_bytes, real.tensor_bytes, allowance(architecture, quantize))
            assert_bounds(ours.gpu_bytes, real.gpu_bytes, allowance(architecture, quantize))


@pytest.mark.exhaustive
@pytest.mark.parametrize("repository", [converting.GPT2, converting.EMBEDDER, converting.RERANKER])
def test_a_real_model_comes_out_as_estimated(repository, scripts, tmp_path):
    folder, plain, small = converting.model(repository), tmp_path / "f16", tmp_path / "q4"
    script = scripts / "convert_hf_to_gguf.py"
    run(
        converting.python(), runner.__file__, script, folder, "--outtype", "f16", "--outfile", plain
    )
    run(conda_server().with_name("llama-quantize"), plain, small, "Q4_K_M")
    real = shape_of(repository, [header_of(small)])
    ours = estimate(folder, real.architecture, "Q4_K_M")
    assert_agrees(ours.shape, real)
    assert_bounds(ours.scratch_bytes, sum(header_of(plain).tensors.values()), 0.001)
