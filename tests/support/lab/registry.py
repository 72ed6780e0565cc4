"""A real Docker registry on the bridge, with images made from the real build."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from contextlib import ExitStack

import httpx

from tests.standins.machine import gpu_build
from tests.support.assets import run
from tests.support.lab.hosts import BRIDGE, is_open
from tests.support.waiting import until

REGISTRY = f"{BRIDGE}:5000"
_API = f"http://{REGISTRY}/v2/ggml-org/llama.cpp"
_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
_LIBRARIES = "ld-linux* libc.so* libm.so* libstdc++* libgcc_s* libgomp* libtinfo* libacl* "
_LIBRARIES += "libselinux* libpcre2-8*"


class Registry(ExitStack):
    def __init__(self, lab):
        super().__init__()
        self.lab, self.folder = lab, lab.folder / "registry"

    def __enter__(self):
        (package,) = self.lab.image.glob("packages/docker-registry_*.deb")
        run("dpkg-deb", "--extract", package, self.folder)
        storage = {"filesystem": {"rootdirectory": str(self.folder / "data")}}
        settings = self.folder / "settings.yml"
        settings.write_text(
            json.dumps({"version": "0.1", "storage": storage, "http": {"addr": REGISTRY}})
        )
        argv = [self.folder / "usr/bin/docker-registry", "serve", settings]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.callback(self.enter_context(subprocess.Popen(argv, **quiet)).terminate)
        until(lambda: is_open(BRIDGE, 5000), "the registry listens")
        self._base = self._push(
            _tar(self._add_base), "application/vnd.docker.image.rootfs.diff.tar"
        )
        return self

    def publish(self, tag, device=None, node=None, label=""):
        """As the official images are laid out. With a `device`, its RPC server plays that GPU."""
        script = (
            gpu_build("/real", device, node)
            if device
            else '#!/bin/bash\nexec /real/llama-server "$@"\n'
        )

        def add(archive):
            entry = tarfile.TarInfo("app/llama-server")
            entry.size, entry.mode = len(script), 0o755
            archive.addfile(entry, io.BytesIO(script.encode()))

        layers = [self._base, self._push(_tar(add), self._base["mediaType"])]
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": {
                "Entrypoint": ["/app/llama-server"],
                "Env": [
                    "LLAMA_ARG_HOST=0.0.0.0",
                    "LLAMA_ARG_PORT=8080",
                    "PATH=/usr/bin",
                    "NVIDIA_REQUIRE_CUDA=cuda>=12.8",
                ],
                "Labels": {"label": label},
            },
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
        }
        kind = "application/vnd.docker.container.image.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": _MANIFEST, "layers": layers}
        manifest["config"] = self._push(json.dumps(config).encode(), kind)
        reply = httpx.put(
            f"{_API}/manifests/{tag}", json=manifest, headers={"Content-Type": _MANIFEST}
        )
        return reply.raise_for_status().headers["Docker-Content-Digest"]

    def _add_base(self, archive):
        root = self.lab.image / "root"
        archive.add(self.lab.engine, "real")
        for folder in [
            root / "usr",
            root / "usr/bin",
            *root.glob("usr/lib*"),
            *root.glob("usr/lib/*-gnu"),
        ]:
            archive.add(folder, folder.relative_to(root), recursive=False)
        archive.add(root / "opt", "app", recursive=False)
        libraries = [p for name in _LIBRARIES.split() for p in root.glob(f"usr/lib/*-gnu/{name}")]
        links = [*root.glob("bin"), *root.glob("lib*"), *root.glob("usr/lib*/ld-linux*")]
        for path in [*libraries, *links, root / "usr/bin/bash", root / "usr/bin/sed"]:
            archive.add(path, path.relative_to(root), recursive=False)

    def _push(self, content, kind):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        place = httpx.post(f"{_API}/blobs/uploads/", timeout=120).headers["Location"]
        httpx.put(f"{place}&digest={digest}", content=content, timeout=120).raise_for_status()
        return {"mediaType": kind, "digest": digest, "size": len(content)}


def _tar(fill):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        fill(archive)
    return buffer.getvalue()
