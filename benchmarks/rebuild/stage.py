"""The lab with the benchmark's payloads, and its hosts behind a fixed link."""

import json
import shutil

from benchmarks.rebuild import lookalike, model, payloads
from benchmarks.rebuild.servers import Cdn, hasten
from llamalift.plan.routes.versions import PINNED_IMAGE
from tests.standins import machine
from tests.standins.hub import Hub
from tests.support import assets
from tests.support.lab.hosts import BRIDGE
from tests.support.lab.lab import Lab
from tests.support.lab.registry import REGISTRY

BYTES_A_SECOND = 200_000_000 // 8
LINKS = {"plain": None, "limited": BYTES_A_SECOND // 4}
"""What the model's server gives one connection."""
IMAGE_TAG = f"server-cuda-{PINNED_IMAGE}"

_TBF = ["root", "tbf", "rate", f"{BYTES_A_SECOND}bps", "burst", "256kb", "latency", "50ms"]
_DAEMON = {
    "insecure-registries": [REGISTRY],
    "storage-driver": "overlay2",
    "runtimes": {"nvidia": {"path": "nvidia-container-runtime", "args": []}},
}
_ADD_DOCKER = (
    "apt-get update; apt-get install -y --no-install-recommends docker.io; "
    "usermod -aG docker ubuntu; apt-get clean; systemctl stop docker containerd"
)
_NOT_OF_THE_LAYER = ("etc/ssh", "etc/apt", "var/lib/apt", "var/lib/docker", "var/log/journal")


class Stage(Lab):
    def __init__(self, folder, cases, scale, ccache):
        super().__init__(folder)
        self.cases, self.scale, self.ccache = cases, scale, ccache
        self.key = folder / "key"

    def __enter__(self):
        super().__enter__()
        assets.run("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", self.key)
        self._address = self.address()
        hasten(self.files)
        self._serve_packages()
        self._serve_model()
        if "prebuilt" in self.cases:
            bucket = payloads.prebuilt_bucket(self.folder / "bucket", self.scale)
            self.files.folders["prebuilt"] = bucket
        if "wheel" in self.cases:
            self.files.folders["wheels"] = payloads.wheel_index(self, self.scale)
        if "docker" in self.cases:
            registry = self.enter_context(payloads.PaddedRegistry(self, self.scale))
            registry.publish(IMAGE_TAG, "CUDA0", "/dev/nvidiactl")
            recipe = [str(self.image), _ADD_DOCKER, _NOT_OF_THE_LAYER]
            self._docker = assets.cached("bench-docker", recipe, self._make_docker_layer) / "layer"
        return self

    def fresh_host(self, case, keys=None, ccache=False):
        """Not yet booted. `ccache` lets it use the compiler cache that the tests keep warm."""
        files = machine.nvidia_smi()
        if not (ccache or self.ccache):
            files["/etc/ccache.conf"] = "disable = true\n"
        if case == "docker":
            files |= machine.container_toolkit()
            files["/etc/docker/daemon.json"] = json.dumps(_DAEMON)
        keys = keys or [self.key.with_suffix(".pub").read_text().strip()]
        host = self.host(keys, self._address, files)
        # Ubuntu's images have it.
        shutil.copy(shutil.which("zstd"), host.disk / "upper/usr/bin")
        if case == "docker":
            host.image = f"{self._docker}:{host.image}"
            (host.disk / "docker").mkdir()
            host.shares.append(f"{host.disk / 'docker'}:/var/lib/docker:rw")
        return host

    def boot(self, host, link):
        """With no `link`, nothing is slowed."""
        self.hub.cdn.limit = LINKS.get(link)
        self.callback(host.delete)
        host.boot()
        if link:
            assets.run("tc", "qdisc", "add", "dev", host._link, *_TBF)
            inside = ["nsenter", "--target", host._init, "--net"]
            assets.run(*inside, "tc", "qdisc", "add", "dev", "eth0", *_TBF)
        return host

    def _serve_git(self, _):
        super()._serve_git(lookalike.git_mirror())

    def _serve_packages(self):
        nvidia = payloads.nvidia_repository(self.scale)
        self.files.folders["nvidia"] = nvidia
        (self.keyring,) = nvidia.glob("*/*/cuda-keyring_*.deb")
        self.mirrors["nvidia_keyring_sha256"] = assets.sha256(self.keyring)

    def _serve_model(self):
        self.model, self.hub = model.model(self.scale), hasten(Hub(BRIDGE))
        self.hub.cdn._server.server_close()
        self.hub.cdn = Cdn(BRIDGE)
        self.enter_context(self.hub).publish(model.REPOSITORY, {model.FILE: self.model})

    def _make_docker_layer(self, folder):
        host, layer = self.host([]), folder / "layer"
        try:
            host.boot().await_ssh().sh(_ADD_DOCKER)
            host.power_off()
            assets.run("cp", "-a", host.disk / "upper", layer)
        finally:
            host.delete()
        for name in _NOT_OF_THE_LAYER:
            shutil.rmtree(layer / name, ignore_errors=True)
        for name in ("etc/machine-id", "etc/docker/key.json"):
            (layer / name).unlink(missing_ok=True)


def received(host):
    """The bytes that the link has carried to the host, with every packet's headers."""
    (queue,) = json.loads(assets.run("tc", "-s", "-j", "qdisc", "show", "dev", host._link))
    return queue["bytes"]
