"""The routes that install an engine, in images that lack what a VM has, or hold packages back."""

import pytest

from llamalift.plan.routes.versions import PINNED_BINDINGS
from tests.support.lab.lab import QUICK_BUILD

pytestmark = pytest.mark.exhaustive

TINY = {"source": "./tiny.gguf", "context": 512}
# As in NVIDIA's runtime images, on which llama.cpp's is built.
HOLD_CUBLAS = """\
curl -so /tmp/keyring.deb {0}/cuda-keyring_1.1-1_all.deb && dpkg -i /tmp/keyring.deb
sed -i 's|https://[^ ]*|{0}/|' /etc/apt/sources.list.d/cuda-*.list
apt-get update && apt-get install -y libcublas-11-8=11.8.1-1 && apt-mark hold libcublas-11-8
"""


@pytest.fixture
def up(lab, user, image_registry):
    def up(**engine):
        stack = {"machine": {"cloud": "runpod"}, "models": [TINY], "engine": engine}
        user.write_stack("dev", {**stack, "mirrors": lab.mirrors | image_registry.mirrors})
        return user.run("up", "-s", "dev", "--yes", "--json")

    return up


def test_a_wheel_serves_from_nvidias_image(lab, clouds, up):
    cloud = clouds("runpod")
    lab.publish_wheel("cpu", version=PINNED_BINDINGS)
    result = up(server="llama-cpp-python", install="wheel", version=PINNED_BINDINGS, backend="cpu")
    assert result.ok().json["proof"]["install"] == "wheel"
    (rental,) = cloud.billing
    assert "/nvidia/cuda:" in rental.request["image"]
    # The published wheels need it, though this one does not.
    assert "libgomp.so.1" in rental.host.sh("ldconfig -p")


def test_the_toolkit_is_installed_beside_a_cublas_that_the_image_holds_back(lab, clouds, up):
    cloud = clouds("runpod")
    for version in ("11.8.1-1", "11.8.2-1"):
        lab.nvidia.add_toolkit("11.8", version)
    lab.nvidia.publish()
    up().ok()
    (rental,) = cloud.billing
    rental.host.sh(HOLD_CUBLAS.format(f"{lab.mirrors['nvidia']}/debian12/x86_64"))

    # The stand-in nvcc compiles nothing, so the build fails.
    failed = up(install="source", cuda="11.8", cmake_args=QUICK_BUILD).fails(1)
    assert "CUDA 11.8 installed" in failed.stderr
