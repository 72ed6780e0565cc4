"""Steps that start the server and prove it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import resources

from llamalift.debug import log_swallowed
from llamalift.errors import Cancelled, LlamaliftError
from llamalift.files import fingerprint
from llamalift.onhost.download.checked_file import survey_files
from llamalift.onhost.install.engine import DescribedEngine
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import rollback
from llamalift.onhost.server.checks.health import await_loaded
from llamalift.onhost.server.lifecycle import Started, ensure_server, start_on_standby, will_restart
from llamalift.onhost.server.settings import BindingsSettings, ServerRequest
from llamalift.plan.routes import bindings
from llamalift.plan.routes.choice import server_ram_mib
from llamalift.plan.server import router
from llamalift.plan.server.arguments import server_arguments
from llamalift.plan.sizing.host_caches import with_capped_caches
from llamalift.provision.context import Outcome, StepContext
from llamalift.provision.convert.steps import require_results
from llamalift.provision.engine.chosen import chosen_engine, unseen_error, usable_devices
from llamalift.provision.prove import Disproved, NotReady, describe_for_host, prove
from llamalift.provision.steps.flags import require_engine_takes_flags
from llamalift.spec.file_flags import without_file_flags
from llamalift.transfer.named_files import send_named_files
from llamalift.values.progress import Progress, Report

_STAYS_DOWN_AFTER_REBOOT = "with neither root nor cron, it takes an `up` to start it after a reboot"
_FETCHES_ANY_ADDRESS = (
    "this build fetches any address that a client gives as an image, the host's own and private "
    "ones too. If you share the server, set engine.version: b12651 or newer."
)


def needs_standby(context: StepContext) -> bool:
    """Return whether a rented machine is to get its first server, as a unit.

    A user's own host is not left with a unit that waits, should the models never come.
    """
    plan = context.plan
    is_first = "server" not in context.agent.holds
    return is_first and plan.machine.kind.is_disposable and plan.engine.serve and context.as_unit


def start_standby(context: StepContext, report: Report) -> Outcome:
    """Start the server's unit while the models download, so that it loads them at once."""
    try:
        request = _make_request(context, chosen_engine(context))
        if context.agent.call(start_on_standby, request):
            return Outcome(changed=True, text="the server's unit waits for the models")
    except Cancelled:
        raise
    except LlamaliftError as error:
        log_swallowed(error)  # the step server meets it too, and has advice for it
    return Outcome(changed=False, text="left to the step server")


def start_server(context: StepContext, report: Report) -> Outcome:
    """Start the server on 127.0.0.1 with a key, unless it runs with these settings already."""
    agent = context.agent
    plan = context.plan
    engine = chosen_engine(context)
    # When this step runs alone, a server that runs is still not stopped for a bad flag.
    require_engine_takes_flags(context)
    files = [file for part in plan.parts for file in part.host_files()]
    require_results(context)
    # What a recipe makes has no checksum in the plan.
    if agent.call(survey_files, files=[file for file in files if file["sha256"]])["missing"]:
        raise LlamaliftError("The model is not on the host.", remedy="Run the step models first.")
    send_named_files(agent, [file for model in plan.models for file in model.named_files], report)
    with undone_on_failure(context, report):
        request = _make_request(context, engine)
        context.unsettled = True
        if context.leave_pool and agent.call(will_restart, request):
            context.leave_pool(report)
        served = agent.call_with_progress(ensure_server, report)(request)
        context.unsettled = served["started"]
        if plan.engine.serve:
            agent.call_with_progress(await_loaded, report)(timeout=plan.timeouts.load)
    return _describe_start(context, served, engine["help"])


def prove_server(context: StepContext, report: Report) -> Outcome:
    """Check where the weights and the KV cache are, and try each model with real requests."""
    report(Progress("generating a token"))
    outcome = prove_without_commit(context, report)
    # A gateway that fails still needs the last good server to go back to.
    if context.team:
        return outcome
    if not commit_server(context):
        return replace(outcome, text=f"{outcome.text}\nwarning: {_STAYS_DOWN_AFTER_REBOOT}")
    return outcome


def prove_without_commit(context: StepContext, report: Report) -> Outcome:
    """Prove the server, and leave the last good one as it is."""
    with undone_on_failure(context, report):
        context.proof = prove(context.agent, context.plan, context.api_key)
    return Outcome(changed=True, text=str(context.proof))


def commit_server(context: StepContext) -> bool:
    """Make the proven server the last good one. Return False if it needs cron, and has none."""
    plan = context.plan
    needs_no_cron = (
        context.as_unit or context.agent.host.is_local or plan.machine.kind.is_on_cluster
    )
    cron = plan.engine.serve and not needs_no_cron
    # It is proven, so a commit that is cut short is no reason to go back.
    context.unsettled = False
    keep_gateway = bool(plan.server.gateway)
    return context.agent.call(rollback.commit_server, keep_gateway=keep_gateway, cron=cron) == cron


@contextmanager
def undone_on_failure(
    context: StepContext, report: Report, *, proven: bool = False
) -> Iterator[None]:
    """Withdraw the new server if the block fails, and arrange for the last good one to return.

    A server that is not proven must not serve.
    """
    try:
        yield
    except (HostError, NotReady) as error:
        failure = error
        if isinstance(error, HostError) and "invalid device: " in error.log:
            failure = unseen_error(context, error.log.partition("usage:")[0])
        context.undo = _withdraw(
            context,
            report,
            context.plan.timeouts.drain,
            proven=proven,
            disproved=isinstance(error, Disproved),
        )
        raise failure from None


def abandon_server(context: StepContext, report: Report) -> str:
    """Undo a new server whose set-up ended for some other reason, and return how that went."""
    undo = _withdraw(context, report, None, proven=context.proof is not None)
    return undo() if undo else ""


