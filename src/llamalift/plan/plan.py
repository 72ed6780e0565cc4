"""The plan: a spec with its names resolved and its defaults decided."""

from typing import Any, Literal

from pydantic import ValidatorFunctionWrapHandler, field_validator, model_validator

from llamalift.files import fingerprint
from llamalift.plan.model import ModelPlan
from llamalift.plan.part import Part, is_made_on_machine
from llamalift.plan.stored import read_sections, set_new_keys_apart
from llamalift.plan.work import KeepPlan
from llamalift.spec.fields import Section
from llamalift.spec.sections.engine import EngineSpec
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.sections.server import ServerSpec
from llamalift.spec.stack import CacheSpec, Mirrors, Timeouts
from llamalift.values.base import Value
from llamalift.values.job import JobPlan
from llamalift.values.lock import LockedEngine, LockedRelease
from llamalift.values.machine import LOOPBACK, ContainerImage, Machine


class Plan(Value):
    """All that a stack is to be. It is the input of Pulumi's resources, and so lies in its state.

    Colleagues share that state, each with their own version of llamalift. `plain` writes what an
    older one can read, and `Plan(**stored)` reads what any one wrote.
    """

    omitted_at_default = ("release", "preferred_version", "container")

    format: Literal[1] = 1
    machine: MachineSpec
    engine: EngineSpec
    """Its `version` is a build, where the stack file says `latest` or v1.0.0."""
    release: LockedRelease | None = None
    source: LockedEngine | None
    """The commit to compile, unless the stack rules out the source route."""
    models: tuple[ModelPlan, ...]
    server: ServerSpec
    guard: GuardSpec = GuardSpec()
    packages: tuple[str, ...] = ()
    keep: KeepPlan | None = None
    cache: CacheSpec = CacheSpec()
    mirrors: Mirrors
    timeouts: Timeouts
    preferred_gpu: str | None = None
    preferred_install: str | None = None
    preferred_version: str | None = None
    """What the last proven host had. None of the three ever causes a change."""
    job: JobPlan | None = None
    listens_on: str = LOOPBACK
    container: ContainerImage | None = None
    """What its machine was started from, if that is a container. Only `on` sets it."""

    @model_validator(mode="before")
    @classmethod
    def _read_leniently(cls, data: Any) -> Any:
        return read_sections(cls, data) if isinstance(data, dict) else data

    @field_validator("*", mode="wrap")
    @classmethod
    def _take_sections_as_read(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        return value if isinstance(value, Section) else validate(value)

    def plain(self) -> dict[str, Any]:
        """Return the plan as Pulumi's state holds it."""
        return set_new_keys_apart(type(self), super().plain())

    def on(self, machine: Machine | None) -> "Plan":
        """Return the plan with what only its machine can tell.

        That is the number of GPUs that `gpus: auto` rented and a container's image, or a running
        job's port and address.
        """
        if machine and machine.offer:
            gpus = machine.offer.gpus if self.machine.gpus == "auto" else self.machine.gpus
            counted = self.machine.model_copy(update={"gpus": gpus})
            return self.model_copy(update={"machine": counted, "container": machine.container})
        if not (self.job and machine and machine.job and machine.job.port):
            return self
        port = machine.job.port if self.job.random_port else self.server.port
        server = self.server.model_copy(update={"port": port})
        return self.model_copy(update={"server": server, "listens_on": machine.listens_on})

    @property
    def parts(self) -> list[Part]:
        """The parts of all its models. One that two models share comes twice."""
        return [part for model in self.models for part in model.parts]

    @property
    def made_parts(self) -> list[Part]:
        """Those that have a recipe, each once."""
        return list({part.key: part for part in self.parts if part.locked.recipe}.values())

    @property
    def parts_made_on_machine(self) -> list[Part]:
        """Those whose recipes its machine carries out."""
        return [part for part in self.made_parts if is_made_on_machine(part, self.machine)]

    @property
    def base_url(self) -> str | None:
        """The API's address on the host, unless nothing is served."""
        return f"http://{self.listens_on}:{self.server.port}/v1" if self.engine.serve else None

    def engine_digest(self) -> str:
        """Return a digest that changes when the engine has to be installed again."""
        parts = [self.engine.model_dump(), self.source.commit if self.source else None]
        if self.release and not self.engine.version:
            parts.append(self.release.version)
        return fingerprint(parts)

    def server_digest(self) -> str:
        """Return a digest that changes when the server has to be set up again.

        It follows what is on the disk, and not where that comes from or what it costs.
        """
        models = [model.identity() for model in self.models]
        drawn = {"port": None} if self.job and self.job.random_port else {}
        listening = self.server.model_copy(update=drawn).identity()
        kept = self.keep.identity() if self.keep else None
        parts = [self.engine_digest(), models, listening, self.machine.gpus, self.packages, kept]
        if self.job:
            parts.append(self.job.exposed)
        return fingerprint(parts)
