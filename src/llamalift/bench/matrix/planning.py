"""Planning every cell, and dealing those that can run out to machines."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from pydantic import ValidationError

from llamalift.bench.matrix.cells import Cell, Place, cells_of, room_for
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.results import varying
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.models.finder import Finder
from llamalift.models.resolve import check_access
from llamalift.plan.offers import NoStock, rank, require_gpu_name
from llamalift.plan.part import Role
from llamalift.plan.plan import Plan
from llamalift.plan.routes.forecast import route_obstacle
from llamalift.plan.server.build_flags import require_known_flags
from llamalift.plan.sizing.capacity import card_room, shortage
from llamalift.plan.sizing.fitting import what_fits
from llamalift.planner.planning import make_plan, resolved
from llamalift.project.lockfile import read_lock
from llamalift.project.project import Project
from llamalift.provision.routes.published import expected_engine
from llamalift.spec.fields import BadKey
from llamalift.spec.load import explain
from llamalift.spec.source import HubSource, parse_source, without_secrets
from llamalift.spec.stack import Spec
from llamalift.targets.rented.stock import in_stock
from llamalift.values.lock import Observed, Resolved
from llamalift.values.machine import Offer
from llamalift.values.model import LockedModel
from llamalift.values.progress import Report


@dataclass(frozen=True)
class Planned:
    """A cell that can be served."""

    key: str
    """Changes with all that its figures depend on, but not with the price or the stock."""
    place: Place
    spec: Spec
    plan: Plan
    locked: Observed
    """What the stack's own last host had, where the cell uses the same engine."""


@dataclass(frozen=True)
class Batch:
    """The cells of one machine."""

    offer: Offer | None
    cells: tuple[Planned, ...]

    @property
    def name(self) -> str:
        if not self.offer:
            return self.cells[0].plan.machine.where
        return self.offer.gpu if self.offer.gpus == 1 else f"{self.offer.gpus} x {self.offer.gpu}"

    @property
    def price(self) -> float:
        """What is paid for an hour of it."""
        return self.offer.price if self.offer else 0


@dataclass
class Matrix:
    batches: list[Batch] = field(default_factory=list)
    """The cheapest first, so that a tight budget measures the most."""
    measured: list[Planned] = field(default_factory=list)
    """By an earlier try of this run."""
    unfit: list[tuple[Place, str]] = field(default_factory=list)
    unstocked: list[tuple[Place, str]] = field(default_factory=list)

    @property
    def cells(self) -> list[Planned]:
        return [*self.measured, *(cell for batch in self.batches for cell in batch.cells)]

    @property
    def axes(self) -> list[str]:
        left_out = (place for place, _ in [*self.unfit, *self.unstocked])
        return varying([*(cell.place for cell in self.cells), *left_out])


