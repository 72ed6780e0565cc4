"""What conversions need: real models, llama.cpp's scripts, and their conda environment."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from llamalift.models.convert.scripts import (
    digest_of,
    fetch_scripts,
    requirements_of,
    scripts_archive,
)
from llamalift.plan.routes.versions import PINNED_SOURCE
from llamalift.provision.convert.environments import converter_specs
from llamalift.spec.stack import Mirrors
from llamalift.values.lock import LockedScripts
from llamalift.values.progress import ignore
from tests.support import assets

_WEIGHTS = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
_MODELS = {
    "distilbert/distilgpt2": ("2290a62682d06624634c1f46a6ad5be0f47f38aa", []),
    "sentence-transformers/all-MiniLM-L6-v2": (
        "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        ["modules.json", "1_Pooling/config.json"],
    ),
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("233902d25c440f23af6f7d6e94d2946bac0bee0a", []),
}
GPT2, EMBEDDER, RERANKER = _MODELS


def model(repository):
    """Return the folder of one of the real models above."""
    commit, more = _MODELS[repository]
    return assets.from_hub(repository.partition("/")[2], repository, commit, [*_WEIGHTS, *more])


def files_of(folder):
    """Return each file in a folder, by its path there."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path for path in paths}


def repository_url():
    """Return what `mirrors.llama_cpp` has to be, for the scripts to come from this computer."""
    return (assets.llama_cpp() / "llama.cpp.git").as_uri()


def scripts(build=None):
    """Return the archive of a build's scripts, by default the pinned one's."""
    build = build or PINNED_SOURCE.version
    mirrors = Mirrors(llama_cpp=repository_url())
    files = fetch_scripts(build, mirrors, 60, ignore)
    locked = LockedScripts(build=build, sha256=digest_of(files))
    return scripts_archive(locked, mirrors, 60, ignore)


@cache
def _specs():
    with TemporaryDirectory() as folder:
        archive = Path(folder, "requirements.tar.gz")
        git = ["git", "-C", assets.llama_cpp() / "llama.cpp.git"]
        assets.run(*git, "archive", "-o", archive, PINNED_SOURCE.commit, "requirements")
        return converter_specs(requirements_of(archive))


def python():
    """Return the Python of an environment in which those scripts run."""
    specs = _specs()
    folder = assets.cached("converter", specs, lambda folder: assets.install_conda(folder, *specs))
    return folder / "bin/python"


def channel():
    """Return a copy of the part of conda-forge that converting and quantising use."""
    engine = ["llama.cpp ==9222 cpu*", assets.MICROMAMBA]
    return assets.copy_of_channel("converter-channel", _specs(), engine)


def write_imatrix(gguf, path):
    """Have llama-imatrix compute an importance matrix for a model, and return its path."""
    text = path.with_suffix(".txt")
    text.write_text("".join(f"Line {number} tells of Paris, in France. " for number in range(20)))
    program = assets.conda_server().with_name("llama-imatrix")
    assets.run(program, "-m", gguf, "-f", text, "-o", path, "-c", 64, "--chunks", 1, "-t", 1)
    return path
