"""NVIDIA's real compiler, on an image whose `gcc` is another version than its `g++`."""

import platform
import shlex

import pytest

from llamalift.plan.routes.source import host_options
from llamalift.proof.known_errors import find_known_error
from tests.support import assets
from tests.support.lab import hosts
from tests.support.plans import facts

PROJECT = {
    "/src/CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(p CXX CUDA)\n"
    "add_library(kernel kernel.cu)\n",
    "/src/kernel.cu": "__global__ void twice(float *x) { *x *= 2; }\n",
}
# As an image does that built its driver with a GCC of its own choice.
TWO_GCCS = (
    "apt-get update; apt-get install -y --no-install-recommends g++ gcc-11 cmake ninja-build; "
    "ln -sf gcc-11 /usr/bin/gcc"
)

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="this nvcc is for x86-64"),
]


@pytest.fixture(scope="module", autouse=True)
def nvcc():
    """Used by all, so that it is fetched before the lab closes the network."""
    return None if hosts.obstacle() else assets.nvcc()


def test_a_kernel_compiles_only_with_the_host_compiler_named(nvcc, lab, user):
    host = lab.host([user.ssh_key()], files={**PROJECT, **lab.more_packages()})
    host.shares.append(f"{nvcc.parents[1]}:/opt/cuda:ro")

    def build(folder, *options):
        cuda = ["-DCMAKE_CUDA_COMPILER=/opt/cuda/bin/nvcc", "-DCMAKE_CUDA_ARCHITECTURES=86-real"]
        configure = shlex.join(["cmake", "-GNinja", "-S/src", f"-B{folder}", *cuda, *options])
        return host.sh(f"({configure} && ninja -C {folder}) 2>&1 || true")

    try:
        host.boot().await_ssh().sh(TWO_GCCS)
        assert (
            "CMAKE_CUDA_HOST_COMPILER" in find_known_error(" ".join(build("/plain").split())).remedy
        )
        assert "Linking CUDA static library" in build("/named", *host_options(facts(), "cuda"))
    finally:
        host.delete()