class Planner:
    def __init__(
        self, project: Project, stack: str, spec: Spec, load: Workload, report: Report, commit: bool
    ) -> None:
        """With `commit`, safetensors are converted and large files are hashed."""
        self._project, self._spec, self._load = project, spec, load
        self._report, self._commit = report, commit
        self._lock = read_lock(project.lock_file(stack))
        # Each source and version is looked up once, and means what it does in the stack's lock.
        self._models: list[LockedModel] = list(self._lock.resolved.models)
        self._engines: dict[str | None, Resolved] = {}

    def matrix(self, measured: set[str], warn: Callable[[str], None]) -> Matrix:
        """A name that means nothing is an error. A combination that cannot work is left out."""
        _require_measurable(self._spec)
        cells, machine = cells_of(self._spec), self._spec.machine
        stock = []
        if machine.rented:
            stock = in_stock(machine, self._commit, warn)
            self._require_gpus(cells, stock)
        self._find_sources(cells)
        matrix, seen = Matrix(), set()
        dealt: dict[tuple[object, ...], list[tuple[Offer | None, Planned]]] = defaultdict(list)
        for cell in cells:
            try:
                planned = self._plan(cell)
                if planned.key in measured:
                    matrix.measured += [planned] * (planned.key not in seen)
                elif planned.key not in seen:
                    offer = _offer(planned.plan, stock)
                    kind = (offer.price, offer.cloud, offer.gpu, offer.gpus) if offer else ()
                    dealt[kind].append((offer, planned))
                seen.add(planned.key)
            except NoStock as error:
                matrix.unstocked.append((cell.place, str(error).replace(", or pass --wait", "")))
            except BadInput as error:
                matrix.unfit.append((cell.place, str(error)))
            except ValidationError as error:
                matrix.unfit.append((cell.place, explain(error.errors()[0])))
        for _, pairs in sorted(dealt.items()):
            matrix.batches.append(Batch(pairs[0][0], tuple(cell for _, cell in pairs)))
        _require_fetchable(matrix.batches)
        return matrix

    def _require_gpus(self, cells: list[Cell], stock: list[Offer]) -> None:
        for gpu in dict.fromkeys(cell.gpu for cell in cells):
            try:
                require_gpu_name(gpu, stock)
            except BadKey as error:
                key = "bench.gpus" if self._spec.bench.gpus else error.key
                raise BadKey(key, error.reason) from None

    def _find_sources(self, cells: list[Cell]) -> None:
        finder = Finder(self._project.root, self._commit, self._spec.timeouts.stall, self._report)
        wanted: dict[tuple[Role, str, tuple[str, ...]], None] = {}
        for cell in cells:
            wanted["main", cell.model.source, cell.model.sha256] = None
            if cell.draft and cell.draft.has_source:
                wanted["draft", cell.draft.source, cell.draft.sha256] = None
        for role, text, sha256 in wanted:
            source, name = parse_source(text), without_secrets(text)
            if not (isinstance(source, HubSource) and source.automatic):
                known = next((each for each in self._models if each.source == name), None)
                self._models.insert(0, finder.find(role, text, sha256, known).locked)

    def _plan(self, cell: Cell) -> Planned:
        spec = cell.spec(self._spec)
        plan = self._resolve(spec)
        if plan.models[0].embedding:
            raise BadInput("An embedding model generates no tokens, so there is nothing to time.")
        if changes := room_for(plan.models[0], self._load.prompt_tokens + self._load.output_tokens):
            spec = cell.spec(self._spec, **changes)
            plan = self._resolve(spec)
        locked = self._lock.observed if cell.engine == self._spec.engine else Observed()
        last = {"preferred_install": locked.install, "preferred_version": locked.default_version}
        plan = plan.model_copy(update=last)
        require_known_flags(plan)
        where = plan.machine.model_dump(include={"cloud", "gpu", "spot", "host", "port"})
        key = fingerprint([where, plan.server_digest(), cell.concurrency, self._load.summary()])
        return Planned(key, cell.place, spec, plan, locked)

    def _resolve(self, spec: Spec) -> Plan:
        version = spec.engine.version
        earlier = self._engines.get(version, self._lock.resolved)
        known = earlier.model_copy(update={"models": tuple(self._models)})
        plan = make_plan(self._project, spec, known, self._commit, self._report)
        self._engines[version] = resolved(plan)
        if plan.models[0].locked not in self._models:
            self._models.append(plan.models[0].locked)
        return plan


def _require_measurable(spec: Spec) -> None:
    if "slurm" in spec.machine.clouds:
        raise BadKey(
            "machine.cloud",
            "`bench` does not run on slurm, where a queue decides when a machine starts and ends. "
            "Use cloud: ssh on a node that you hold, or a cloud.",
        )
    if spec.engine.bindings:
        raise BadKey(
            "engine.server",
            f"{spec.engine.server} answers one request at a time and reports no timings, so "
            "`bench` cannot measure it. Use server: llama-server.",
        )


def _offer(plan: Plan, stock: list[Offer]) -> Offer | None:
    machine, engine = plan.machine, plan.engine
    if machine.rented:
        return rank(plan, stock, obstacle=partial(route_obstacle, plan))[0]
    # As far as the stack says. The host itself is asked before each cell.
    card = engine.backend != "cpu" and not engine.rpc and card_room(machine.gpu, machine.gpu_count)
    if card and (reason := shortage(plan.models, card)):
        raise BadInput(f"{reason}.\n{what_fits(plan.models, card)}")
    return None


def _require_fetchable(batches: list[Batch]) -> None:
    """A missing token, or an engine that was never published, must not cost a machine."""
    plans = [cell.plan for batch in batches for cell in batch.cells]
    parts = {part.locations: part for plan in plans for part in plan.models[0].parts}
    # What the bucket has outlives its source.
    for part in () if plans and plans[0].cache.models else parts.values():
        check_access(part)
    for batch in batches:
        for plan in {cell.plan.engine: cell.plan for cell in batch.cells}.values():
            if batch.offer:
                expected_engine(plan, batch.offer)
