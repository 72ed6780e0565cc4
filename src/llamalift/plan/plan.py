"""The plan: a spec with its names resolved and its defaults decided."""

from typing import Literal

from llamalift.files import fingerprint
from llamalift.plan.model import ModelPlan
from llamalift.plan.work import Keeping
from llamalift.spec.engine import EngineSpec
from llamalift.spec.guard import GuardSpec
from llamalift.spec.machine import MachineSpec
from llamalift.spec.server import ServerSpec
from llamalift.spec.stack import CacheSpec, Mirrors, Timeouts
from llamalift.values.base import Value
from llamalift.values.lock import LockedEngine


class Plan(Value):
    format: Literal[1] = 1
    machine: MachineSpec
    engine: EngineSpec
    source: LockedEngine | None
    """The commit to compile, unless the stack rules out the source route."""
    models: tuple[ModelPlan, ...]
    server: ServerSpec
    guard: GuardSpec = GuardSpec()
    packages: tuple[str, ...] = ()
    keep: Keeping | None = None
    cache: CacheSpec = CacheSpec()
    mirrors: Mirrors
    timeouts: Timeouts
    preferred_gpu: str | None = None
    preferred_install: str | None = None
    """What `auto` chose last time. Neither ever causes a change."""

    @property
    def base_url(self) -> str | None:
        return base_url(self.server.port) if self.engine.serve else None

    def engine_digest(self) -> str:
        return fingerprint([self.engine.model_dump(), self.source and self.source.commit])

    def server_digest(self) -> str:
        """Changes with what is on the disk, and not with where it comes from or what it costs."""
        models = [model.identity() for model in self.models]
        server = [self.engine_digest(), models, self.server.identity(), self.machine.gpus]
        return fingerprint([*server, self.packages, self.keep and self.keep.identity()])


def base_url(port: int) -> str:
    return f"http://127.0.0.1:{port}/v1"
