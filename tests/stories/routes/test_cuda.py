"""The CUDA form of the source route: real apt, a stand-in repository, and no GPU behind it."""

import json
import platform

import pytest

from llamalift.plan.routes.source import BUILD_TOOLS
from tests.standins.machine import nvidia_smi
from tests.standins.nvidia import PACKAGES
from tests.support import assets
from tests.support.lab import hosts
from tests.support.lab.lab import QUICK_BUILD

pytestmark = pytest.mark.exhaustive

# The stand-in nvcc compiles nothing, so this makes the commonest of failures: a build for the CPU.
# With RPC it is the build that the other tests have cached.
NO_CUDA = [*QUICK_BUILD, "-DGGML_CUDA=OFF", "-DGGML_RPC=ON"]
WITHOUT_NVML = ("bin/nvcc", "include/cuda_runtime.h", "include/cublas_v2.h", "lib64/libcublas.so")
ON_X86 = platform.machine() == "x86_64"
INSTALLED = "dpkg-query -W -f '${db:Status-Status} ${Package}\\n' | grep ^installed"


def cuda_stack(lab, user, host, **mirrors):
    engine = {"install": "source", "cmake_args": NO_CUDA}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors={**lab.mirrors, **mirrors}))


@pytest.mark.hosts
def test_everything_is_installed_then_a_build_without_cuda_does_not_serve(lab, user, boot):
    host = boot(nvidia_smi())
    before = host.sh(f"{INSTALLED}; find /etc/apt | sort")
    cuda_stack(lab, user, host)
    failed = user.run("up", "-s", "dev").fails(1, "does not see CUDA0", "is a CPU-only build")
    assert "CUDA 12.8 installed" in failed.stderr
    log = host.sh("cat /home/*/.llamalift/*/jobs/engine.log")
    assert "-DCMAKE_CUDA_ARCHITECTURES=86-real" in log
    assert "-DCMAKE_CUDA_HOST_COMPILER=/usr/bin/c++" in log
    assert "llamalift" not in host.sh("ls /etc/systemd/system; ss -ltnp")
    packages = host.sh(INSTALLED)
    assert "libcublas-12-8" in packages
    assert "nvidia" not in packages
    assert "Candidate: (none)" in host.sh("apt-cache policy nvidia-driver")
    assert "libcublas-dev-12-8" in user.run("logs", "-s", "dev", "--step", "cuda").ok().stdout

    user.run("down").ok()
    assert host.sh(f"{INSTALLED}; find /etc/apt | sort") == before


@pytest.fixture(scope="module", autouse=True)
def cuda_channel():
    """Used by all, so that it is fetched before the lab closes the network."""
    return assets.conda_channel("7880 cuda") if ON_X86 and not hosts.obstacle() else None


@pytest.mark.skipif(not ON_X86, reason="the CUDA build is for x86-64")
def test_a_real_cuda_build_says_why_it_has_no_gpu(cuda_channel, lab, user, boot):
    host = boot(nvidia_smi("575.57.08", "12.9"))
    lab.files.folders["cuda"] = cuda_channel
    mirrors = {**lab.mirrors, "conda": f"{lab.files.url}/cuda"}
    user.write_stack("dev", user.ssh_stack(host, mirrors=mirrors))
    failed = user.run("up", "-s", "dev").fails(1, "libcuda.so.1, is missing", "no working GPU")
    assert "install conda, since" in failed.stderr
    found = user.run("doctor", "-s", "dev", "--json").fails(1).json
    assert (found["verdict"], "libcuda.so.1" in found["cause"]) == ("failed", True)


def test_the_keyring_must_match_its_pinned_checksum(lab, user, boot):
    host = boot(nvidia_smi())
    cuda_stack(lab, user, host, nvidia_keyring_sha256=None)
    user.fab(host, "keyring").fails(1, "not the expected file", "expected e7f219ea")
    assert "cuda" not in host.sh(INSTALLED)


def test_an_older_driver_gets_an_older_toolkit_and_the_full_one_on_request(lab, user, boot):
    host = boot(nvidia_smi("560.35.05", "12.6"))
    cuda_stack(lab, user, host)
    assert "CUDA 12.5 installed" in user.fab(host, "keyring", "cuda").ok().stdout
    assert "not needed, CUDA 12.5 is there" in user.fab(host, "keyring").ok().stdout
    assert "cuda-toolkit" not in host.sh(INSTALLED)

    engine = {"toolkit": "full", "cuda": "12.4"}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=lab.mirrors))
    said = user.fab(host, "keyring", "cuda").ok().stdout
    assert "lists NVIDIA's repository already" in said
    assert "CUDA 12.4's full toolkit installed" in said
    assert "cuda-toolkit-12-4" in host.sh(INSTALLED)


def test_a_toolkit_on_the_image_needs_neither_the_repository_nor_root(lab, user, boot):
    parts = (*WITHOUT_NVML, "include/nvml.h")
    # The newer one is beyond the driver.
    toolkits = {f"/usr/local/cuda-{v}/{part}": "" for v in ("12.2", "13.0") for part in parts}
    tools = {f"/usr/bin/{program}": ("", 0o755) for program in BUILD_TOOLS}
    host = boot({**nvidia_smi(), **toolkits, **tools, "/etc/sudoers.d/ubuntu": ""})
    cuda_stack(lab, user, host)
    assert "cuda: CUDA 12.2 is there" in user.fab(host, "keyring", "cuda").ok().stdout


def test_a_toolkit_that_lacks_nvmls_header_is_completed(lab, user, boot):
    host = boot({**nvidia_smi(), **{f"/usr/local/cuda-12.8/{part}": "" for part in WITHOUT_NVML}})
    cuda_stack(lab, user, host)
    user.fab(host, "keyring", "cuda").ok()
    assert "nvml.h" in host.sh("ls /usr/local/cuda-12.8/include")


def test_a_toolkit_whose_packages_were_renamed_is_installed(lab, user, boot):
    host = boot(nvidia_smi("610.43.02", "13.3"))
    user.write_stack("dev", user.ssh_stack(host, engine={"cuda": "13.3"}, mirrors=lab.mirrors))
    assert "CUDA 13.3 installed" in user.fab(host, "keyring", "cuda").ok().stdout


def test_a_rebuild_gets_the_locked_packages_and_never_a_driver(lab, user, boot):
    lab.nvidia.add_toolkit("13.0", "13.0.99-1", ["nvidia-driver"])
    lab.nvidia.publish()
    host = boot(nvidia_smi("580.82.07", "13.0"))
    cuda_stack(lab, user, host)
    user.fab(host, "keyring").ok()
    # As on an image that lists the repository itself, with no pin of ours.
    host.sh("rm /etc/apt/preferences.d/llamalift-*")

    def lock(packages):
        observed = {"cuda": "13.0", "packages": packages}
        (user.project / "stacks/dev.lock.json").write_text(
            json.dumps({"format": 1, "observed": observed})
        )

    lock({})
    user.fab(host, "cuda").fails(1, "would change the NVIDIA driver (nvidia-driver)")
    lock({f"{name}-13-0": "13.0.61-1" for name in PACKAGES})
    assert "CUDA 13.0 installed" in user.fab(host, "cuda").ok().stdout
    assert host.sh("dpkg-query -W -f '${Version}' libcublas-13-0") == "13.0.61-1"
