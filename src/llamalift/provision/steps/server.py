"""Steps that start the server and prove it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files as package_files
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.files import fingerprint
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.lifecycle import Started
from llamalift.onhost.server.rollback import Withdrawn
from llamalift.plan.backend import choose_devices, device_names
from llamalift.plan.routes import bindings
from llamalift.plan.server import router
from llamalift.plan.server.arguments import host_path, server_arguments
from llamalift.plan.sizing.host_caches import with_capped_caches
from llamalift.provision.context import StepContext
from llamalift.provision.prove import Disproved, GpuUnseen, NotReady, prove, to_exercise
from llamalift.provision.routes.common import describe
from llamalift.provision.steps.flags import require_engine_takes_flags
from llamalift.values.progress import Progress, Report

_FETCHES_ANY_ADDRESS = (
    "this build fetches any address that a client gives as an image, the host's own and private "
    "ones too. If you share the server, set engine.version: b12651 or newer."
)


def server(setup: StepContext, report: Report) -> str:
    """Start the server on 127.0.0.1 with a key, unless it runs with these settings already."""
    agent, plan = setup.agent, setup.plan
    engine = describe(setup)
    # When this step runs alone, a server that runs is still not stopped for a bad flag.
    require_engine_takes_flags(setup)
    files = [file for model in plan.models for part in model.parts for file in part.host_files()]
    if agent.call("files", files=files)["missing"]:
        raise LlamaliftError("The model is not on the host. Run the step models first.")
    with undone_on_failure(setup, report):
        settings, setup.unsettled = _settings(setup, engine), True
        served: Started = agent.call(
            "serve",
            report,
            **settings,
            files=sorted({f"{agent.root}/{file['path']}" for file in files}),
            models=[to_exercise(model) for model in plan.models],
            router=router.is_routed(plan),
            plan=_digest(setup),
            host=plan.listens_on,
            port=plan.server.port if plan.engine.serve else 0,
            key=setup.api_key,
            unit_user=setup.facts.user if setup.as_unit else None,
            drain_timeout=plan.timeouts.drain,
            load_timeout=plan.timeouts.load,
        )
        started = setup.unsettled = served["started"]
        notes = "".join(_as_suffix(note) for note in served["notes"])
        if not plan.engine.serve:
            return f"none is wanted; the bindings are in {agent.root}/venv{notes}"
        agent.call("await", report, timeout=plan.timeouts.load)
    how = (
        "in the job" if plan.job else "under systemd" if setup.as_unit else "as a detached process"
    )
    outcome = f"{'started' if started else 'runs'} {how} on {plan.listens_on}:{plan.server.port}"
    outcome += notes
    # The builds that refuse such addresses have a flag to allow them.
    if any(m.vision for m in plan.models) and "--media-allow-private-urls" not in engine["help"]:
        outcome += f"\nwarning: {_FETCHES_ANY_ADDRESS}"
    return outcome


def _as_suffix(note: str) -> str:
    """A warning takes a line of its own."""
    return f"\n{note}" if note.startswith("warning: ") else f"; {note}"


def proof(setup: StepContext, report: Report) -> str:
    """Check where the weights and the KV cache are, and try each model with real requests."""
    report(Progress("generating a token"))
    with undone_on_failure(setup, report):
        setup.proof = prove(setup.agent, setup.plan, setup.api_key)
    # A gateway that fails still needs the last good server to go back to.
    return str(setup.proof) + ("" if setup.team else commit(setup))


def commit(setup: StepContext) -> str:
    """Make the proven server the last good one. Returns any warning."""
    plan = setup.plan
    cron = plan.engine.serve and not (setup.as_unit or setup.agent.host.is_local or plan.job)
    # It is proven, so a commit that is cut short is no reason to go back.
    setup.unsettled = False
    if setup.agent.call("commit", keep_gateway=bool(plan.server.gateway), cron=cron) == cron:
        return ""
    return "\nwarning: with neither root nor cron, it takes an `up` to start it after a reboot"


@contextmanager
def undone_on_failure(setup: StepContext, report: Report, proven: bool = False) -> Iterator[None]:
    """A server that is not proven must not serve. The last one that was takes its place."""
    try:
        yield
    except (HostError, NotReady) as error:
        failure = error
        if isinstance(error, HostError) and "invalid device: " in error.log:
            failure = _unseen(setup, error.log.partition("usage:")[0])
        disproved, limit = isinstance(error, Disproved), setup.plan.timeouts.drain
        setup.undo = _withdraw(setup, report, limit, proven=proven, disproved=disproved)
        raise failure from None


def abandon(setup: StepContext, report: Report) -> str | None:
    """The set-up has ended for some other reason, with a new server not yet settled."""
    undo = _withdraw(setup, report, None, proven=setup.proof is not None)
    return undo() if undo else None


def _withdraw(
    setup: StepContext,
    report: Report,
    drain_timeout: float | None,
    *,
    proven: bool,
    disproved: bool = False,
) -> Callable[[], str] | None:
    """End the server that failed. Returns what puts the last good one back, if there is one."""
    agent, key = setup.agent, setup.api_key
    failure = {"plan": _digest(setup), "key": key, "proven": proven, "disproved": disproved}
    withdrawn: Withdrawn = agent.call("withdraw", report, **failure, drain_timeout=drain_timeout)
    setup.unsettled, note = False, withdrawn["note"]

    def put_back() -> str:
        lines = [f"The server that failed was ended{_as_suffix(note)}."] if note else []
        if withdrawn["has_last_good"]:
            lines.append(agent.call("put_back", report, key=key, timeout=setup.plan.timeouts.load))
        return "\n".join(lines)

    return put_back if withdrawn["has_last_good"] or note else None


def _digest(setup: StepContext) -> str:
    """Of the server alone, whatever gateway stands before it."""
    alone = setup.plan.server.model_copy(update={"gateway": None})
    return setup.plan.model_copy(update={"server": alone}).server_digest()


def usable_devices(setup: StepContext) -> list[str]:
    """Return the devices to serve on, or raise if the engine does not run or does not see them."""
    engine = describe(setup)
    if not engine["runs"]:
        name = engine.get("image") or engine["path"]
        raise HostError(f"{name} does not run on this host.", engine["listing"] or engine["help"])
    devices = choose_devices(setup.plan, setup.backend, engine["listing"])
    if devices is None:
        raise _unseen(setup, engine["listing"])
    return devices


def _settings(setup: StepContext, engine: dict[str, Any]) -> dict[str, Any]:
    plan, root, listing, usage = setup.plan, setup.agent.root, engine["listing"], engine["help"]
    devices = usable_devices(setup)
    texts: dict[str, str] = {}
    found: dict[str, Any] = {"arguments": [], "bindings": None, "texts": texts, "reads": []}
    if plan.engine.bindings:
        paths = [host_path(root, model.main) for model in plan.models]
        return {**found, "bindings": bindings.settings(plan, paths, devices, listing)}
    # A Mac's GPU has no memory of its own.
    with_own_memory = 0 if setup.backend == "metal" else len(devices)
    plan = with_capped_caches(plan, setup.facts, with_own_memory, usage)

    def place(name: str, text: str) -> str:
        # Named by its content, so that a change restarts the server and the old one keeps its own.
        folder = f"{root}/server/texts/{fingerprint(text, 12)}"
        texts[f"{folder}/{name}"] = text
        return folder

    # Inside a container's own network, it is the published address that is 127.0.0.1.
    bind = ("0.0.0.0", engine["inner_port"]) if engine.get("inner_port") else None
    if router.is_routed(plan):
        folder = place("models.ini", router.preset(plan, root, devices, usage))
        words = router.router_arguments(plan, f"{folder}/models.ini", usage, bind)
        named = (word for model in plan.models for word in model.extra_args)
        found["reads"] = [word for word in named if word.startswith("/") and word != "/"]
    else:
        words = server_arguments(plan, root, devices, usage, bind)
    if plan.server.web_ui == "auto" and not engine["has_ui"]:
        page = package_files("llamalift.provision").joinpath("chat.html").read_text("utf-8")
        words = ["--path", place("index.html", page), *words]
    return {**found, "arguments": words}


def _unseen(setup: StepContext, log: str) -> GpuUnseen:
    names = device_names(setup.plan, setup.backend)
    return GpuUnseen(f"The engine does not see {names}, so the CPU would do the work.", log)
