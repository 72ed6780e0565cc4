"""Planning every cell, and dealing those that can run out to machines."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from pydantic import ValidationError

from llamalift.bench.matrix.cells import Cell, list_cells, settings_to_hold
from llamalift.bench.matrix.place import CellPlace, Reasons, gpu_label, varying_axes
from llamalift.bench.matrix.workload import Workload
from llamalift.clouds.protocol import Needs
from llamalift.errors import BadInput
from llamalift.files import fingerprint
from llamalift.models.resolve import check_access
from llamalift.plan.offers import NoStock, rank_offers, require_gpu_name
from llamalift.plan.part import Role
from llamalift.plan.plan import Plan
from llamalift.plan.routes.forecast import on_offer
from llamalift.plan.server.build_flags import require_known_flags
from llamalift.plan.sizing.capacity import card_capacity, disk_bytes, shortage
from llamalift.plan.sizing.fitting import what_fits
from llamalift.planner.named_files import require_host_can_have_files
from llamalift.planner.planning import StackPlanner, plan_without_models, resolved_by
from llamalift.project.lockfile import read_lock
from llamalift.provision.routes.forecast import route_obstacle
from llamalift.provision.routes.published import expected_engine
from llamalift.spec.fields import BadKey
from llamalift.spec.reading.mistakes import explain_error
from llamalift.spec.sections.machine import MachineSpec
from llamalift.spec.source import HubSource, parse_source, without_secrets
from llamalift.spec.stack import Spec
from llamalift.targets.kinds import target_for, traits_of
from llamalift.targets.rented.stock import PRIVATE_HOST_WARNING, list_stock, needs_of, with_download
from llamalift.values.lock import LockedModel, Observed, Resolved
from llamalift.values.machine import Offer

_NEXT_HOST = 1.25


@dataclass(frozen=True)
class PlannedCell:
    """A cell that can be served."""

    key: str
    """Changes with all that its figures depend on, but not with the price or the stock."""
    place: CellPlace
    spec: Spec
    plan: Plan
    locked: Observed
    """What the stack's own last host had, where the cell uses the same engine."""


@dataclass(frozen=True)
class Batch:
    """The cells of one machine."""

    offer: Offer | None
    cells: tuple[PlannedCell, ...]

    @property
    def name(self) -> str:
        """Its GPUs, or the user's own host."""
        if not self.offer:
            return self.cells[0].plan.machine.where
        return gpu_label(self.offer.gpu, self.offer.gpus)

    @property
    def price(self) -> float:
        """The most that is paid for an hour of it."""
        if not self.offer:
            return 0
        if not self.offer.host_id:
            return self.offer.price
        # An offer of one host may vanish or prove bad, and the next has another price.
        price = _NEXT_HOST * self.offer.price
        return min(price, self.cells[0].plan.machine.max_price or price)

    @property
    def download_cost(self) -> float:
        """The USD for the bytes of its engine and of all its cells' models."""
        if not self.offer:
            return 0
        models = [cell.plan.models for cell in self.cells]
        # The offer counts the largest cell's.
        others = disk_bytes([each for cell in models for each in cell]) - max(
            map(disk_bytes, models)
        )
        return self.offer.download_cost + self.offer.download_price * others / 1e9

    def cost_of(self, hours: float) -> float:
        """Return the USD of so long a stay, with the downloads."""
        return self.price * hours + self.download_cost


@dataclass
class Matrix:
    """A stack's cells, by what is to become of them."""

    batches: list[Batch] = field(default_factory=list)
    """The cheapest first, so that a tight budget measures the most."""
    measured: list[PlannedCell] = field(default_factory=list)
    """By an earlier try of this run."""
    unfit: Reasons = field(default_factory=list)
    unstocked: Reasons = field(default_factory=list)

    @property
    def cells(self) -> list[PlannedCell]:
        """Those that are measured already, or are to be."""
        return [*self.measured, *(cell for batch in self.batches for cell in batch.cells)]

    @property
    def skipped(self) -> Reasons:
        """Those that do not fit, and then those whose GPU cannot be had."""
        return [*self.unfit, *self.unstocked]

    @property
    def axes(self) -> list[str]:
        """Those along which its cells differ."""
        skipped = (place for place, _ in self.skipped)
        return varying_axes([*(cell.place for cell in self.cells), *skipped])


