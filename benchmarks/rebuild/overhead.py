"""What llamalift costs when it has nothing to do."""

import sys

from tests.support.user import User

_HEAVY = ("pulumi", "grpc", "fabric", "paramiko", "invoke", "boto3", "botocore", "llamalift.clouds")
_LOG = "load_tensors: offloaded 3/3 layers to GPU\nload_tensors: CUDA0 model buffer size = 1 MiB\n"


class EmptyProgram:
    """Under the same CLI and Python as ours, and with a backend in a folder too."""

    def __init__(self, user, log):
        self.folder = user.home / "empty"
        (self.folder / "state").mkdir(parents=True)
        (self.folder / "Pulumi.yaml").write_text("name: empty\nruntime: python\n")
        (self.folder / "__main__.py").write_text("import pulumi\n")
        self.env = {
            **user.env,
            "PULUMI_BACKEND_URL": f"file://{self.folder / 'state'}",
            "PULUMI_CONFIG_PASSPHRASE": "benchmark",
            "PULUMI_PYTHON_CMD": sys.executable,
        }
        self._run(log, "stack", "init", "dev")
        self.up(log)

    def up(self, log):
        """With no preview, which is how llamalift runs Pulumi."""
        return self._run(log, "up", "--yes", "--skip-preview")

    def _run(self, log, *words):
        return log.run(["pulumi", "--non-interactive", *words], cwd=self.folder, env=self.env)


class LightCommands:
    NAMES = ("--help", "fit", "doctor --log")

    def __init__(self, folder):
        self.user, log = User(folder), folder / "server.log"
        log.write_text(_LOG)
        words = [["--help"], ["fit", self.user.model, "--gpu", "a6000"], ["doctor", "--log", log]]
        self._words = dict(zip(self.NAMES, words, strict=True))

    def measure(self, name, log):
        argv = [sys.executable, "-X", "importtime", "-m", "llamalift", *self._words[name]]
        log.start()
        result = self.user.execute(argv)
        seconds = log.seconds
        log.say(result.text)
        # doctor gives 1 for a log that does not prove the GPU.
        assert result.code in (0, 1), f"exit code {result.code}"
        assert "Traceback" not in result.text, "it crashed"
        loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        return {"seconds": seconds, "heavy": sorted(loaded.intersection(_HEAVY))}
