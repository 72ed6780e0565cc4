"""How long a machine will take, roughly. Its deadline, and so the budget, follow from it."""

from llamalift.bench.matrix.planning import Batch
from llamalift.bench.matrix.workload import Workload
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import possible_routes
from llamalift.plan.routes.container import runs_from_image
from llamalift.plan.routes.forecast import engine_bytes, on_offer
from llamalift.plan.sizing.capacity import disk_bytes
from llamalift.provision.routes.forecast import forecast
from llamalift.spec.routes import route_info
from llamalift.values.machine import Offer

# All of these are assumptions, on the slow side of what is usual.
_BOOT_AND_STOP = 300
_DOWNLOAD_RATE = 100e6
_LOAD_RATE = 1e9
_START_AND_PROOF = 10
# Bytes of weights a second: read once for each generated token, and once for many of a prompt.
_ON_GPU = (400e9, 20e12)
_ON_CPU = (10e9, 50e9)
# So many clients together take twice as long for a token as one does.
_DOUBLING_CLIENTS = 8


def estimate_seconds(batch: Batch, load: Workload) -> float:
    """Return how long it takes to get a batch's machine, measure its cells and stop it."""
    plans = [cell.plan for cell in batch.cells]
    one_for_each_engine = {plan.engine: plan for plan in plans}.values()
    return (
        (_BOOT_AND_STOP if batch.offer else 0)
        + sum(_install_seconds(plan, batch.offer) for plan in one_for_each_engine)
        + disk_bytes([plan.models[0] for plan in plans]) / _DOWNLOAD_RATE
        + sum(_cell_seconds(cell.plan, cell.place.concurrency, load) for cell in batch.cells)
    )


def _install_seconds(plan: Plan, offer: Offer | None) -> float:
    route = forecast(plan, offer).route if offer else possible_routes(plan.engine)[0]
    placed = on_offer(plan, offer)
    if not placed.container:
        return route_info(route).install_seconds
    pull = (engine_bytes(plan, route, offer) or 0) / _DOWNLOAD_RATE
    return pull if runs_from_image(placed, route) else pull + route_info(route).install_seconds


def _cell_seconds(plan: Plan, clients: int, load: Workload) -> float:
    model = plan.models[0]
    generating, reading = _ON_CPU if plan.engine.backend == "cpu" else _ON_GPU
    together = min(clients, model.parallel)
    answers = load.output_tokens * clients / together * (1 + (together - 1) / _DOUBLING_CLIENTS)
    one_each = model.size * (answers / generating + clients * load.prompt_tokens / reading)
    return _START_AND_PROOF + model.size / _LOAD_RATE + load.requests_per_client * one_each
