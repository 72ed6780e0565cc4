"""How long a machine will take, roughly. Its deadline, and so the budget, follow from it."""

from llamalift.bench.matrix.planning import Batch
from llamalift.bench.matrix.workload import Workload
from llamalift.plan.plan import Plan
from llamalift.plan.routes.choice import possible_routes
from llamalift.plan.routes.forecast import forecast
from llamalift.plan.sizing.capacity import disk_bytes
from llamalift.values.machine import Offer

# All of these are assumptions, on the slow side of what is usual.
_BOOT_AND_STOP = 300
_INSTALL = {"existing": 0, "prebuilt": 30, "conda": 60, "docker": 180, "wheel": 120, "source": 900}
_DOWNLOAD_RATE, _LOAD_RATE = 100e6, 1e9
_START_AND_PROOF = 10
# Bytes of weights a second: read once for each generated token, and once for many of a prompt.
_ON_GPU, _ON_CPU = (400e9, 20e12), (10e9, 50e9)
# So many clients together take twice as long for a token as one does.
_DOUBLING_CLIENTS = 8


def seconds_for(batch: Batch, load: Workload) -> float:
    plans = [cell.plan for cell in batch.cells]
    engines = {plan.engine: plan for plan in plans}.values()
    return (
        _BOOT_AND_STOP * bool(batch.offer)
        + sum(_INSTALL[_route(plan, batch.offer)] for plan in engines)
        + disk_bytes([plan.models[0] for plan in plans]) / _DOWNLOAD_RATE
        + sum(_cell(cell.plan, cell.place.concurrency, load) for cell in batch.cells)
    )


def _route(plan: Plan, offer: Offer | None) -> str:
    return forecast(plan, offer).route if offer else possible_routes(plan.engine)[0]


def _cell(plan: Plan, clients: int, load: Workload) -> float:
    model = plan.models[0]
    generating, reading = _ON_CPU if plan.engine.backend == "cpu" else _ON_GPU
    together = min(clients, model.parallel)
    answers = load.output_tokens * clients / together * (1 + (together - 1) / _DOUBLING_CLIENTS)
    turn = model.size * (answers / generating + clients * load.prompt_tokens / reading)
    return _START_AND_PROOF + model.size / _LOAD_RATE + load.turns * turn
