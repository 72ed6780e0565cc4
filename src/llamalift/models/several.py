"""A stack's models as one server holds them: how many at once, and what each leaves the others."""

from collections.abc import Sequence

from llamalift.files import fingerprint
from llamalift.models.resolve import FitTarget, Resolver
from llamalift.plan.model import ModelPlan
from llamalift.plan.server.router import require_routable
from llamalift.plan.sizing.capacity import SYSTEM_MIB, disk_bytes, need
from llamalift.plan.sizing.memory import MARGIN_MIB
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.model import ModelSpec
from llamalift.spec.source import HubSource, parse_source
from llamalift.spec.stack import Spec
from llamalift.values.facts import Capacity
from llamalift.values.lock import LockedModel


def plan_models(
    resolver: Resolver, spec: Spec, locks: Sequence[LockedModel], target: FitTarget
) -> tuple[ModelPlan, ...]:
    """Return the plan of each of a stack's models, in their order."""
    _require_suitable(spec)
    if spec.engine.bindings or len(spec.models) == 1:
        return tuple(
            resolver.resolve(model, locks, target, bindings=spec.engine.bindings)
            for model in spec.models
        )
    at_once = _count_loaded_at_once(spec)
    # With others beside it in memory, a model is fitted to the room that they leave.
    fitted_last = [n for n, model in enumerate(spec.models) if _is_fitted(model) and at_once > 1]
    if len(fitted_last) > 1:
        raise BadKey(
            "models",
            "only one of the models that are loaded together can take what room is left. Give the "
            "others a quantisation and a context, or set server.max_loaded: 1.",
        )
    found = {
        n: resolver.resolve(model, locks, target)
        for n, model in enumerate(spec.models)
        if n not in fitted_last
    }
    for n in fitted_last:
        others = [model.changed(at_once=at_once - 1) for model in found.values()]
        found[n] = resolver.resolve(spec.models[n], locks, _left_by(others, target))
    for model in found.values():
        require_routable(model)
    return tuple(found[n].changed(at_once=at_once) for n in sorted(found))


def _require_suitable(spec: Spec) -> None:
    """Refuse settings of the models that the machine or the server cannot honour."""
    engine, server = spec.engine, spec.server
    if engine.rpc:
        gpus = len(engine.rpc)
    elif engine.backend == "cpu":
        gpus = 0
    else:
        gpus = spec.machine.gpu_count
    for model in spec.models:
        if model.tuning.shares[1:] and not isinstance(spec.machine.gpus, int):
            raise BadKey(
                "machine.gpus",
                "a model has a share for each GPU, so write their number in place of auto.",
            )
        if model.proportions and len(model.proportions) != gpus:
            raise BadKey(
                "models.proportions",
                f"these are {len(model.proportions)} shares, and the stack has {gpus} GPU(s). "
                "Give one for each, or remove proportions.",
            )
    if engine.bindings and (server.max_loaded or 1) > 1:
        raise BadKey("server.max_loaded", f"{engine.server} holds one model. Remove the key.")
    if server.gateway and not engine.serve:
        raise BadKey("server.gateway", "with serve: false there is no server. Remove one of them.")
    if server.gateway and spec.machine.kind.is_this_computer:
        raise BadKey(
            "server.gateway",
            "it installs nginx as root, which a local stack never does. Use cloud: ssh, also for "
            "this computer.",
        )


def _count_loaded_at_once(spec: Spec) -> int:
    asked = spec.server.max_loaded
    count = len(spec.models)
    devices = range(len(spec.engine.rpc))
    taken = [n for model in spec.models for n in devices if _uses_device(model, n)]
    if len(set(taken)) == len(taken):
        return min(asked or count, count)
    if (asked or 1) > 1:
        raise BadKey(
            "server.max_loaded",
            "an RPC device serves one model at a time, and a second would wait for ever. Set it "
            "to 1, or give each model devices of its own with proportions.",
        )
    return 1


def _uses_device(model: ModelSpec, number: int) -> bool:
    """Return whether a model has a share of a device. With no shares, it uses them all."""
    shares = model.tuning.shares
    return not any(shares) or (number < len(shares) and bool(shares[number]))


def _is_fitted(model: ModelSpec) -> bool:
    source = parse_source(model.source)
    return model.context == "max" or (isinstance(source, HubSource) and source.automatic)


def _left_by(others: Sequence[ModelPlan], target: FitTarget) -> FitTarget:
    """Return the memory and disk that the other models leave."""

    def room() -> Capacity:
        whole = target.room()
        taken = need(others, whole)
        # An amount that is not known stays so.
        gpu_mib = tuple(
            max(1, have - used + MARGIN_MIB) if have else have
            for have, used in zip(whole.gpu_mib, taken.gpus, strict=True)
        )
        ram_mib, disk = whole.ram_mib, whole.disk_bytes
        if ram_mib:
            ram_mib = max(1, ram_mib - taken.ram + SYSTEM_MIB)
        if disk:
            disk = max(0, disk - disk_bytes(others))
        name = f"{whole.name}, less the other models,"
        return Capacity(name=name, gpu_mib=gpu_mib, ram_mib=ram_mib, disk_bytes=disk)

    beside = fingerprint([model.identity() for model in others], 8)
    return FitTarget(f"{target.name} beside {beside}", room)
