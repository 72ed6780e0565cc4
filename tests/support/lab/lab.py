"""All that a host would find on the internet, served on the private network's bridge."""

import itertools
import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial

from llamalift.plan.routes.versions import PINNED_BINDINGS, PINNED_SOURCE, PINNED_WHEEL
from tests.standins import machine
from tests.standins.files import Files
from tests.standins.nvidia import NvidiaRepository
from tests.support import assets
from tests.support.lab.containers import Container
from tests.support.lab.hosts import BRIDGE, Host, is_open, private_network
from tests.support.lab.image import container_images, image, more_packages
from tests.support.lab.registry import REGISTRY
from tests.support.user import User
from tests.support.waiting import until

ENGINE = "/opt/llama.cpp/llama-server"
RPC = "127.0.0.1:50052"
# Less optimisation halves the compile.
QUICK_BUILD = [
    "-DCMAKE_C_FLAGS_RELEASE=-O1",
    "-DCMAKE_CXX_FLAGS_RELEASE=-O1",
]
# llama.cpp's build uses ccache when the host has it. All hosts share one, kept between runs.
_CCACHE = """\
cache_dir = /var/cache/ccache
base_dir = {base}
hash_dir = false
compiler_check = %compiler% --version
umask = 000
sloppiness = include_file_mtime,include_file_ctime,time_macros
"""


