"""A stack's models as one server holds them: how many at once, and what each leaves the others."""

from collections.abc import Sequence

from llamalift.files import fingerprint
from llamalift.models.resolve import Resolver, Target
from llamalift.plan.model import ModelPlan
from llamalift.plan.server.router import require_routable
from llamalift.plan.sizing.capacity import SYSTEM_MIB, disk_bytes, need
from llamalift.plan.sizing.memory import MARGIN_MIB
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.model import ModelSpec
from llamalift.spec.source import HubSource, parse_source
from llamalift.spec.stack import Spec
from llamalift.values.capacity import Capacity
from llamalift.values.model import LockedModel


def plan_models(
    resolver: Resolver, spec: Spec, locks: Sequence[LockedModel], target: Target
) -> tuple[ModelPlan, ...]:
    _require_suitable(spec)
    if spec.engine.bindings or len(spec.models) == 1:
        return tuple(resolver.resolve(m, locks, target, spec.engine.bindings) for m in spec.models)
    at_once = _at_once(spec)
    # With others beside it in memory, a model is fitted to the room that they leave.
    last = [n for n, model in enumerate(spec.models) if _is_fitted(model) and at_once > 1]
    if len(last) > 1:
        raise BadKey(
            "models",
            "only one of the models that are loaded together can take what room is left. Give the "
            "others a quantisation and a context, or set server.max_loaded: 1.",
        )
    found = {
        n: resolver.resolve(m, locks, target) for n, m in enumerate(spec.models) if [n] != last
    }
    for n in last:
        others = [model.changed(at_once=at_once - 1) for model in found.values()]
        found[n] = resolver.resolve(spec.models[n], locks, _left_by(others, target))
    for model in found.values():
        require_routable(model)
    return tuple(found[n].changed(at_once=at_once) for n in sorted(found))


def _require_suitable(spec: Spec) -> None:
    engine, server = spec.engine, spec.server
    gpus = len(engine.rpc) or (0 if engine.backend == "cpu" else spec.machine.gpu_count)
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
    if server.gateway and spec.machine.cloud == "local":
        raise BadKey(
            "server.gateway",
            "it installs nginx as root, which a local stack never does. Use cloud: ssh, also for "
            "this computer.",
        )


def _at_once(spec: Spec) -> int:
    asked, count = spec.server.max_loaded, len(spec.models)
    devices = range(len(spec.engine.rpc))
    taken = [
        n
        for model in spec.models
        for n in devices
        if not any(shares := model.tuning.shares) or any(shares[n : n + 1])
    ]
    if len(set(taken)) == len(taken):
        return min(asked or count, count)
    if (asked or 1) > 1:
        raise BadKey(
            "server.max_loaded",
            "an RPC device serves one model at a time, and a second would wait for ever. Set it "
            "to 1, or give each model devices of its own with proportions.",
        )
    return 1


def _is_fitted(model: ModelSpec) -> bool:
    source = parse_source(model.source)
    return model.context == "max" or (isinstance(source, HubSource) and source.automatic)


def _left_by(others: Sequence[ModelPlan], target: Target) -> Target:
    def room() -> Capacity:
        whole = target.room()
        taken = need(others, whole)
        pairs = zip(whole.gpu_mib, taken.gpus, strict=True)
        return Capacity(
            name=f"{whole.name}, less the other models,",
            gpu_mib=tuple(have and max(1, have - mib + MARGIN_MIB) for have, mib in pairs),
            ram_mib=whole.ram_mib and max(1, whole.ram_mib - taken.ram + SYSTEM_MIB),
            disk_bytes=whole.disk_bytes and max(0, whole.disk_bytes - disk_bytes(others)),
        )

    beside = fingerprint([model.identity() for model in others], 8)
    return Target(f"{target.name} beside {beside}", room)
