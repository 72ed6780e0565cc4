"""Finding out why a host's GPU is idle."""

from dataclasses import dataclass, field, replace
from typing import Any

from llamalift.plan.plan import Plan
from llamalift.proof.diagnose import Diagnosis, diagnose_log, worst_of
from llamalift.proof.host_checks import Check, Engine, Survey, first_broken, walk
from llamalift.proof.known_errors import find_sign, mends_hardware
from llamalift.proof.log import read_log
from llamalift.proof.verdict import judge
from llamalift.provision.facts import read_facts
from llamalift.provision.prove import expected
from llamalift.remote.agent import Agent
from llamalift.values.facts import Facts


@dataclass(frozen=True)
class Examination:
    diagnosis: Diagnosis
    checks: list[Check] = field(default_factory=list)
    engine: str | None = None
    is_faultless: bool = False
    """The stack's server passed its proof, and neither its log nor the host shows a fault."""


def examine_host(agent: Agent, program: str | None) -> Examination:
    """Of several engines, the one that is worst off."""
    found = agent.call("survey", ours=False, program=program)
    host = _survey(read_facts(agent), found)
    engines = [Engine(**each) for each in found["engines"]]
    results = [_examine(host, engine) for engine in engines] or [_examine(host, None)]
    for ended in found["ended"]:
        if (diagnosis := diagnose_log(ended["log"])).verdict == "failed":
            checks = walk(host, None)[:-1]
            faults = [check for check in checks if mends_hardware(check.remedy)]
            return Examination(_with_chain(diagnosis, faults), checks, ended["name"])
    worst = worst_of([result.diagnosis for result in results])
    return next((r for r in results if r.diagnosis == worst), replace(results[0], diagnosis=worst))


def examine_stack(agent: Agent, plan: Plan) -> Examination:
    """The chain, and the last log held against the plan."""
    found = agent.call("survey", ours=True)
    host = _survey(read_facts(agent), found)
    engine = next((Engine(**each) for each in found["engines"]), None)
    backend = "rpc" if plan.engine.rpc else plan.engine.backend
    if needs_gpu(plan):
        checks = walk(host, engine) if engine else walk(host, None)[:-1]
    else:
        checks = [check for check in walk(host, engine) if check.name == "libraries"]
    if failure := found["failure"]:
        sign = find_sign(f"{failure['error']}\n{failure['log']}", needs_gpu=needs_gpu(plan))
        cause = f"Step {failure['step']} failed: {failure['error']} {sign.cause if sign else ''}"
        remedy = sign.remedy if sign else f"Read `llamalift logs --step {failure['step']}`."
        return Examination(Diagnosis("failed", cause.strip(), remedy), checks)
    from_log = _against_plan(engine.log, plan, backend) if engine else None
    if engine and _is_starting(engine.log):
        from_log = failure_before_restart(found["previous_log"]) or from_log
    # The log of a run that is over does not outweigh what is broken now.
    if engine and from_log and from_log.verdict == "full" and not engine.running:
        from_log = None if first_broken(checks) else from_log
    diagnosis = _with_chain(from_log, checks)
    has_fault = diagnosis.verdict == "failed" or first_broken(checks)
    name = engine.name if engine else None
    return Examination(diagnosis, checks, name, found["is_proven"] and not has_fault)


def failure_before_restart(previous_log: str) -> Diagnosis | None:
    """Return what a server that was started again had failed of, if it had."""
    if (found := diagnose_log(previous_log)).verdict != "failed":
        return None
    return replace(found, cause=f"{found.cause} It was started again.")


def _is_starting(log: str) -> bool:
    ending = read_log(log)[0].ending
    return not (ending.loaded or ending.fatal or ending.is_stopping)


def needs_gpu(plan: Plan) -> bool:
    """Return whether the stack uses a GPU of the host's own."""
    return not plan.engine.rpc and plan.engine.backend not in ("cpu", "rpc")


def _examine(host: Survey, engine: Engine | None) -> Examination:
    remote = bool(engine and (engine.device or "").startswith("RPC"))
    checks = walk(host, engine, remote)
    from_log = diagnose_log(engine.log) if engine and engine.log else None
    return Examination(_with_chain(from_log, checks), checks, engine.name if engine else None)


def _with_chain(from_log: Diagnosis | None, checks: list[Check]) -> Diagnosis:
    """The log says where the model is, and the chain says why."""
    if from_log and mends_hardware(from_log.remedy):
        return from_log
    broken = first_broken(checks)
    if broken and mends_hardware(broken.remedy):
        return Diagnosis("failed", broken.finding, broken.remedy)
    if from_log and from_log.verdict in ("full", "partial"):
        return from_log
    # No server fails for having too few layers on the GPU.
    if broken is None or (from_log and from_log.verdict == "failed" and broken.name == "layers"):
        return from_log or Diagnosis(
            "unknown",
            "Nothing stands in the GPU's way, but no log of a running server shows where its "
            "model is.",
            "Start one with -lv 4, save its log, and run `llamalift doctor --log FILE`.",
        )
    found = from_log or Diagnosis("unknown")
    if found.verdict == "unknown" and broken.name != "engine":
        found = replace(found, verdict="failed" if broken.name == "libraries" else "none")
    return replace(found, cause=broken.finding, remedy=broken.remedy)


def _against_plan(log: str, plan: Plan, backend: str) -> Diagnosis | None:
    if not log:
        return None
    found, run = diagnose_log(log), read_log(log)[0]
    if found.verdict == "failed" or len(plan.models) > 1:
        return found
    # The plan knows the file's tensors, where the log alone has to guess at the embeddings.
    judgement = judge(run, expected(plan.models[0], backend))
    if judgement.problem:
        if found.verdict == judgement.verdict != "full":
            return found
        cause, _, remedy = judgement.problem.partition(". ")
        verdict = "failed" if judgement.verdict == "full" else judgement.verdict
        return replace(found, verdict=verdict, cause=f"{cause}.", remedy=remedy)
    if judgement.verdict == "full":
        return replace(found, verdict="full", cause=None, remedy=None)
    keys = "engine.backend" if judgement.verdict == "none" else "gpu_layers and cpu_experts"
    cause, remedy = (
        "The model is where the stack asks for it.",
        f"For a full offload, change {keys}.",
    )
    return replace(found, verdict=judgement.verdict, cause=cause, remedy=remedy)


def _survey(facts: Facts, found: dict[str, Any]) -> Survey:
    driver = facts.driver
    by_vendor = {
        "nvidia": [f"{gpu.name} with driver {driver.version}" for gpu in driver.gpus],
        "amd": [gpu.name for gpu in facts.amd],
        "apple": [name for name in found["chipsets"] if name.startswith("Apple")],
        # An integrated GPU does not excuse the card that has no driver.
        "other": ["a GPU for Vulkan"] * (facts.render_nodes and "nvidia" not in facts.cards),
    }
    vendor = next((name for name, gpus in by_vendor.items() if gpus), None)
    # CUDA and Metal have no use for the device files that a group guards.
    denied = found["host"]["denied"] if vendor in ("amd", "other") else []
    return Survey(
        **{**found["host"], "denied": denied},
        gpus=by_vendor.get(vendor or "", []),
        vendor=vendor,
        driver_error=driver.error,
        cards=facts.cards,
        variables=facts.variables,
    )