class MatrixPlanner:
    """Plans each cell of one stack. It reads the stack's lock file, and never writes it."""

    def __init__(self, planner: StackPlanner, stack: str, spec: Spec, load: Workload) -> None:
        self._planner = planner
        self._spec = spec
        self._load = load
        self._lock = read_lock(planner.project.lock_file(stack))
        # Each source and version is looked up once, and means what it does in the stack's lock.
        self._models: list[LockedModel] = list(self._lock.resolved.models)
        self._engines: dict[str | None, Resolved] = {}
        self._searched: dict[tuple[MachineSpec, Needs], list[Offer]] = {}

    def plan(self, measured: set[str], warn: Callable[[str], None]) -> Matrix:
        """Return the matrix. The cells with a key in `measured` get no machine.

        A name that means nothing is an error. A combination that cannot work is left out.
        """
        _require_measurable(self._spec)
        cells = list_cells(self._spec)
        stock = self._list_stock(cells, warn)
        self._find_sources(cells)
        matrix = Matrix()
        placed: dict[str, tuple[Offer | None, PlannedCell]] = {}
        earlier: dict[str, PlannedCell] = {}
        for cell in cells:
            try:
                planned = self._plan_cell(cell)
                if planned.key in measured:
                    earlier.setdefault(planned.key, planned)
                elif planned.key not in placed:
                    offers = self._stock_for(planned.plan, stock)
                    placed[planned.key] = (_choose_offer(planned.plan, offers), planned)
            except NoStock as error:
                matrix.unstocked.append((cell.place, error.describe_without_wait()))
            except BadInput as error:
                matrix.unfit.append((cell.place, str(error)))
            except ValidationError as error:
                matrix.unfit.append((cell.place, explain_error(error.errors()[0])))
        matrix.measured = list(earlier.values())
        matrix.batches = _group_by_machine(placed.values())
        _require_fetchable(matrix.batches)
        if any(offer.private_host for offers in self._searched.values() for offer in offers):
            warn(PRIVATE_HOST_WARNING)
        return matrix

    def _list_stock(self, cells: list[Cell], warn: Callable[[str], None]) -> list[Offer]:
        """Return what can be rented now, which is nothing on a host of the user's own."""
        planner = self._planner
        target = target_for(planner.project, self._spec, planner.intent)
        stock = target.stock(self._spec.machine, warn, check_keys=planner.commit)
        if target.traits.billed:
            self._require_gpus(cells, stock)
        return stock

    def _stock_for(self, plan: Plan, stock: list[Offer]) -> list[Offer]:
        """Return the offers for one cell. Those of containers depend on what is asked for."""
        if not any(row.rents_containers for row in plan.machine.cloud_rows):
            return stock
        needs = needs_of(plan)
        if (plan.machine, needs) not in self._searched:
            offers = list_stock(plan.machine, check_keys=False, needs=needs)
            self._searched[plan.machine, needs] = offers
        return [with_download(plan, offer) for offer in self._searched[plan.machine, needs]]

    def _require_gpus(self, cells: list[Cell], stock: list[Offer]) -> None:
        for gpu in dict.fromkeys(cell.gpu for cell in cells):
            try:
                require_gpu_name(gpu, stock)
            except BadKey as error:
                key = "bench.gpus" if self._spec.bench.gpus else error.key
                raise BadKey(key, error.reason) from None

    def _find_sources(self, cells: list[Cell]) -> None:
        lock = self._lock
        bare = plan_without_models(self._spec, lock.resolved, lock.observed)
        finder = self._planner.open_resolver(bare)
        wanted: dict[tuple[Role, str, tuple[str, ...], str | None], None] = {}
        for cell in cells:
            wanted["main", cell.model.source, cell.model.sha256, cell.model.quantize] = None
            if cell.draft and cell.draft.has_source:
                wanted["draft", cell.draft.source, cell.draft.sha256, None] = None
        for role, text, sha256, quantize in wanted:
            source = parse_source(text)
            name = without_secrets(text)
            if not (isinstance(source, HubSource) and source.automatic):
                known = next((each for each in self._models if each.source == name), None)
                part = finder.find(role, text, sha256, known, quantize=quantize)
                self._models.insert(0, part.locked)

    def _plan_cell(self, cell: Cell) -> PlannedCell:
        spec = cell.spec(self._spec)
        plan = self._resolve(spec)
        if plan.models[0].embedding:
            raise BadInput("An embedding model generates no tokens, so there is nothing to time.")
        tokens = self._load.prompt_tokens + self._load.output_tokens
        if changes := settings_to_hold(plan.models[0], tokens):
            spec = cell.spec(self._spec, **changes)
            plan = self._resolve(spec)
        locked = self._lock.observed if cell.engine == self._spec.engine else Observed()
        last = {"preferred_install": locked.install, "preferred_version": locked.default_version}
        plan = plan.model_copy(update=last)
        require_known_flags(plan)
        require_host_can_have_files(spec, plan.models, launched=False)
        where = plan.machine.model_dump(include={"cloud", "gpu", "spot", "host", "port"})
        key = fingerprint([where, plan.server_digest(), cell.concurrency, self._load.summary()])
        return PlannedCell(key, cell.place, spec, plan, locked)

    def _resolve(self, spec: Spec) -> Plan:
        version = spec.engine.version
        earlier = self._engines.get(version, self._lock.resolved)
        known = earlier.model_copy(update={"models": tuple(self._models)})
        plan = self._planner.make_plan(spec, known)
        self._engines[version] = resolved_by(plan)
        if plan.models[0].locked not in self._models:
            self._models.append(plan.models[0].locked)
        return plan


