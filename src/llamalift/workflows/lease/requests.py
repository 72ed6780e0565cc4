"""From what `llamalift.up` and `llamalift.serve` were asked to a lease on one stack."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from llamalift.debug import suppress
from llamalift.errors import BadInput, Cancelled, LlamaliftError, NotStopped
from llamalift.files import fingerprint
from llamalift.plan.offers import NoStock
from llamalift.planner.lease import DEFAULT_HOURS, DEFAULT_PRICE
from llamalift.project.project import check_stack_name, find_project
from llamalift.spec.load import load_spec
from llamalift.spec.reading.limits import read_text
from llamalift.spec.reading.mistakes import explain_error
from llamalift.spec.sections.guard import GuardSpec
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.stack import Spec
from llamalift.values.console import Console
from llamalift.values.intent import Intent, LeaseTerms
from llamalift.values.served import ServedStack
from llamalift.workflows.lease.workflow import StackLease
from llamalift.workflows.serve import choices
from llamalift.workflows.serve.checks import list_differences
from llamalift.workflows.serve.stack_text import (
    StackKeys,
    flatten_keys,
    has_stamp,
    keys_of_flags,
    read_keys,
)
from llamalift.workflows.serve.workflow import ServeRequest, choose_stack_to_serve, serve
from llamalift.workflows.stack import Stack
from llamalift.workflows.stack_choice import list_started
from llamalift.workflows.up.workflow import up

# A running model may have these although they were not asked for, since it is the same model.
_CAPACITY_KEYS = {"source", "sha256", "context", "parallel", "kv", "gpu_layers", "cpu_experts"}
# Each temporary stack starts from a port of its own, so that two can come up at once. These lie
# below the ports that Linux and macOS hand out.
_PORTS = range(20_000, 30_000)


@dataclass
class Leasing:
    """Gets one block its stack. Whatever comes of that, `leave` must follow."""

    intent: Intent
    console: Console
    folder: Path | None
    on_stack: Callable[[Stack], None]
    """Is told of a stack just before anything of it is started, and may raise to prevent that."""
    _lease: StackLease | None = field(default=None, init=False)

    def enter_stack(self, name: str, limits: Mapping[str, object]) -> ServedStack:
        """Start or join the stack of a file. `limits` holds `max_hours` and `max_price`."""
        name = check_stack_name(name)
        stack = Stack(find_project(self.folder, name), name)
        intent = self.intent.having(lease=_make_lease(name, keys_of_flags(limits)))
        spec = load_spec(stack.project.stack_file(name))
        _require_server(spec)

        def start(on_apply: Callable[[], None]) -> None:
            up(stack, intent, self.console, on_apply=partial(self._apply, stack, on_apply))

        self._lease = StackLease(stack, intent, self.console)
        with _naming_default_price(is_limited=bool(limits["max_price"] or spec.machine.max_price)):
            return self._lease.enter(start)

    def enter_model(
        self, name: str | None, settings: Mapping[str, object], flags: Mapping[str, object]
    ) -> ServedStack:
        """Serve a model in the stack of that name, or else in a running or a temporary one.

        `settings` holds keys of the stack file, `models.source` among them, and `flags` holds
        `serve`'s by their names.
        """
        keys = flatten_keys(settings) | keys_of_flags(flags)
        request = ServeRequest(keys.pop("models.source"), keys, name, self.folder)
        usual = choose_stack_to_serve(request, self.console)
        lease = _make_lease(usual.name, keys)
        with _naming_default_price(is_limited=bool(lease.max_price or name)):
            defaults = {"guard.max_hours": f"{DEFAULT_HOURS:g}"}
            if name:
                if _would_get_default_hours(usual):
                    request = replace(request, keys=defaults | keys)
                return self._serve(usual, request, lease)
            given = choices.locate_files({**keys, "models.source": request.model}, usual.project)
            digest = fingerprint(given, 6)
            own = Stack(usual.project, f"{usual.name}-{digest}")
            if served := self._join_any(usual, own, given):
                return served
            if "server.port" not in keys:
                first = _PORTS[int(digest, 16) % len(_PORTS)]
                defaults["server.port"] = str(first)
                defaults = choices.with_free_port(defaults, first, is_asked=False)
            request = replace(request, keys=defaults | keys)
            return self._serve(own, request, lease, is_temporary=True)

    def leave(self) -> None:
        """Stop the stack, if it is this block's to stop."""
        lease, self._lease = self._lease, None
        if lease:
            lease.leave()

    def _serve(
        self, stack: Stack, request: ServeRequest, lease: LeaseTerms, *, is_temporary: bool = False
    ) -> ServedStack:
        project = stack.project
        intent = self.intent.having(lease=lease.model_copy(update={"stack": stack.name}))
        if is_temporary:
            intent = intent.having(locked=False)
        given = choices.locate_files({**request.keys, "models.source": request.model}, project)

        def start(on_apply: Callable[[], None]) -> None:
            def apply() -> None:
                _require_server(load_spec(project.stack_file(stack.name)))
                self._apply(stack, on_apply)

            named = replace(request, stack=stack.name, folder=project.root)
            serve(named, intent, self.console, lambda name, plan: None, on_apply=apply)

        def require_suits() -> None:
            # A temporary stack's name stands for its keys.
            if not is_temporary and (differences := _compare(stack, given)):
                raise BadInput(
                    f"The stack {stack.name} is running, and {'; '.join(differences)}. It is left "
                    "as it is.",
                    remedy="Name another stack, or none.",
                )

        self._lease = StackLease(stack, intent, self.console, is_temporary=is_temporary)
        return self._lease.enter(start, require_suits)

    def _join_any(self, usual: Stack, own: Stack, given: StackKeys) -> ServedStack | None:
        """Join a running stack of `serve`'s that serves the model as asked, if there is one."""
        project = usual.project
        started = list_started(project)
        if own.name in started:
            return None
        for name in started:
            stack = Stack(project, name)
            suits = partial(_suits, stack, given, is_usual=name == usual.name)
            if not suits():
                continue
            self._lease = StackLease(stack, self.intent, self.console)
            try:
                if served := self._lease.join(suits):
                    return served
            except (Cancelled, NotStopped):
                raise
            except LlamaliftError as error:
                self.console.note(str(error))
            self.leave()
        return None

    def _apply(self, stack: Stack, on_apply: Callable[[], None]) -> None:
        self.on_stack(stack)
        on_apply()


