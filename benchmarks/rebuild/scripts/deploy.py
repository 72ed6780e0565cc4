"""The wheel route as a pyinfra deploy."""

import json
import os
import shlex

from pyinfra.operations import apt, files, pip, server

given = json.loads(os.environ["SETTINGS"])
mirror = given["KEYRING_URL"].rpartition("/")[0]

server.shell(
    name="Read the GPU",
    commands="nvidia-smi --query-gpu=name,driver_version,compute_cap --format=csv",
)
apt.deb(name="Install NVIDIA's keyring", src=given["KEYRING_URL"], _sudo=True)
server.shell(
    name="Point apt at the mirror",
    commands=f"sed -i 's#https://[^ ]*#{mirror}/#' /etc/apt/sources.list.d/cuda-*.list",
    _sudo=True,
)
apt.packages(
    name="Install CUDA's runtime",
    packages=["cuda-cudart-12-5", "libcublas-12-5", "python3-venv"],
    update=True,
    _sudo=True,
)
server.shell(name="Tell the loader", commands="ldconfig", _sudo=True)
pip.venv(name="Make the environment", path="/home/ubuntu/llama-env", python="python3")
server.shell(
    name="Install the bindings",
    commands=f"llama-env/bin/pip install --no-cache-dir --index-url {given['PYPI']} "
    f"'{given['BINDINGS']}' --only-binary llama-cpp-python --extra-index-url {given['WHEELS']}",
)
files.download(name="Download the model", src=given["MODEL_URL"], dest=given["MODEL"])
server.shell(name="Start the server", commands=given["START_BINDINGS"], _sudo=True)
server.shell(
    name="Get the first token", commands=f"timeout 300 sh -c {shlex.quote(given['FIRST_TOKEN'])}"
)