def _require_measurable(spec: Spec) -> None:
    if traits_of(spec).queued:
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


def _choose_offer(plan: Plan, stock: list[Offer]) -> Offer | None:
    """Return the best offer for a cell, or None on the user's own host. Raise if none fits."""
    if traits_of(plan).billed:
        return rank_offers(plan, stock, obstacle=partial(route_obstacle, plan))[0]
    if plan.engine.backend == "cpu" or plan.engine.rpc:
        return None
    # As far as the stack says. The host itself is asked before each cell.
    card = card_capacity(plan.machine.gpu, plan.machine.gpu_count)
    if card and (reason := shortage(plan.models, card)):
        raise BadInput(f"{reason}.\n{what_fits(plan.models, card)}")
    return None


def _group_by_machine(placed: Iterable[tuple[Offer | None, PlannedCell]]) -> list[Batch]:
    """Return a batch for each kind of offer, the cheapest first."""
    groups: dict[tuple[object, ...], list[tuple[Offer | None, PlannedCell]]] = defaultdict(list)
    for offer, cell in placed:
        # One host's price differs a little with each cell's disk, and the largest is rented.
        price = offer.price if offer and not offer.host_id else 0
        kind: tuple[object, ...] = (price, offer.cloud, offer.gpu, offer.gpus) if offer else ()
        if offer and on_offer(cell.plan, offer).container:
            # A container is the image of one engine.
            kind += (cell.plan.engine_digest(),)
        groups[kind].append((offer, cell))
    batches = []
    for _, group in sorted(groups.items()):
        dearest = max((offer for offer, _ in group if offer), key=attrgetter("price"), default=None)
        batches.append(Batch(offer=dearest, cells=tuple(cell for _, cell in group)))
    return sorted(batches, key=attrgetter("price"))


def _require_fetchable(batches: list[Batch]) -> None:
    """Refuse a missing token, or an engine that was never published, before it costs a machine."""
    plans = [cell.plan for batch in batches for cell in batch.cells]
    # What the bucket has outlives its source.
    if plans and not plans[0].cache.models:
        parts = {part.locations: part for plan in plans for part in plan.models[0].parts}
        for part in parts.values():
            check_access(part)
    for batch in batches:
        if batch.offer:
            for plan in {cell.plan.engine: cell.plan for cell in batch.cells}.values():
                expected_engine(plan, batch.offer)
