"""The functions that the user's computer may ask the agent to run, and the request that asks.

A request names a module and a marked function in it, so no table lists them. Arguments and results
cross as JSON, and mypy checks both ends against the function's own signature.
"""

import json
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypedDict, TypeVar, overload


class Marks(NamedTuple):
    """How the agent runs a function."""

    detached: bool = False
    """It is an operation, which outlives the connection."""
    as_root: bool = False
    counts_as_use: bool = False
    """The guard takes the machine to be in use while it runs."""


class Marked(Protocol):
    """A call or an operation, whatever its signature."""

    __name__: str
    marks: Marks


class AgentRequest(TypedDict):
    """The first line of the agent's standard input. Secrets travel here, and never as arguments."""

    root: str
    """The stack's folder on the host."""
    function: str
    """The module and the name, with a colon between them."""
    arguments: Mapping[str, object]
    operation: str | None
    """The name that an operation runs under."""
    debug: bool


if TYPE_CHECKING:  # Python 3.9 has no ParamSpec.
    from typing import Concatenate, ParamSpec

    P = ParamSpec("P")
    R = TypeVar("R", covariant=True)

    class Call(Marked, Protocol[P, R]):
        """A function that `call` has marked."""

        def __call__(self, root: Path, /, *args: P.args, **kwargs: P.kwargs) -> R:
            """Run it here, as the host's own code does."""

    class _MarksCall(Protocol):
        def __call__(self, function: Callable[Concatenate[Path, P], R], /) -> Call[P, R]: ...


@overload
def call(function: "Callable[Concatenate[Path, P], R]", /) -> "Call[P, R]": ...
@overload
def call(*, as_root: bool = False, counts_as_use: bool = False) -> "_MarksCall": ...
def call(function: Any = None, /, *, as_root: bool = False, counts_as_use: bool = False) -> Any:
    """Mark a function that takes the stack's folder first, so that `Agent.call` can ask for it.

    It must be safe to repeat, since a broken connection asks again. `counts_as_use` is for the long
    calls of a set-up or a copy; one that only looks must not keep an idle machine alive.
    """
    return mark(function, Marks(as_root=as_root, counts_as_use=counts_as_use))


def mark(function: Any, marks: Marks) -> Any:
    """Return the function with these marks or, given None, a decorator that sets them."""
    if function is None:
        return lambda decorated: mark(decorated, marks)
    function.marks = marks
    return function


def name_of(function: Marked) -> str:
    """Return the name by which a request asks for the function."""
    return f"{function.__module__}:{function.__name__}"


def find_function(name: str) -> Any:
    """Import and return the marked function that a request names."""
    module, _, attribute = name.partition(":")
    function = getattr(import_module(module), attribute)
    if not isinstance(getattr(function, "marks", None), Marks):
        raise TypeError(f"{name} is neither a call nor an operation.")
    return function


def encode_request(
    function: Marked,
    root: Path | str,
    arguments: Mapping[str, object] | None = None,
    *,
    operation: str | None = None,
    debug: bool = False,
) -> str:
    """Return the line that makes the agent run the function."""
    request: AgentRequest = {
        "root": str(root),
        "function": name_of(function),
        "arguments": arguments or {},
        "operation": operation,
        "debug": debug,
    }
    return json.dumps(request) + "\n"
