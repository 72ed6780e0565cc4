"""A user with a home and a project of their own, who runs the real commands."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from llamalift.planner.warnings import CI_VARIABLES
from llamalift.project.scaffold import read_template
from tests.standins.images import default_mirrors
from tests.support import assets
from tests.support.forks import run_forked
from tests.support.gguf.models import write_tiny_model
from tests.support.lab import hosts

_THEIRS = (
    "PULUMI_",
    "QUANTACLOUD_",
    "LAMBDA_",
    "RUNPOD_",
    "VAST_",
    "LLAMALIFT_",
    "XDG_",
    "SSH_",
    "AWS_",
    "HF_TOKEN",
    "HF_HOME",
)
# The discard port: what a test does not point at a stand-in reaches nothing.
NOWHERE = "http://127.0.0.1:9"
_PROGRAM = (sys.executable, "-m", "llamalift")


def isolated_environment(home):
    """Return a user's variables. Each folder has a space in its name, as a Mac's have."""
    (home / "my tmp").mkdir(parents=True, exist_ok=True)
    kept = {k: v for k, v in assets.OUTER_ENVIRONMENT.items() if not k.startswith(_THEIRS)}
    kept = {name: value for name, value in kept.items() if name not in CI_VARIABLES}
    return {
        **kept,
        "HOME": str(home),
        "XDG_STATE_HOME": str(home / "my state"),
        "XDG_CACHE_HOME": str(home / "my cache"),
        "XDG_DATA_HOME": str(home / "my data"),
        "XDG_CONFIG_HOME": str(home / "my config"),
        "TMPDIR": str(home / "my tmp"),
        "HF_ENDPOINT": NOWHERE,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "QUANTACLOUD_API_URL": NOWHERE,
        "LAMBDA_API_URL": NOWHERE,
        "RUNPOD_API_URL": NOWHERE,
        "VAST_API_URL": NOWHERE,
        "AWS_ENDPOINT_URL": NOWHERE,
        "LLAMALIFT_PULUMI_MIRROR": NOWHERE,
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{NOWHERE}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PULUMI_HOME": str(home / "my pulumi"),  # it ignores HOME
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)

    def ok(self):
        assert self.code == 0, self.text
        return self

    def fails(self, code, *words):
        assert self.code == code, self.text
        assert "Traceback" not in self.text, self.text
        for word in words:
            assert word in self.text, self.text
        return self


class _Started(subprocess.Popen):
    def __exit__(self, kind, *details):
        """A test that fails must not wait for a command that may never end."""
        if kind:
            self.kill()
        super().__exit__(kind, *details)


def _run_captured(argv, **options):
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)


class User:
    def __init__(self, folder, *, forks=False):
        """With `forks`, `run` is quicker and does not test how the program starts."""
        self.forks = forks
        self.home, self.project = folder / "my home", folder / "my project"
        self.home.mkdir(parents=True)
        # As `init` does, but with no wait for the disk.
        for name, text in read_template().items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)
        self.model = write_tiny_model(self.project / "tiny.gguf")
        self.env = isolated_environment(self.home)
        self.env["PATH"] = f"{assets.pulumi()}{os.pathsep}{self.env['PATH']}"
        self.program = list(_PROGRAM)
        self.transcript = ""

    @property
    def state_folder(self):
        return Path(self.env["XDG_STATE_HOME"], "llamalift")

    @property
    def cache_folder(self):
        return Path(self.env["XDG_CACHE_HOME"], "llamalift")

    @property
    def data_folder(self):
        return Path(self.env["XDG_DATA_HOME"], "llamalift")

    @property
    def state(self):
        """The project's part of the state folder."""
        (folder,) = (self.state_folder / "projects").iterdir()
        return folder

    def use_mac_folders(self):
        """Keep state and data in one folder, as macOS does."""
        support = str(self.home / "Library/Application Support")
        self.env |= {"XDG_STATE_HOME": support, "XDG_DATA_HOME": support}

    def write_stack(self, name, content):
        if mirrors := default_mirrors():
            content = {**content, "mirrors": {**mirrors, **content.get("mirrors", {})}}
        YAML().dump(content, self.project / "stacks" / f"{name}.yaml")

    def ssh_key(self):
        """The public half of the user's own default key."""
        path = self.home / ".ssh/id_ed25519"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            assets.run("ssh-keygen", "-qN", "", "-t", "ed25519", "-f", path)
        return path.with_suffix(".pub").read_text().strip()

    def ssh_stack(self, host, **sections):
        machine = {"cloud": "ssh", "host": host.address, "user": "ubuntu"}
        return {"machine": machine, "models": [{"source": "./tiny.gguf"}], **sections}

    def start(self, *words, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        return _Started(
            [*self.program, *words],
            cwd=self.project,
            env=self.env,
            stdin=subprocess.DEVNULL,
            text=True,
            # A suite that runs in the background has it ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **streams,
        )

    def run(self, *words, **options):
        # The process that is forked lies outside the lab's network.
        if self.forks and self.program == list(_PROGRAM) and not hosts.in_private_network():
            return self.execute(words, start=run_forked, **options)
        return self.execute([*self.program, *words], **options)

    def shell(self, script, **options):
        """A script that runs after `eval "$(llamalift env)"`."""
        exports = self.run("env").ok().stdout
        return self.execute(["sh", "-ec", f"{exports}\n{script}"], **options)

    def fab_command(self, host):
        return [sys.executable, "-m", "fabric", "-r", "provision", "-H", f"ubuntu@{host.address}"]

    def fab(self, host, *words, **options):
        return self.execute([*self.fab_command(host), *words], **options)

    def execute(self, argv, env=None, timeout=900, start=_run_captured, **options):
        merged = {**self.env, **(env or {})}
        done = start(
            argv,
            **{"cwd": self.project, **options},
            env={name: value for name, value in merged.items() if value is not None},
            timeout=timeout,
        )
        # `connect` is there to print the key, on standard output.
        self.transcript += done.stderr + ("" if "connect" in argv else done.stdout)
        return Result(done.returncode, done.stdout, done.stderr)


def path_without_pulumi(environment):
    folders = os.get_exec_path(environment)
    return os.pathsep.join(each for each in folders if not shutil.which("pulumi", path=each))
