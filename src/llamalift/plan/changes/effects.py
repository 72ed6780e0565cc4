"""What each difference costs.

No table says so. Each change is tried alone on the plan that runs, and put to the questions that
`up` asks: whether the machine still suits, whether the server's digest has changed, and whether
the server would be started with another command.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import get_args

from llamalift.plan.changes.change import Effect, KeyChange, cheapest, dearest, shown
from llamalift.plan.changes.keys import Difference, list_differences
from llamalift.plan.drafts import HeadType
from llamalift.plan.part import Part
from llamalift.plan.plan import Plan
from llamalift.plan.routes import bindings
from llamalift.plan.routes.container import list_routes
from llamalift.plan.routes.forecast import engine_bytes
from llamalift.plan.routes.versions import route_version
from llamalift.plan.server import router
from llamalift.plan.server.arguments import server_arguments
from llamalift.spec.routes import RouteName, route_info
from llamalift.values.machine import Machine

# Only the host has the engine's --help. This one has every flag without which a plan is refused.
_FLAGS = ("--device", "--kv-unified", "--rpc", "--models-preset", "--cache-ram", "--reasoning")
_USAGE = " ".join([*_FLAGS, *(f"draft-{head}" for head in get_args(HeadType))])
_PREFERENCES = ("preferred_install", "preferred_version")


@dataclass(frozen=True, kw_only=True)
class RunningServer:
    """A server as its last set-up left it."""

    plan: Plan
    """As it was stored, without what its machine tells."""
    machine: Machine
    route: str
    backend: str
    why_unsuited: Callable[[Plan], str | None]
    """Says why a plan needs another machine, if it does."""
    is_at_hand: Callable[[Part], bool]
    """Says whether the host can use a part's files without fetching them."""
    is_to_be_made: Callable[[Part], bool]
    """Says whether a part has a recipe whose result is in no cache."""


def list_key_changes(running: RunningServer, wanted: Plan) -> list[KeyChange]:
    """Return each key whose value differs from the one that runs, with what that costs."""
    preferences = {name: getattr(wanted, name) for name in _PREFERENCES}
    judge = _Judge(replace(running, plan=running.plan.model_copy(update=preferences)), wanted)
    changes = [judge.weigh(each) for each in list_differences(judge.old, wanted)]
    return judge.account_for_the_whole(changes)


class _Judge:
    def __init__(self, running: RunningServer, wanted: Plan) -> None:
        self.old = running.plan
        self._running = running
        self._wanted = wanted
        self._unsuited = running.why_unsuited(wanted)
        self._whole = self._effect_on_server(wanted)
        self._paths = {file["path"] for part in self.old.parts for file in part.host_files()}
        """The files that are on the host, or have been counted."""
        self._has_counted_engine = False

    def weigh(self, difference: Difference) -> KeyChange:
        """Return the change with its cost. One change may spare what another would cost alone."""
        alone = difference.alone
        effect = cheapest(self._effect_on_server(alone), self._whole)
        fetched = self._count_fetched(difference.parts)
        is_made = bool(fetched) and any(map(self._running.is_to_be_made, difference.parts))
        if self._unsuited and self._running.why_unsuited(alone):
            effect = "replace"
        elif fetched:
            effect = "download"
        elif self._needs_another_engine(alone) and not self._has_counted_engine:
            self._has_counted_engine = True
            effect = "download"
            route = self._route(alone)
            # The figure for a build from source is mostly the compiler, which may be there.
            fetched = 0 if route_info(route).compiles else engine_bytes(alone, route) or 0
        before, after = shown(difference.before), shown(difference.after)
        return KeyChange(difference.key, before, after, effect, fetched, is_made)

    def account_for_the_whole(self, changes: list[KeyChange]) -> list[KeyChange]:
        """Return the changes, none the cheaper for costing something only together."""
        whole: Effect = "replace" if self._unsuited else self._whole
        most = dearest(*(change.effect for change in changes))
        if dearest(most, whole) == most:
            return changes
        if most != "none":
            floor = cheapest(most, "restart")
            return [
                replace(change, effect=whole)
                if dearest(change.effect, floor) == change.effect
                else change
                for change in changes
            ]
        if self._unsuited:
            other = KeyChange("machine", str(self._running.machine), "another", whole)
        else:
            # What the lock file holds beside the keys, such as a model's shape.
            other = KeyChange("lock", "(as it was)", "(renewed)", whole)
        return [*changes, other]

    def _effect_on_server(self, plan: Plan) -> Effect:
        """Return what a plan costs on the same machine, its downloads aside."""
        old, new = self._on_machine(self.old), self._on_machine(plan)
        if old.server_digest() == new.server_digest():
            return "none"
        if self._engine(old) == self._engine(new) and self._command(old) == self._command(new):
            return "reload"
        return "restart"

    def _on_machine(self, plan: Plan) -> Plan:
        placed = plan.on(self._running.machine)
        # The record follows the plan only during `up`, so it still has the old address.
        if plan.job and self.old.job and plan.job.exposed != self.old.job.exposed:
            return placed.model_copy(update={"listens_on": "another address"})
        return placed

    def _count_fetched(self, parts: Iterable[Part]) -> int:
        """Return the bytes that the host lacks of those parts. Each file counts once."""
        missing = {
            file["path"]: file["size"]
            for part in parts
            for file in part.host_files()
            if file["path"] not in self._paths and not self._running.is_at_hand(part)
        }
        self._paths.update(missing)
        return sum(missing.values())

    def _route(self, plan: Plan) -> RouteName:
        """Return the route that runs, if the plan allows it, and else its first."""
        routes = list_routes(plan.on(self._running.machine))
        return next((route for route in routes if route == self._running.route), routes[0])

    def _backend(self, plan: Plan) -> str:
        if plan.engine.rpc:
            return "rpc"
        if plan.engine.backend != "auto":
            return plan.engine.backend
        if self.old.engine.backend == "auto" and not self.old.engine.rpc:
            return self._running.backend
        # Only the host can tell, unless it is rented.
        return "cuda" if plan.machine.kind.has_nvidia_gpu else "auto"

    def _engine(self, plan: Plan) -> dict[str, object]:
        """Return what is installed, with `auto` and the default version as they turned out."""
        route = self._route(plan)
        decided = {
            "install": route,
            "backend": self._backend(plan),
            "version": route_version(plan, route),
        }
        return plan.engine.model_dump(exclude={"serve", "rpc"}) | decided

    def _needs_another_engine(self, plan: Plan) -> bool:
        is_fetched = not route_info(self._route(plan)).takes_path
        return is_fetched and self._engine(plan) != self._engine(self.old)

    def _command(self, plan: Plan) -> object:
        """Return what the server would be started with, by the functions that start it."""
        if not plan.models:
            return None
        count = (
            0 if self._backend(plan) == "cpu" else len(plan.engine.rpc) or plan.machine.gpu_count
        )
        devices = [f"GPU{number}" for number in range(count)]
        # With `gpus: auto` a host of the user's own gives all that it has.
        takes_all = bool(devices) and not plan.engine.rpc and plan.machine.gpus == "auto"
        command: object
        if plan.engine.bindings:
            command = bindings.settings(plan, "", devices, "")
        elif router.is_routed(plan):
            preset = router.preset(plan, "", devices, _USAGE)
            command = router.router_arguments(plan, preset, _USAGE, None)
        else:
            command = server_arguments(plan, "", devices, _USAGE)
        return command, takes_all, plan.engine.serve, plan.server.web_ui