class Lab(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._numbers = itertools.count(10)
        self.engine = None

    def __enter__(self):
        # Whatever needs the real network comes first.
        self.image, source, self.conda = image(), assets.llama_cpp(), assets.conda_channel()
        pypi, more = assets.pypi(), more_packages()
        self.containers = container_images()
        assets.pulumi()
        assets.smollm2()
        self.enter_context(private_network())
        self.nvidia = NvidiaRepository(self.folder / "nvidia")
        served = {"debian": self.image / "packages", "conda": self.conda, "pypi": pypi}
        served["base"] = self.containers / "packages"
        self.files = self.enter_context(
            Files(BRIDGE, {**served, "more": more, "nvidia": self.nvidia.folder})
        )
        self._serve_git(source)
        self.mirrors = {
            "llama_cpp": f"git://{BRIDGE}/llama.cpp.git",
            "prebuilt": f"{self.files.url}/prebuilt",
            "nvidia": f"{self.files.url}/nvidia",
            "nvidia_keyring_sha256": self.nvidia.keyring_sha256,
            "conda": f"{self.files.url}/conda",
            "images": f"http://{REGISTRY}/ggml-org/llama.cpp",
            "wheels": f"{self.files.url}/wheels",
            "pypi": f"{self.files.url}/pypi",
        }
        self.engine = assets.cached("engine", [PINNED_SOURCE.commit, QUICK_BUILD], self._compile)
        return self

    def address(self):
        return f"198.18.0.{next(self._numbers)}"

    def host(self, public_keys, address=None, files=None, root=None):
        """A host, not yet booted, with llama.cpp under /opt and an RPC device as its GPU."""
        ccache = assets.CACHE / "ccache"
        ccache.mkdir(exist_ok=True)
        ccache.chmod(0o777)
        shares = [f"{ccache}:/var/cache/ccache:rw"]
        common = {
            "/etc/ssh/keys": "".join(f"{key}\n" for key in public_keys),
            "/etc/ssh/sshd_config.d/keys.conf": "AuthorizedKeysFile /etc/ssh/keys\n",
            "/etc/apt/sources.list": f"deb [trusted=yes] {self.files.url}/debian ./\n",
            "/etc/ccache.conf": self.ccache_settings("/home"),
            # The lab has no TLS, and Docker cannot lay an overlay on the host's own.
            "/etc/pip.conf": f"[global]\ntrusted-host = {BRIDGE}\n",
            "/etc/docker/daemon.json": json.dumps(
                {"insecure-registries": [REGISTRY], "storage-driver": "vfs"}
            ),
        }
        if self.engine:
            shares.append(f"{self.engine}:/opt/llama.cpp:ro")
            common |= machine.rpc_device("/opt/llama.cpp/ggml-rpc-server")
        root = root or self.image / "root"
        return Host(root, address or self.address(), {**common, **(files or {})}, shares)

    def container(self, image, command, env, shares=(), restarts=False, files=None):
        """A container, not yet booted, with a host's GPU. The image's name only selects a root."""
        ccache = assets.CACHE / "ccache"
        shares = [*shares, f"{ccache}:/var/cache/ccache:rw", f"{self.engine}:/opt/llama.cpp:ro"]
        sources = [f"deb [trusted=yes] {self.files.url}/{name} ./\n" for name in ("base", "debian")]
        common = {
            "/etc/apt/sources.list": "".join(sources),
            "/etc/ccache.conf": self.ccache_settings("/var/lib"),
            "/etc/pip.conf": f"[global]\ntrusted-host = {BRIDGE}\n",
            **machine.nvidia_smi(),
        }
        name = "llama.cpp" if "llama.cpp" in image else "cuda"
        if name == "llama.cpp":
            program = machine.gpu_build("/opt/llama.cpp", "CUDA0", "/dev/nvidiactl")
            common["/app/llama-server"] = (program, 0o755)
            env = {"LLAMA_ARG_HOST": "0.0.0.0", **env}
        root, files = self.containers / name, {**common, **(files or {})}
        return Container(root, self.address(), files, shares, command, env, restarts=restarts)

    def ccache_settings(self, base):
        """Builds anywhere under `base` count as the same."""
        return _CCACHE.format(base=base)

    def more_packages(self):
        """Files that let a host install nginx and cron."""
        return {
            "/etc/apt/sources.list.d/more.list": f"deb [trusted=yes] {self.files.url}/more ./\n"
        }

    def wheel(self, version=PINNED_BINDINGS):
        """The real bindings. Only this default speaks the RPC protocol of the hosts' device."""
        make = partial(self._compile_bindings, version)
        return next(assets.cached("wheel", [version, QUICK_BUILD], make).glob("*.whl"))

    def publish_wheel(self, *indexes, version=PINNED_WHEEL):
        """Returns the last copy."""
        for index in indexes:
            folder = self.folder / "wheels" / index / "llama-cpp-python"
            folder.mkdir(parents=True, exist_ok=True)
            copy = shutil.copy(self.wheel(version), folder)
        self.files.folders["wheels"] = self.folder / "wheels"
        return copy

    def _serve_git(self, folder):
        program = os.path.join(assets.run("git", "--exec-path").strip(), "git-daemon")
        options = ["--export-all", f"--listen={BRIDGE}", f"--base-path={folder}"]
        daemon = self.enter_context(
            subprocess.Popen([program, *options], stderr=subprocess.DEVNULL)
        )
        self.callback(daemon.terminate)
        until(lambda: is_open(BRIDGE, 9418), "git listens")

    def _compile(self, folder):
        then = (
            "cp -a engines/*/bin/. /mnt; chmod 755 /mnt; "
            "c++ -Isource/ggml/include source/tools/rpc/rpc-server.cpp -o /mnt/ggml-rpc-server "
            "-L/mnt -lggml -lggml-base -lggml-rpc '-Wl,-rpath,$ORIGIN'"
        )
        self._build("llama-server", folder, then)

    def _compile_bindings(self, version, folder):
        wheel = f"/mnt/llama_cpp_python-{version}-py3-none-linux_$(uname -m).whl"
        then = f"cd venv/lib/*/site-packages; python3 -m zipfile -c {wheel} llama_cpp*"
        self._build("llama-cpp-python", folder, then, version=version)

    def _build(self, server, folder, then, **more):
        """Through our own source route, on a bare host: the slow builds of a cold cache."""
        user = User(self.folder / folder.name)
        host = self.host([user.ssh_key()])
        host.shares.append(f"{folder}:/mnt:rw")
        try:
            host.boot().await_ssh()
            engine = {"server": server, "rpc": [RPC], "cmake_args": QUICK_BUILD, **more}
            user.write_stack("dev", user.ssh_stack(host, engine=engine, mirrors=self.mirrors))
            user.fab(host, "tools", "source", "engine", timeout=5000).ok()
            host.sh(f"cd /home/ubuntu/.llamalift/dev-*; {then}")
        finally:
            host.delete()