def _describe_start(context: StepContext, served: Started, usage: str) -> Outcome:
    plan = context.plan
    notes = "".join(f"; {note}" for note in served["notes"])
    if not plan.engine.serve:
        text = f"none is wanted; the bindings are in {context.agent.root}/venv{notes}"
        return Outcome(changed=served["started"] or bool(notes), text=text)
    if plan.machine.kind.is_on_cluster:
        how = "in the job"
    elif context.as_unit:
        how = "under systemd"
    else:
        how = "as a detached process"
    # The builds that refuse such addresses have a flag to allow them.
    if any(model.vision for model in plan.models) and "--media-allow-private-urls" not in usage:
        notes += f"\nwarning: {_FETCHES_ANY_ADDRESS}"
    verb = "started" if served["started"] else "runs"
    return Outcome(
        changed=served["started"] or bool(notes),
        text=f"{verb} {how} on {plan.listens_on}:{plan.server.port}{notes}",
    )


def _withdraw(
    context: StepContext,
    report: Report,
    drain_timeout: float | None,
    *,
    proven: bool,
    disproved: bool = False,
) -> Callable[[], str] | None:
    """End the server that failed. Return what puts the last good one back, if there is one."""
    agent = context.agent
    key = context.api_key
    if disproved and context.leave_pool:
        context.leave_pool(report)
    withdrawn = agent.call_with_progress(rollback.withdraw_server, report)(
        plan=_server_digest(context),
        key=key,
        proven=proven,
        disproved=disproved,
        drain_timeout=drain_timeout,
    )
    context.unsettled = False
    note = withdrawn["note"]

    def put_back() -> str:
        lines = []
        if note:
            # A note on requests that were cut is a warning, which takes a line of its own.
            separator = "\n" if withdrawn["has_cut"] else "; "
            lines.append(f"The server that failed was ended{separator}{note}.")
        if withdrawn["has_last_good"]:
            lines.append(
                agent.call_with_progress(rollback.put_back_last_good, report)(
                    key=key, timeout=context.plan.timeouts.load
                )
            )
        return "\n".join(lines)

    return put_back if withdrawn["has_last_good"] or note else None


def _server_digest(context: StepContext) -> str:
    """Return the digest of the server alone, whatever gateway stands before it."""
    alone = context.plan.server.model_copy(update={"gateway": None})
    return context.plan.model_copy(update={"server": alone}).server_digest()


@dataclass
class _Launch:
    """How the engine is started."""

    arguments: list[str] = field(default_factory=list)
    bindings: BindingsSettings | None = None
    texts: dict[str, str] = field(default_factory=dict)
    """The files that the host is to write for it, by their paths."""
    reads: list[str] = field(default_factory=list)
    """The files that it reads, and that need not be arguments of their own."""

    def add_text(self, root: str, name: str, text: str) -> str:
        """Have the host write a file, and return its folder."""
        # Named by its content, so that a change restarts the server and the old one keeps its own.
        folder = f"{root}/server/texts/{fingerprint(text, 12)}"
        self.texts[f"{folder}/{name}"] = text
        return folder


def _make_request(context: StepContext, engine: DescribedEngine) -> ServerRequest:
    plan = context.plan
    launch = _prepare_launch(context, engine)
    files = [file for part in plan.parts for file in part.host_files()]
    return ServerRequest(
        arguments=launch.arguments,
        bindings=launch.bindings,
        texts=launch.texts,
        reads=launch.reads,
        files=sorted({f"{context.agent.root}/{file['path']}" for file in files}),
        models=[describe_for_host(model) for model in plan.models],
        router=router.is_routed(plan),
        slots=sum(model.parallel for model in plan.models),
        plan=_server_digest(context),
        host=plan.listens_on,
        port=plan.server.port if plan.engine.serve else 0,
        key=context.api_key,
        unit_user=context.unit_user,
        drain_timeout=plan.timeouts.drain,
        load_timeout=plan.timeouts.load,
    )


def _prepare_launch(context: StepContext, engine: DescribedEngine) -> _Launch:
    plan = context.plan
    root = context.agent.root
    usage = engine["help"]
    devices = usable_devices(context)
    if plan.engine.bindings:
        return _Launch(bindings=bindings.settings(plan, root, devices, engine["listing"]))
    # A Mac's GPU has no memory of its own.
    with_own_memory = 0 if context.backend == "metal" else len(devices)
    ram_mib = server_ram_mib(plan, context.facts)
    plan = with_capped_caches(plan, context.facts, ram_mib, with_own_memory, usage)

    launch = _Launch()
    for model in plan.models:
        launch.reads += [f"{root}/{file.host_file()['path']}" for file in model.named_files]
        launch.reads += model.hosts_own_files
    # Inside a container's own network, it is the published address that is 127.0.0.1.
    inner_port = engine.get("inner_port")
    bind = ("0.0.0.0", inner_port) if inner_port else None
    if router.is_routed(plan):
        folder = launch.add_text(root, "models.ini", router.preset(plan, root, devices, usage))
        launch.arguments = router.router_arguments(plan, f"{folder}/models.ini", usage, bind)
        named = (word for model in plan.models for word in without_file_flags(model.extra_args))
        launch.reads += [word for word in named if word.startswith("/") and word != "/"]
    else:
        launch.arguments = server_arguments(plan, root, devices, usage, bind)
    if plan.server.web_ui == "auto" and not engine["has_ui"]:
        page = resources.files("llamalift.provision").joinpath("chat.html").read_text("utf-8")
        launch.arguments = ["--path", launch.add_text(root, "index.html", page), *launch.arguments]
    return launch
