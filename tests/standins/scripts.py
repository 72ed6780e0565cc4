"""llama.cpp's repository, with scripts that can be read for their architectures and not run."""

from tests.support.assets import run

_CONSTANTS = """
MODEL_ARCH_NAMES = {
    MODEL_ARCH.MMPROJ: "clip",
    MODEL_ARCH.LLAMA:  "llama",
    MODEL_ARCH.QWEN2:  "qwen2",
    MODEL_ARCH.QWEN3:  "qwen3",
    MODEL_ARCH.DREAM:  "dream",
}
"""
_CLASS = """
@ModelBase.register("{name}ForCausalLM")
class {name}Model(TextModel):
    model_arch = gguf.MODEL_ARCH.{constant}
"""
_KNOWN = {"b11312": ("Llama", "Qwen2"), "b12182": ("Llama", "Qwen2")}
_KNOWN["b12651"] = ("Llama", "Qwen2", "Qwen3", "Dream")


def write_repository(folder, builds=tuple(_KNOWN)):
    """Return the address of a repository with a tag for each build. Only the last has Qwen3."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", "init", "--quiet", folder)
    for build in builds:
        classes = (_CLASS.format(name=name, constant=name.upper()) for name in _KNOWN[build])
        files = {
            "convert_hf_to_gguf.py": f"# {build}\n",
            "conversion/models.py": "".join(classes),
            "gguf-py/gguf/constants.py": _CONSTANTS,
            "requirements/requirements-convert_hf_to_gguf.txt": "torch==2.11.0\n",
            "src/llama.cpp": "// not wanted\n",
        }
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        run(*git, "add", "--all")
        run(*git, "commit", "--quiet", "--message", build)
        run(*git, "tag", build)
    return folder.as_uri()
