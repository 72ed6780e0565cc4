"""NVIDIA's apt repository: signed, with the real names and dependencies, and hollow packages."""

import shutil
import tempfile
from contextlib import contextmanager
from email.utils import formatdate
from pathlib import Path

from tests.standins.machine import container_toolkit
from tests.support.assets import run, sha256

_KEYRING = "usr/share/keyrings/cuda-archive-keyring.gpg"
PACKAGES = {
    "cuda-nvcc": ["cuda-nvvm", "cuda-crt", "cuda-cudart-dev"],
    "cuda-nvvm": [],
    "cuda-crt": [],
    "cuda-cudart-dev": ["cuda-cudart", "cuda-cccl", "cuda-driver-dev"],
    "cuda-cudart": [],
    "libcublas-dev": ["libcublas"],
    "libcublas": [],
    "cuda-cccl": [],
    "cuda-driver-dev": [],
    "cuda-nvml-dev": [],
}
_FILES = {
    "cuda-nvcc": ["bin/nvcc"],
    "cuda-cudart-dev": ["include/cuda_runtime.h"],
    "libcublas-dev": ["include/cublas_v2.h", "lib64/libcublas.so"],
    "cuda-nvml-dev": ["include/nvml.h"],
    "cuda-toolkit": ["bin/cuda-gdb", "include/cufft.h"],
}
_LIBRARIES = {"cuda-cudart": "libcudart", "libcublas": "libcublas"}
_FULL = {"cuda-toolkit": list(PACKAGES)}


class NvidiaRepository:
    def __init__(self, folder):
        self.folder, self._flat = folder, folder / "debian12/x86_64"
        self._flat.mkdir(parents=True)
        self._home = folder.with_name("gnupg")
        self._home.mkdir(mode=0o700)
        with self._gpg() as gpg:
            run(*gpg, "--passphrase=", "--quick-generate-key", "cudatools", "ed25519", "sign")
            run(*gpg, "--output", folder / "key.gpg", "--export")
        address = "https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/"
        files = {
            _KEYRING: (folder / "key.gpg").read_bytes(),
            "etc/apt/sources.list.d/cuda-debian12-x86_64.list": (
                f"deb [signed-by=/{_KEYRING}] {address} /\n".encode()
            ),
            "etc/apt/preferences.d/cuda-repository-pin-600": (
                b"Package: *\nPin: release l=NVIDIA CUDA\nPin-Priority: 600\n"
            ),
        }
        self.keyring_sha256 = sha256(self.add("cuda-keyring", "1.1-1", [], files))
        self.add("nvidia-driver", "610.43.02-1", [], {})
        self.add("libglx-nvidia0", "610.43.02-1", [], {})
        self.add("libnvidia-container1", "1.20.1-1", [], {})
        tools = {name.lstrip("/"): text.encode() for name, (text, _) in container_toolkit().items()}
        self.add("nvidia-container-toolkit", "1.20.1-1", ["libnvidia-container1"], tools)
        for toolkit in ("12.4", "12.5", "13.0", "13.3", "12.8"):
            self.add_toolkit(toolkit, f"{toolkit}.61-1")
        self.publish()

    def add_toolkit(self, toolkit, version, more_depends=()):
        suffix = toolkit.replace(".", "-")
        renamed = {"cuda-cccl": "cccl"} if float(toolkit) >= 13.3 else {}
        for name, needs in {**PACKAGES, **_FULL}.items():
            files = {f"usr/local/cuda-{toolkit}/{path}": b"" for path in _FILES.get(name, [])}
            if name in _LIBRARIES:
                library, folder = (
                    f"{_LIBRARIES[name]}.so.{toolkit[:2]}",
                    f"usr/local/cuda-{toolkit}/lib64",
                )
                files[f"{folder}/{library}"] = self._library(library)
                files[f"etc/ld.so.conf.d/{name}-{suffix}.conf"] = f"/{folder}\n".encode()
            depends = [f"{renamed.get(each, each)}-{suffix} (>= {version})" for each in needs]
            self.add(
                f"{renamed.get(name, name)}-{suffix}", version, [*depends, *more_depends], files
            )

    def add(self, name, version, depends, files):
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: tests\n"
        control += f"Depends: {', '.join(depends)}\n" * bool(depends) + "Description: stand-in\n"
        tree = self.folder.with_name("tree")
        for path, content in {**files, "DEBIAN/control": control.encode()}.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_bytes(content)
            (tree / path).chmod(0o755 if content.startswith(b"#!") else 0o644)
        package = self._flat / f"{name}_{version}_all.deb"
        run("dpkg-deb", "-Znone", "--build", tree, package)
        shutil.rmtree(tree)
        return package

    def publish(self):
        index, release = self._flat / "Packages", self._flat / "Release"
        index.write_text(run("dpkg-scanpackages", "--multiversion", ".", cwd=self._flat))
        release.write_text(
            f"Origin: NVIDIA\nLabel: NVIDIA CUDA\nDate: {formatdate(usegmt=True)}\n"
            f"SHA256:\n {sha256(index)} {index.stat().st_size} Packages\n"
        )
        with self._gpg() as gpg:
            run(*gpg, "--yes", "--output", self._flat / "InRelease", "--clearsign", release)

    def _library(self, name):
        """Empty, but real enough for ldconfig."""
        path = self.folder.with_name(name)
        run("gcc", "-shared", "-nostdlib", f"-Wl,-soname,{name}", "-o", path, "-xc", "/dev/null")
        return path.read_bytes()

    @contextmanager
    def _gpg(self):
        # Its agent's socket lies in its home, and a socket's path must be short.
        with tempfile.TemporaryDirectory() as short:
            home = Path(short) / "g"
            home.symlink_to(self._home)
            try:
                yield ["gpg", "--batch", "--homedir", home]
            finally:
                run("gpgconf", "--homedir", home, "--kill", "all")
