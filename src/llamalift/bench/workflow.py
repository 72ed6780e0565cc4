"""The story of `bench`: clear up, plan the matrix, agree on its cost, measure, and report."""

import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from llamalift.bench.forecast import RunForecast
from llamalift.bench.matrix.place import count_of
from llamalift.bench.matrix.planning import MatrixPlanner
from llamalift.bench.matrix.workload import read_workload
from llamalift.bench.report.exports import make_folder, write_files
from llamalift.bench.report.findings import BenchFindings
from llamalift.bench.run.cleanup import Sweep
from llamalift.bench.run.journal import BenchRun, Journal
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.infra.driver.workspace import Workspace
from llamalift.planner.planning import StackPlanner
from llamalift.planner.preflight import before_renting
from llamalift.project.project import Project
from llamalift.provision.convert.request import EarlyRequest
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.stack import Spec
from llamalift.targets.kinds import traits_of
from llamalift.values.console import Console
from llamalift.values.intent import Intent
from llamalift.values.progress import ProgressLine
from llamalift.workflows.billing import warn_of_orphans

_NOT_YET = "The run has not come to it."


@dataclass(frozen=True)
class BenchRequest:
    """What the user asked of `bench`."""

    project: Project
    stack: str
    intent: Intent
    _: KW_ONLY
    dry_run: bool = False
    """Only forecast the run."""
    fresh: bool = False
    """Start anew, and do not resume a run that was cut."""
    report_only: bool = False
    """Measure nothing, and report the last run again."""
    out: Path | None = None
    """Where the files go, in place of a new folder in the project."""


@dataclass(frozen=True)
class BenchResult:
    """What a run found, and where it wrote that."""

    findings: BenchFindings
    files: dict[str, str]
    """The path of each, by its kind."""
    problems: list[str]
    """Why something of a throwaway stack is left."""
    succeeded: bool
    """Every cell that was to be measured has been, and nothing is left running."""


def run_bench(
    request: BenchRequest,
    console: Console,
    on_forecast: Callable[[RunForecast], None],
) -> BenchResult | RunForecast:
    """Measure each cell of a stack's matrix that its last run has not, on throwaway stacks.

    `on_forecast` shows the user what they are about to agree to. A dry run returns just that.
    """
    if request.report_only and (request.fresh or request.dry_run):
        raise BadInput(
            "--report only shows the last run again.", remedy="Leave --fresh and --dry-run out."
        )
    # First, so that not even a broken stack file keeps a killed run's machines billing.
    _clear_killed_runs(request, console)
    journal = Journal(request.project, request.stack)
    spec = load_spec(request.project.stack_file(request.stack))
    warn_of_orphans(console)
    with journal.held():
        forecast = _plan_run(request, spec, _choose_run(request, journal), console)
        if request.report_only:
            return _report_again(request, forecast)
        on_forecast(forecast)
        for warning in forecast.list_warnings(request.project):
            console.advise(f"warning: {warning}")
        if request.dry_run:
            return forecast
        forecast.require_runnable()
        rented = [batch for batch in forecast.batches if batch.hours]
        if rented and not request.intent.yes:
            machines = count_of(len(rented), "machine")
            console.confirm(f"Rent {machines}, for at most ${forecast.highest_cost:.2f}?")
        return _measure(request, journal, forecast, console)


def _clear_killed_runs(request: BenchRequest, console: Console) -> None:
    sweep = Sweep(console.report("machine"), intent=request.intent, dry_run=request.dry_run)
    with console.working():
        sweep.project(request.project)
    killed = "An earlier `bench` was killed."
    for _, machine in sweep.machines:
        if request.dry_run:
            console.advise(f"{killed} `llamalift reap` clears away what it left on {machine}.")
        elif traits_of(machine).billed:
            console.note(f"{killed} Stopped {machine}.")
        else:
            console.note(f"{killed} Removed its server and files from {machine}.")
    for problem in [*sweep.overruns, *sweep.problems]:
        console.note(f"warning: {problem}")


def _choose_run(request: BenchRequest, journal: Journal) -> BenchRun:
    """Return the last run if it is to be resumed or reported, and otherwise a new one."""
    run = journal.read()
    if any(lease.billing for lease in run.leases) and not request.dry_run:
        raise LlamaliftError(
            "A machine of the last run may still be billing, so no other is rented.",
            remedy="Put right what is said above, then run `llamalift bench` or `llamalift reap` "
            "again.",
        )
    if (run.finished or request.fresh) and not request.report_only:
        return run.successor()
    return run