def _would_get_default_hours(stack: Stack) -> bool:
    """Return whether `serve` would write the command's longer deadline into the stack's file."""
    if stack.name not in stack.project.stacks():
        return True
    stored = read_keys(read_text(stack.project.stack_file(stack.name)))
    return stored is not None and "guard.max_hours" not in stored


def _suits(stack: Stack, given: StackKeys, *, is_usual: bool) -> bool:
    with suppress(BadInput, OSError):
        if is_usual or has_stamp(read_text(stack.project.stack_file(stack.name))):
            return not _compare(stack, given)
    return False


def _compare(stack: Stack, given: StackKeys) -> list[str]:
    """Return a phrase for each way in which a stack's file is not what was asked for."""
    spec = load_spec(stack.project.stack_file(stack.name))
    # A machine that runs already is not rented, so the terms for that do not count.
    differences = list_differences(spec, choices.without_renting(given), stack.project)
    if model := choices.find_model(spec, given["models.source"], stack.project):
        own = model.model_dump(mode="json", exclude_defaults=True, exclude=_CAPACITY_KEYS)
        differences += [
            f"it has {key}, which was not asked for"
            for key in flatten_keys(own, "models.")
            if not (given.get(key) or given.get(key.rpartition(".")[0]))
        ]
        if model is not spec.models[0]:
            differences.append("its first model is another")
    return differences


def _make_lease(stack: str, keys: StackKeys) -> LeaseTerms:
    """Return the lease with the limits among these keys, which are checked as a file's are."""
    try:
        guard = GuardSpec.model_validate({"max_hours": keys.get("guard.max_hours") or None})
        price = {"cloud": "local", "max_price": keys.get("machine.max_price") or None}
        machine = MachineSpec.model_validate(price)
    except ValidationError as error:
        detail = error.errors()[0]
        raise BadInput(f"{detail['loc'][0]}: {explain_error(detail)}") from None
    return LeaseTerms(stack=stack, max_hours=guard.max_hours, max_price=machine.max_price)


def _require_server(spec: Spec) -> None:
    if not spec.engine.serve:
        raise BadInput(
            "The stack has engine.serve: false, so it would have no base_url.",
            remedy="Remove that key.",
        )


@contextmanager
def _naming_default_price(*, is_limited: bool) -> Iterator[None]:
    """Say where a price limit comes from, if no machine is to be had within the default one."""
    try:
        yield
    except NoStock as error:
        if not is_limited:
            error.note(f"Without max_price, Python rents for at most ${DEFAULT_PRICE:.2f} an hour.")
        raise
