"""llamalift as a contender: a project that rents its hosts from the QuantaCloud stand-in."""

import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.rebuild import lookalike, model
from benchmarks.rebuild.log import Failed
from benchmarks.rebuild.servers import hasten
from benchmarks.rebuild.stage import received
from llamalift.plan.routes.versions import PINNED_BINDINGS
from tests.standins.quantacloud import QuantaCloud
from tests.support.lab.hosts import BRIDGE
from tests.support.user import User

_ENGINES = {
    "prebuilt": {},  # the default
    "wheel": {"server": "llama-cpp-python", "install": "wheel", "version": PINNED_BINDINGS},
    "docker": {"install": "docker"},
    "source": {"install": "source", "version": lookalike.TAG, "cmake_args": lookalike.CMAKE_ARGS},
}


class _Cloud(QuantaCloud):
    """A launch starts the boot, as it does for the peers, and the address is known at once."""

    def __init__(self):
        super().__init__(BRIDGE)
        self.boot = None

    def _launch(self, account, body):
        answer = super()._launch(account, body)
        deployment = self.deployments[-1]
        deployment.host = self.boot(deployment.public_keys)
        deployment.status, deployment.reads = "active", 1
        return answer


class Project:
    def __init__(self, stage, case, cloud=None, **sections):
        """`sections` are laid over its stack file."""
        self.stage, self.case = stage, case
        self.launched = None
        self.cloud = stage.enter_context(hasten(cloud or _Cloud()))
        self.user = User(Path(tempfile.mkdtemp(dir=stage.folder)))
        self.user.env |= {
            "HF_ENDPOINT": stage.hub.url,
            **self.cloud.variables,
        }
        stack = {
            "machine": {"cloud": "quantacloud", "gpu": "rtx-a6000", "max_price": 1},
            "engine": {**_ENGINES[case], "backend": "cuda"},
            "models": [{"source": f"{model.REPOSITORY}:F16", "context": model.CONTEXT}],
            "mirrors": stage.mirrors,
        }
        self.user.write_stack("dev", stack | sections)

    def warm_up(self, results):
        """Go up and down, so that it has its lock, its state, its builds and any volume."""
        log = results.log(self.case, "warm-up")
        try:
            with self.machine(log, None):
                self.up(log)
        except Failed:
            sys.exit(f"The first `up` of {self.case} failed. See {log.path}")
        return self

    def run(self, log, *words):
        return log.run([*self.user.program, *words], cwd=self.user.project, env=self.user.env)

    def up(self, log):
        return self.run(log, "up", "-s", "dev", "--yes")

    def forget_builds(self):
        builds = Path(self.user.env["XDG_CACHE_HOME"], "llamalift/builds")
        shutil.rmtree(builds, ignore_errors=True)

    @contextmanager
    def machine(self, log, link):
        """The next `up` gets a fresh disk behind `link`; with None, all at full speed."""

        def boot(keys, equip=None):
            self.launched = log.seconds
            log.say("[the cloud launches the machine]")
            host = self.stage.fresh_host(self.case, keys, ccache=not link)
            if len(self.cloud.billing) > 1:
                host.address = self.stage.address()
            if equip:
                equip(host)
            return self.stage.boot(host, link)

        self.cloud.boot = boot
        try:
            yield
            self._keep_host_logs(log)
            self.run(log, "down", "-s", "dev", "--yes")
        finally:
            self._keep_host_logs(log)
            for deployment in self.cloud.billing:
                self.cloud.end(deployment)

    def rebuild(self, log, link):
        with self.machine(log, link):
            log.start()
            seconds = self.up(log)
            (deployment,) = self.cloud.billing
            return {"seconds": seconds, "bytes": received(deployment.host), "launch": self.launched}

    def _keep_host_logs(self, log):
        for host in filter(None, (deployment.host for deployment in self.cloud.billing)):
            for path in host.disk.glob("upper/home/*/.llamalift/*/jobs/*.log"):
                folder = log.path.with_suffix(".host")
                folder.mkdir(exist_ok=True)
                shutil.copy2(path, folder)
