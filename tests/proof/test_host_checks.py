"""The checks that no disposable host can break: stories break the others for real."""

import pytest

from llamalift.proof.host_checks import Engine, Survey, check_host, first_broken

NVIDIA = {"gpus": ["L4"], "vendor": "nvidia"}
AMD = {"gpus": ["gfx942"], "vendor": "amd"}
SEES = {"listing": "Available devices:\n  CUDA0: L4 (23034 MiB, 22000 MiB free)\n"}
BLIND = {"listing": "Available devices:\n  BLAS: OpenBLAS (0 MiB, 0 MiB free)\n"}


@pytest.mark.parametrize(
    ("host", "engine", "check", "words"),
    [
        ({"cards": ["nvidia"]}, BLIND, "driver", "no driver for it"),
        ({"cards": ["nvidia"], "container": True}, BLIND, "container", "--gpus all"),
        ({"wsl": 1}, BLIND, "WSL2", "WSL 1"),
        ({"wsl": 2}, BLIND, "WSL2", "never inside WSL"),
        ({**AMD, "denied": ["/dev/kfd"]}, BLIND, "driver", "render or video"),
        ({**AMD, "variables": {"HIP_VISIBLE_DEVICES": "-1"}}, BLIND, "variables", "Unset HIP_"),
        ({**AMD, "variables": {"ROCR_VISIBLE_DEVICES": ""}}, BLIND, "variables", "Unset ROCR_"),
        ({**NVIDIA, "variables": {"CUDA_VISIBLE_DEVICES": "1"}}, BLIND, "variables", "hides"),
        (NVIDIA, {**BLIND, "backends": ["ROCm"]}, "backends", "backend for ROCm, which finds no"),
        (NVIDIA, {**BLIND, "missing": ["libcublas.so.12"]}, "libraries", "ldconfig"),
        (NVIDIA, {**SEES, "bindings": True, "running": True}, "layers", "means 0"),
    ],
)
def test_the_check_that_explains_most_is_named(host, engine, check, words):
    broken = first_broken(check_host(Survey(**host), Engine("x", **engine)))
    assert broken.name == check
    assert words in f"{broken.finding} {broken.remedy}"


@pytest.mark.parametrize(
    "host",
    [
        {**NVIDIA, "wsl": 2, "wsl_driver": True},
        {**NVIDIA, "container": True},
        {
            **NVIDIA,
            "variables": {"CUDA_VISIBLE_DEVICES": "GPU-8932f937", "HIP_VISIBLE_DEVICES": ""},
        },
    ],
)
def test_a_whole_chain_has_no_broken_link(host):
    assert first_broken(check_host(Survey(**host), Engine("x", **SEES))) is None
