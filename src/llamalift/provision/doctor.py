"""Finding out why a host's GPU is idle."""

import re
from dataclasses import dataclass, field, replace

from llamalift.onhost.doctor.host import HostSurvey, survey_host
from llamalift.plan.backend import needs_gpu
from llamalift.plan.plan import Plan
from llamalift.proof.diagnose import Diagnosis, diagnose_log, worst_of
from llamalift.proof.host_checks import Check, Engine, Survey, check_host, first_broken
from llamalift.proof.known_errors import find_known_error, mends_hardware
from llamalift.proof.log import read_log
from llamalift.proof.verdict import judge
from llamalift.provision.facts import read_facts
from llamalift.provision.prove import expected
from llamalift.remote.agent import Agent
from llamalift.values.facts import Facts


@dataclass(frozen=True)
class Examination:
    """What `doctor` found on a host."""

    diagnosis: Diagnosis
    checks: list[Check] = field(default_factory=list)
    """The links from the card to the engine, in order."""
    engine: str | None = None
    is_faultless: bool = False
    """The stack's server passed its proof, and neither its log nor the host shows a fault."""


def examine_host(agent: Agent, program: str | None) -> Examination:
    """Examine a host that has no stack. Of several engines, return the one that is worst off."""
    found = agent.call(survey_host, ours=False, program=program)
    facts = read_facts(agent)
    return _with_limits(_examine_found(_survey(facts, found), found), facts, found)


def _examine_found(host: Survey, found: HostSurvey) -> Examination:
    for ended in found["ended"]:
        diagnosis = diagnose_log(ended["log"])
        if diagnosis.verdict == "failed":
            checks = _checks_without_engine(host)
            faults = [check for check in checks if mends_hardware(check.remedy)]
            return Examination(_combine(diagnosis, faults), checks, ended["name"])
    results = [_examine_engine(host, Engine(**each)) for each in found["engines"]]
    if not results:
        results = [_examine_engine(host, None)]
    worst = worst_of([result.diagnosis for result in results])
    for result in results:
        if result.diagnosis == worst:
            return result
    return replace(results[0], diagnosis=worst)


def examine_stack(agent: Agent, plan: Plan, *, has_failed: bool = False) -> Examination:
    """Check a stack's host from the card to the engine, and hold its last log against the plan."""
    found = agent.call(survey_host, ours=True)
    facts = read_facts(agent)
    return _with_limits(_examine_server(plan, facts, found, has_failed=has_failed), facts, found)


def _examine_server(
    plan: Plan, facts: Facts, found: HostSurvey, *, has_failed: bool
) -> Examination:
    host = _survey(facts, found)
    engine = next((Engine(**each) for each in found["engines"]), None)
    has_failed = has_failed or bool(found["failure"]) or not (engine and engine.running)
    # That `auto` found no GPU explains a server on the CPU, but never one that has failed.
    is_on_gpu = needs_gpu(plan, facts if has_failed else None)
    if not is_on_gpu:
        checks = [check for check in check_host(host, engine) if check.name == "libraries"]
    elif engine:
        checks = check_host(host, engine)
    else:
        checks = _checks_without_engine(host)
    if failure := found["failure"]:
        diagnosis = _diagnose_step(
            failure["step"], failure["error"], failure["log"], is_on_gpu=is_on_gpu
        )
        return Examination(diagnosis, checks)
    from_log = None
    if engine:
        from_log = _diagnose_server(plan, engine, found["previous_log"])
        # The log of a run that is over does not outweigh what is broken now.
        if from_log and from_log.verdict == "full" and not engine.running and first_broken(checks):
            from_log = None
    diagnosis = _combine(from_log, checks)
    has_fault = diagnosis.verdict == "failed" or first_broken(checks) is not None
    name = engine.name if engine else None
    return Examination(diagnosis, checks, name, is_faultless=found["is_proven"] and not has_fault)


def failure_before_restart(previous_log: str) -> Diagnosis | None:
    """Return what a server that was started again had failed of, if it had."""
    if (found := diagnose_log(previous_log)).verdict != "failed":
        return None
    return replace(found, cause=f"{found.cause} It was started again.")


