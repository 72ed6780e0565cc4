"""The script's steps as three operations. Those for apt and pip would only add time."""

import json
import os

from pyinfra.operations import files, server

given = json.loads(os.environ["SETTINGS"])


def run_step(name, commands):
    server.shell(name=name, commands=f"{given['functions']}\n{commands}", _shell_executable="bash")


run_step("Install the engine", "read_gpu; install_engine")
files.download(name="Download the model", src=given["model_url"], dest=given["model"])
run_step("Start the server and get the first token", "start_server; first_token")
