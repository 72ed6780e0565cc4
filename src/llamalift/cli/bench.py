"""`bench`."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from llamalift.bench.matrix.planning import Matrix, Planner
from llamalift.bench.matrix.workload import Workload, workload_of
from llamalift.bench.report.exports import write_files
from llamalift.bench.report.findings import Report
from llamalift.bench.run.cleanup import Sweep
from llamalift.bench.run.journal import Journal, Run, successor
from llamalift.cli.billing import warn_of_orphans
from llamalift.cli.render.bench_preview import Preview
from llamalift.cli.render.bench_report import show_report
from llamalift.cli.render.hints import adapt
from llamalift.cli.render.output import Output
from llamalift.debug import suppress
from llamalift.errors import BadInput, LlamaliftError
from llamalift.files import write_whole
from llamalift.infra.driver.workspace import Workspace
from llamalift.planner.preflight import before_renting
from llamalift.project.project import Project
from llamalift.spec.load import at_lines, load_spec
from llamalift.spec.stack import Spec
from llamalift.values.progress import ProgressLine

_NOT_YET = "The run has not come to it."


@dataclass(frozen=True)
class Options:
    yes: bool
    dry_run: bool
    fresh: bool
    report: bool
    out: Path | None


def run_bench(output: Output, project: Project, stack: str, options: Options) -> bool:
    """Returns whether every cell that fits was measured, and nothing is left running."""
    if options.report and (options.fresh or options.dry_run):
        raise BadInput("--report only shows the last run again. Leave --fresh and --dry-run out.")
    # First, so that not even a broken stack file keeps a killed run's machines billing.
    _sweep(output, project, options.dry_run)
    path, journal = project.stack_file(stack), Journal(project, stack)
    spec = load_spec(path)
    warn_of_orphans(output)
    with journal.held():
        run = journal.read()
        if any(lease.billing for lease in run.leases) and not options.dry_run:
            raise LlamaliftError(
                "A machine of the last run may still be billing, so no other is rented. Put right "
                "what is said above, then run `llamalift bench` or `llamalift reap` again."
            )
        if (run.finished or options.fresh) and not options.report:
            run = successor(run)
        with before_renting() if spec.machine.rented else nullcontext(), at_lines(path):
            load = workload_of(spec.bench, project.root)
            with output.working():
                models = output.report("models")
                planner = Planner(project, stack, spec, load, models, not options.dry_run)
                matrix = planner.matrix({each.key for each in run.results}, output.note)
        session = _Session(output, journal, spec, load, matrix, options.out)
        if options.report:
            return session.again(run)
        preview = Preview(output, project, stack, spec, load, matrix, run)
        preview.show()
        if options.dry_run:
            output.result(preview.plain())
            return True
        preview.agree(options.yes)
        return session.measure(run)


def _sweep(output: Output, project: Project, dry_run: bool) -> None:
    sweep = Sweep(output.report("machine"), dry_run)
    with output.working():
        sweep.project(project)
    for _, machine in sweep.machines:
        done = "Stopped" if machine.offer else "Removed its server and files from"
        todo = adapt("`llamalift reap` clears away what it left on", None)
        output.note(f"An earlier `bench` was killed. {todo if dry_run else done} {machine}.")
    for problem in [*sweep.overruns, *sweep.problems]:
        output.note(f"warning: {problem}")


@dataclass
class _Session:
    output: Output
    journal: Journal
    spec: Spec
    load: Workload
    matrix: Matrix
    out: Path | None

    def again(self, run: Run) -> bool:
        if not self.matrix.measured:
            raise BadInput(
                f"No saved result is of the stack {self.journal.stack} as its file is now. Leave "
                "--report out to measure it."
            )
        self._conclude(self._report(run, {}, {}), [])
        return True

    def measure(self, run: Run) -> bool:
        from llamalift.bench.run.runner import Runner

        output, journal, writing = self.output, self.journal, threading.Lock()

        def save() -> None:
            with writing, suppress(OSError):
                report = self._report(journal.read(), {}, {})
                write_files(report, self._folder(report))

        with output.working():
            # What can be in the way is found before anything is rented.
            self._folder(self._report(run, {}, {}))
            Workspace(journal.project, self.spec.mirrors.conda, output.report("pulumi"))
            journal.write(run)
            board = ProgressLine(_undaunted(output.status), _undaunted(output.note), interval=0.2)
            runner = Runner(journal, self.spec, self.load, board, self.matrix.axes, save)
            runner.run(self.matrix.batches)
        failures = {key: why for each in runner.workers for key, why in each.failures.items()}
        report = self._report(run := journal.read(), failures, runner.unreached)
        whole = not (report.failed or report.unfinished)
        journal.write(run.model_copy(update={"finished": whole and not self.matrix.unstocked}))
        problems = [each.problem for each in runner.workers if each.problem]
        self._conclude(report, problems)
        return whole and not problems

    def _report(self, run: Run, failures: dict[str, str], unreached: dict[str, str]) -> Report:
        cells = self.matrix.cells
        results = {each.key: each for each in run.results}
        missing = [cell for cell in cells if cell.key not in results]
        return Report(
            stack=self.journal.stack,
            bench=self.spec.bench,
            load=self.load,
            started=run.started,
            spent=run.spent,
            varied=self.matrix.axes,
            measured=[results[cell.key] for cell in cells if cell.key in results],
            skipped=[*self.matrix.unfit, *self.matrix.unstocked],
            failed=[(cell.place, failures[cell.key]) for cell in missing if cell.key in failures],
            unfinished=[
                (cell.place, unreached.get(cell.key, _NOT_YET))
                for cell in missing
                if cell.key not in failures
            ],
        )

    def _folder(self, report: Report) -> Path:
        top = self.journal.project.root / "bench" / report.stack
        folder = (
            self.out.expanduser().absolute() if self.out else top / f"{report.date:%Y%m%d-%H%M%S}"
        )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            if not self.out:
                write_whole(folder / ".gitignore", "*\n")
        except OSError as error:
            raise BadInput(
                f"Cannot write to {folder}: {error.strerror}. Name another folder with --out."
            ) from None
        return folder

    def _conclude(self, report: Report, problems: list[str]) -> None:
        files = write_files(report, self._folder(report))
        show_report(self.output, report, files, problems)


def _undaunted(show: Callable[[str], None]) -> Callable[[str], None]:
    """A terminal or a pipe that has gone must not keep a machine from being stopped."""

    def safely(text: str) -> None:
        # rich answers a broken pipe with an exit.
        with suppress(OSError, SystemExit):
            show(text)

    return safely
