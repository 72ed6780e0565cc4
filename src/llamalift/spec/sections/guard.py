"""The `guard` section."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from llamalift.spec.fields import Lower, Section, is_off, time_in
from llamalift.spec.sections.machine import MachineSpec


class GuardSpec(Section):
    """When a rented machine is stopped, and by whom."""

    max_hours: Annotated[float, Field(gt=0, le=24 * 366), time_in(3600)] | None = Field(
        default=None, description="Hours from the launch until the machine is stopped."
    )
    idle_minutes: Annotated[float, Field(gt=0, le=60 * 24 * 31), time_in(60)] | None = Field(
        default=None, description="Minutes without activity until it is stopped."
    )
    enforce: Annotated[Literal["host", "reap", "none"], Lower] | None = Field(
        default=None,
        description="Who stops it: the host itself, `llamalift reap`, or nobody. On aws, runpod "
        "and vast, host if unset.",
    )
    on_failure: Annotated[Literal["keep", "destroy"], Lower] = Field(
        default="keep", description="What becomes of a machine whose set-up fails."
    )

    @property
    def limited(self) -> bool:
        """Whether it has any limit."""
        return bool(self.max_hours or self.idle_minutes)

    @property
    def enforcer(self) -> Literal["host", "reap", "none"]:
        """Who stops the machine: `enforce` with its default, or nobody if there is no limit."""
        return (self.enforce or "host") if self.limited else "none"

    @model_validator(mode="before")
    @classmethod
    def _switched_off(cls, data: Any) -> Any:
        return {} if is_off(data) else data

    @model_validator(mode="after")
    def _has_something_to_enforce(self) -> "GuardSpec":
        if self.enforce in ("host", "reap") and not self.limited:
            raise ValueError(f"enforce: {self.enforce} needs max_hours or idle_minutes. Add one.")
        return self

    def require_suits(self, machine: MachineSpec) -> None:
        """Raise ValueError if the guard contradicts the machine, or leaves open who stops it."""
        if not machine.kind.has_guard:
            return
        if machine.protect and self.on_failure == "destroy":
            raise ValueError("on_failure: destroy and machine.protect contradict. Remove one.")
        keyed = [row.name for row in machine.cloud_rows if row.guard_needs_account_key]
        if self.limited and keyed and self.enforce is None:
            raise ValueError(
                f"on {keyed[0]} a machine that powers itself off keeps billing, so say who stops "
                "it.\nenforce: host works while this computer is off, but the machine then holds "
                "your account's key, and whoever is root on it can use that.\nenforce: reap keeps "
                "the key here, but stops the machine only while `llamalift reap` runs somewhere."
            )
