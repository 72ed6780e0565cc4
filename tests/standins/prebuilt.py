"""llama.cpp's bucket of prebuilt programs. They run the real build, with an imitated GPU."""

import platform
import subprocess

from tests.standins.machine import gpu_build

# As the original, it is llama-server only behind the command `serve`.
_PROGRAM = """\
#!/bin/bash
case ${{1:-help}} in
serve|server) shift;;
help|--help) printf 'Usage: llama <command> [options]\\n\\nAvailable commands:\\n  serve\\n'; exit;;
*) echo "error: unknown command '$1'" >&2; exit 1;;
esac
{first}
{server}"""


class Bucket:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def publish(self, build, card="86", first="", node="/dev/nvidiactl"):
        """Returns the file. `first` is a line of shell that it runs before it serves."""
        path = self.folder / build / platform.machine() / "linux/cuda" / card / "llama-app.zst"
        path.parent.mkdir(parents=True, exist_ok=True)
        text = _PROGRAM.format(first=first, server=gpu_build("/opt/llama.cpp", "CUDA0", node))
        subprocess.run(["zstd", "-qfo", path], input=text.encode(), check=True)
        (self.folder / "latest").write_text(f"{build}\n")
        return path