def _with_limits(examination: Examination, facts: Facts, found: HostSurvey) -> Examination:
    """Add what the host may use, if that is not the whole machine. No limit idles a GPU."""
    if facts.cores >= (facts.host_cores or 0):
        return examination
    finding = f"{facts.cores} of {facts.host_cores} CPUs, and {facts.login_ram_mib:,} MiB of RAM"
    logs = "".join(engine.get("log", "") for engine in found["engines"])
    threads = max(map(int, re.findall(r"\bn_threads = (\d{1,6})", logs)), default=0)
    if threads > facts.cores:
        finding += f"; the server's {threads} threads slow it down, so use --threads {facts.cores}"
    return replace(examination, checks=[*examination.checks, Check("limits", finding)])


def _checks_without_engine(host: Survey) -> list[Check]:
    """Return the host's checks, less the last one, which would only say that it has no engine."""
    return check_host(host, None)[:-1]


def _diagnose_step(step: str, error: str, log: str, *, is_on_gpu: bool) -> Diagnosis:
    cause = f"Step {step} failed: {error}"
    known = find_known_error(f"{error}\n{log}", needs_gpu=is_on_gpu)
    if known is None:
        return Diagnosis("failed", cause.strip(), f"Read `llamalift logs --step {step}`.")
    return Diagnosis("failed", f"{cause} {known.cause}".strip(), known.remedy)


def _diagnose_server(plan: Plan, engine: Engine, previous_log: str) -> Diagnosis | None:
    if _is_starting(engine.log) and (earlier := failure_before_restart(previous_log)):
        return earlier
    return _hold_against_plan(engine.log, plan) if engine.log else None


def _is_starting(log: str) -> bool:
    ending = read_log(log)[0].ending
    return not (ending.loaded or ending.fatal or ending.is_stopping)


def _examine_engine(host: Survey, engine: Engine | None) -> Examination:
    remote = bool(engine and (engine.device or "").startswith("RPC"))
    checks = check_host(host, engine, remote=remote)
    from_log = diagnose_log(engine.log) if engine and engine.log else None
    return Examination(_combine(from_log, checks), checks, engine.name if engine else None)


def _combine(from_log: Diagnosis | None, checks: list[Check]) -> Diagnosis:
    """Join the log, which says where the model is, with the checks, which say why."""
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


def _hold_against_plan(log: str, plan: Plan) -> Diagnosis:
    found = diagnose_log(log)
    if found.verdict == "failed" or len(plan.models) > 1:
        return found
    # The plan knows the file's tensors, where the log alone has to guess at the embeddings.
    backend = "rpc" if plan.engine.rpc else plan.engine.backend
    judgement = judge(read_log(log)[0], expected(plan.models[0], backend))
    if judgement.problem:
        if found.verdict == judgement.verdict and found.verdict != "full":
            return found
        cause, _, remedy = judgement.problem.partition(". ")
        verdict = "failed" if judgement.verdict == "full" else judgement.verdict
        return replace(found, verdict=verdict, cause=f"{cause}.", remedy=remedy)
    if judgement.verdict == "full":
        return replace(found, verdict="full", cause=None, remedy=None)
    keys = "engine.backend" if judgement.verdict == "none" else "gpu_layers and cpu_experts"
    return replace(
        found,
        verdict=judgement.verdict,
        cause="The model is where the stack asks for it.",
        remedy=f"For a full offload, change {keys}.",
    )


def _survey(facts: Facts, found: HostSurvey) -> Survey:
    driver = facts.driver
    by_vendor = {
        "nvidia": [f"{gpu.name} with driver {driver.version}" for gpu in driver.gpus],
        "amd": [gpu.name for gpu in facts.amd],
        "apple": [name for name in found["chipsets"] if name.startswith("Apple")],
    }
    # An integrated GPU does not excuse the card that has no driver.
    if facts.render_nodes and "nvidia" not in facts.cards:
        by_vendor["other"] = ["a GPU for Vulkan"]
    vendor = next((name for name, gpus in by_vendor.items() if gpus), None)
    # CUDA and Metal have no use for the device files that a group guards.
    denied = found["host"]["denied"] if vendor in ("amd", "other") else []
    return Survey(
        denied=denied,
        container=found["host"]["container"],
        wsl=found["host"]["wsl"],
        wsl_driver=found["host"]["wsl_driver"],
        gpus=by_vendor.get(vendor or "", []),
        vendor=vendor,
        driver_error=driver.error,
        cards=facts.cards,
        variables=facts.variables,
    )
