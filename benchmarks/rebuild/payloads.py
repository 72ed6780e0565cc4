"""Each route's files, padded to a tenth of the real ones' sizes."""

import base64
import hashlib
import io
import platform
import subprocess
import tarfile
import zipfile
import zlib

import numpy as np

from benchmarks.rebuild import lookalike
from llamalift.plan.routes.versions import PINNED_PROGRAM
from tests.standins.nvidia import NvidiaRepository
from tests.standins.prebuilt import Bucket
from tests.support import assets
from tests.support.lab.registry import Registry

PROGRAM = f"{PINNED_PROGRAM}/{platform.machine()}/linux/cuda/86/llama-app.zst"

_PROGRAM_MB, _WHEEL_MB, _UNPACKED_MB, _IMAGE_MB = 33, 177, 654, 259
_PACKAGE_MB = {
    "cuda-nvcc": 3.6,
    "cuda-nvvm": 4.38,
    "cuda-crt": 0.008,
    "cuda-cudart-dev": 0.126,
    "cuda-cudart": 0.017,
    "libcublas-dev": 48.7,
    "libcublas": 46.4,
    "cuda-cccl": 0.097,
    "cuda-driver-dev": 0.003,
}
_TOOLKIT_MB, _TOOLKIT_PACKAGES = 365.9, 70
_ROW = 256


def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(max(0, int(size)))


def wheel_index(lab, scale):
    """A folder of indexes, with the real bindings as the cu125 wheel."""
    real, backend = lab.wheel(), lookalike.rpc_backend(lab.engine)

    def make(folder):
        path = folder / "cu125/llama-cpp-python" / real.name
        path.parent.mkdir(parents=True)
        _write_wheel(path, real, backend, scale)

    recipe = [str(real), str(backend), _WHEEL_MB, _UNPACKED_MB, scale]
    return assets.cached("bench-wheel", recipe, make)


def prebuilt_bucket(folder, scale):
    """The tests' program, with noise after its last line as a second frame of zstd."""
    program = Bucket(folder).publish(PINNED_PROGRAM)
    padding = noise(_PROGRAM_MB * 1e6 * scale)
    with program.open("ab") as file:
        subprocess.run(["zstd", "-qc"], input=padding, stdout=file, check=True)
    return folder


def nvidia_repository(scale):
    recipe = [_PACKAGE_MB, _TOOLKIT_MB, _TOOLKIT_PACKAGES, scale]
    return assets.cached("bench-nvidia", recipe, lambda to: _Nvidia(to / "apt", scale)) / "apt"


class _Nvidia(NvidiaRepository):
    def __init__(self, folder, scale):
        self._scale = scale
        super().__init__(folder)

    def add(self, name, version, depends, files):
        megabytes = 0
        if name.endswith(("-12-5", "-12-8")):
            megabytes = _PACKAGE_MB.get(name.removesuffix("-12-5").removesuffix("-12-8"), 0)
        if name == "cuda-toolkit-12-8":
            count = _TOOLKIT_PACKAGES - len(_PACKAGE_MB) - 1
            others = [f"cuda-part{number}-12-8" for number in range(count)]
            each = (_TOOLKIT_MB - sum(_PACKAGE_MB.values())) / count
            for other in others:
                super().add(other, version, [], self._padding(other, each))
            depends = [*depends, *others]
        return super().add(name, version, depends, {**files, **self._padding(name, megabytes)})

    def _padding(self, name, megabytes):
        content = noise(megabytes * 1e6 * self._scale)
        return {f"usr/share/{name}/padding": content} if content else {}


class PaddedRegistry(Registry):
    def __init__(self, lab, scale):
        super().__init__(lab)
        self._scale = scale

    def _add_base(self, archive):
        super()._add_base(archive)
        content = noise(_IMAGE_MB * 1e6 * self._scale - archive.offset)
        entry = tarfile.TarInfo("app/padding")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))


def _write_wheel(path, real, backend, scale):
    record = []
    with (
        zipfile.ZipFile(real) as source,
        path.open("wb") as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel,
    ):

        def add(name, content):
            wheel.writestr(name, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode()
            record.append(f"{name},sha256={digest.rstrip('=')},{len(content)}\n")

        # The lab's wheel is an installed package, zipped again.
        installed = ("/", ".pyc", "/RECORD", "/INSTALLER", "/REQUESTED", "/direct_url.json")
        for name in source.namelist():
            if not name.endswith(installed):
                add(name, backend.read_bytes() if "libggml-rpc.so" in name else source.read(name))
        packed = _WHEEL_MB * 1e6 * scale - file.tell()
        unpacked = _UNPACKED_MB * 1e6 * scale - sum(entry.file_size for entry in wheel.filelist)
        if 0 < packed < unpacked:
            # A wheel has no links, so it holds each library three times.
            kernels = _deflating_to(packed / unpacked, unpacked / 3)
            for copy in range(3):
                add(f"llama_cpp/lib/kernels.{copy}", kernels)
            add("llama_cpp/lib/kernels.rest", noise(_WHEEL_MB * 1e6 * scale - file.tell()))
        name = next(name for name in source.namelist() if name.endswith(".dist-info/RECORD"))
        wheel.writestr(name, "".join([*record, f"{name},,\n"]))


def _deflating_to(share, size):
    """Noise and zeros in short turns, so that inflating it is real work."""

    def rows(length, noisy):
        table = np.zeros((int(length) // _ROW, _ROW), np.uint8)
        table[:, :noisy] = np.frombuffer(noise(len(table) * noisy), np.uint8).reshape(-1, noisy)
        return table.tobytes()

    sample, noisy = 1 << 19, max(1, int(share * _ROW))
    while noisy > 1 and len(zlib.compress(rows(sample, noisy), 1)) > share * sample:
        noisy -= 1
    return rows(size, noisy)