def _plan_run(request: BenchRequest, spec: Spec, run: BenchRun, console: Console) -> RunForecast:
    project = request.project
    refusing = before_renting() if traits_of(spec).billed else nullcontext()
    with refusing, at_lines(project.stack_file(request.stack)):
        load = read_workload(spec.bench, project.root)
        with console.working():
            planner = StackPlanner(
                project, request.intent, commit=not request.dry_run, report=console.report("models")
            )
            measured = {result.key for result in run.results}
            matrix = MatrixPlanner(planner, request.stack, spec, load).plan(measured, console.note)
    return RunForecast(request.stack, spec, load, matrix, run)


def _report_again(request: BenchRequest, forecast: RunForecast) -> BenchResult:
    if not forecast.matrix.measured:
        raise BadInput(
            f"No saved result is of the stack {request.stack} as its file is now.",
            remedy="Leave --report out to measure it.",
        )
    findings = _gather_findings(forecast, forecast.run, {}, {})
    return BenchResult(findings, _write_files(request, findings), problems=[], succeeded=True)


def _make_models(request: BenchRequest, forecast: RunForecast, console: Console) -> None:
    """Convert what this computer converts, for all cells, while no lease's hours run yet."""
    from llamalift.provision.deploy import make_models

    for cell in (cell for batch in forecast.matrix.batches for cell in batch.cells):
        early = EarlyRequest(
            plan=cell.plan,
            lock_file=request.project.lock_file(request.stack),
            locked=request.intent.locked,
            report=console.report("models"),
        )
        for text in make_models(early):
            console.note(f"models: {text}")


def _measure(
    request: BenchRequest, journal: Journal, forecast: RunForecast, console: Console
) -> BenchResult:
    # Late, since they load Pulumi's SDK and the steps, for which a dry run has no use.
    from llamalift.bench.run.runner import Runner
    from llamalift.bench.run.worker import RunContext

    spec = forecast.spec
    matrix = forecast.matrix
    writing = threading.Lock()

    def save_so_far() -> None:
        with writing, suppress(OSError):
            _write_files(request, _gather_findings(forecast, journal.read(), {}, {}))

    with console.working():
        # What can be in the way is found before anything is rented.
        make_folder(_gather_findings(forecast, forecast.run, {}, {}), request.project, request.out)
        Workspace(request.project, spec.mirrors.conda, console.report("pulumi"))
        _make_models(request, forecast, console)
        journal.write(forecast.run)
        progress = ProgressLine(_unfailing(console.status), _unfailing(console.note), interval=0.2)
        context = RunContext(
            journal=journal,
            spec=spec,
            load=forecast.load,
            axes=matrix.axes,
            intent=request.intent,
            progress=progress,
            on_result=save_so_far,
        )
        runner = Runner(context)
        runner.run(matrix.batches)
    run = journal.read()
    findings = _gather_findings(forecast, run, runner.failures, runner.unreached)
    complete = not (findings.failed or findings.unfinished)
    journal.write(run.model_copy(update={"finished": complete and not matrix.unstocked}))
    files = _write_files(request, findings)
    return BenchResult(findings, files, runner.problems, succeeded=complete and not runner.problems)


def _gather_findings(
    forecast: RunForecast, run: BenchRun, failures: Mapping[str, str], unreached: Mapping[str, str]
) -> BenchFindings:
    """Sort the matrix's cells by what became of them. Both kinds of reason are by a cell's key."""
    cells = forecast.matrix.cells
    results = {result.key: result for result in run.results}
    missing = [cell for cell in cells if cell.key not in results]
    return BenchFindings(
        stack=forecast.stack,
        bench=forecast.spec.bench,
        load=forecast.load,
        started=run.started,
        spent=run.spent,
        varied=forecast.matrix.axes,
        measured=[results[cell.key] for cell in cells if cell.key in results],
        skipped=forecast.matrix.skipped,
        failed=[(cell.place, failures[cell.key]) for cell in missing if cell.key in failures],
        unfinished=[
            (cell.place, unreached.get(cell.key, _NOT_YET))
            for cell in missing
            if cell.key not in failures
        ],
    )


def _write_files(request: BenchRequest, findings: BenchFindings) -> dict[str, str]:
    return write_files(findings, make_folder(findings, request.project, request.out))


def _unfailing(show: Callable[[str], None]) -> Callable[[str], None]:
    """Wrap `show`, so that a terminal or a pipe that has gone keeps no machine running."""

    def safely(text: str) -> None:
        # rich answers a broken pipe with an exit.
        with suppress(OSError, SystemExit):
            show(text)

    return safely
