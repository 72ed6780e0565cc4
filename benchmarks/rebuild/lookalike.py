"""A llama.cpp whose RPC backend passes for CUDA: it finds the host's RPC device by itself."""

import shutil
import tempfile
from pathlib import Path

from llamalift.plan.routes.versions import PINNED_SOURCE
from tests.support import assets
from tests.support.lab.lab import QUICK_BUILD, RPC

TAG = f"b{int(PINNED_SOURCE.version.removeprefix('b')) + 1}"
CMAKE_ARGS = [*QUICK_BUILD, "-DGGML_CUDA=OFF", "-DGGML_RPC=ON"]

_FOLDER = "ggml/src/ggml-rpc"
_SERVER = f'ggml_backend_rpc_add_server("{RPC}")'
_EDITS = {
    '"RPC" + std::to_string(device) + "[" + std::string(endpoint) + "]"': (
        '"CUDA" + std::to_string(device)'
    ),
    '"RPC" + std::to_string(dev_id)': '"CUDA" + std::to_string(dev_id)',
    'ctx->name.c_str() : "RPC"': 'ctx->name.c_str() : "CUDA"',
    "ctx->devices.size() : 0": f"ctx->devices.size() : ggml_backend_reg_dev_count({_SERVER})",
    'GGML_ABORT("The RPC backend does not have enumerated devices': (
        f"return ggml_backend_reg_dev_get({_SERVER}, index); //"
    ),
}


def git_mirror():
    """A folder that holds llama.cpp.git, with the pinned commit and the patched one as TAG."""

    def make(folder):
        mirror = folder / "llama.cpp.git"
        shutil.copytree(assets.llama_cpp() / mirror.name, mirror)
        with tempfile.TemporaryDirectory() as tree:
            _check_out(mirror, PINNED_SOURCE.version, tree)
            path = Path(tree, _FOLDER, "ggml-rpc.cpp")
            text = path.read_text()
            for old, new in _EDITS.items():
                assert old in text, f"{path.name} no longer has {old}"
                text = text.replace(old, new)
            path.write_text(text)
            git = ["git", "-C", tree, "-c", "user.name=benchmark", "-c", "user.email=a@b.example"]
            assets.run(*git, "commit", "--all", "--no-gpg-sign", "-m", "Pass for CUDA")
            assets.run(*git, "push", "origin", f"HEAD:refs/tags/{TAG}")

    return assets.cached("bench-source", [PINNED_SOURCE.commit, _EDITS], make)


def rpc_backend(engine):
    """The patched libggml-rpc alone, linked against the build in the folder `engine`."""

    def make(folder):
        with tempfile.TemporaryDirectory() as tree:
            _check_out(git_mirror() / "llama.cpp.git", TAG, tree)
            assets.run(
                *("c++", "-std=c++17", "-O1", "-shared", "-fPIC", "-Iggml/include", "-Iggml/src"),
                *(f"{_FOLDER}/{name}.cpp" for name in ("ggml-rpc", "transport", "log")),
                *(f"-L{engine}", "-lggml-base", "-Wl,-soname,libggml-rpc.so.1,-rpath,$ORIGIN"),
                *("-o", folder / "libggml-rpc.so"),
                cwd=tree,
            )

    return assets.cached("bench-library", [PINNED_SOURCE.commit, _EDITS], make) / "libggml-rpc.so"


def _check_out(repository, tag, folder):
    assets.run("git", "clone", "--depth=1", "--branch", tag, f"file://{repository}", folder)
