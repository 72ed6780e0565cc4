"""The checks. Each puts what it saw in `seen`, and returns a summary or raises."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from gpu_check.options import DEFAULT_MODEL
from gpu_check.sizing import memory_in_use
from gpu_check.stack import Failed, Skipped, Stack
from llamalift.errors import BadInput, LlamaliftError
from llamalift.onhost.install import engine
from llamalift.onhost.server import lifecycle
from llamalift.onhost.system.gpu_trial import try_gpus
from llamalift.plan.plan import Plan
from llamalift.provision.cleanup import clean_host
from llamalift.provision.facts import read_facts
from llamalift.provision.prove import PROMPT, VENDORS, prove

_FACTS = {"system", "system_version", "arch", "glibc", "cores", "ram_mib", "driver", "amd"}


def check_facts(stack: Stack, seen: dict[str, Any]) -> str:
    """Read the system and its GPU as the step `facts` does."""
    # A run that was killed may have left its server.
    clean_host(stack.agent, anywhere=False)
    stack.agent.install()
    facts = read_facts(stack.agent)
    seen |= facts.model_dump(mode="json", include=_FACTS)
    system = f"{facts.system} {facts.system_version} on {facts.arch}"
    if cards := facts.driver.gpus or facts.amd:
        stack.backend = "cuda" if facts.driver.gpus else "rocm"
    elif facts.mac and facts.arch == "arm64":
        stack.backend = "metal"
        return f"Apple silicon with {facts.ram_mib:,} MiB; {system}"
    else:
        raise Failed(f"llamalift finds no GPU. {facts.driver.error or ''}".strip())
    stack.memory_before_mib = memory_in_use(stack)
    card = cards[0]
    if stack.backend == "rocm":
        return f"{card.name}; {system}"
    if not (card.capability and facts.driver.version and facts.driver.cuda):
        raise Failed("llamalift could not read the compute capability, driver or CUDA version.")
    # What decides whether a rented machine is given back.
    trial = seen["trial"] = stack.agent.call(try_gpus, contexts=1, limit=120)
    if not (trial["gpus"] and trial["has_started"]):
        error = trial["driver_error"] or trial["cuda_error"] or "It could tell nothing."
        raise Failed(f"The trial that a rented machine gets on arrival fails. {error}")
    size = f"{card.memory_mib:,} MiB" if card.memory_mib else "shared memory"
    return f"{card.name}, {size}, driver {facts.driver.version}; {system}"


def check_proof(stack: Stack, seen: dict[str, Any]) -> str:
    """Set the stack up, to a proof with all of the model on the GPU."""
    if stack.backend is None:
        raise Skipped("no GPU was found")
    plan = stack.make_plan()
    if plan.models[0].embedding:
        raise BadInput("The model gives embeddings. Give --model one that generates text.")
    try:
        proof = stack.set_up(plan)
    except LlamaliftError:
        seen["log"] = stack.load_log().splitlines()
        # What the server does without a proof helps to tell a faulty GPU from a faulty proof.
        with suppress(LlamaliftError, Skipped):
            stack.set_up(stack.plan_with_engine(), only=["server"])
        raise
    assert proof is not None
    seen["proof"] = proof.model_dump(mode="json", exclude={"models", "stamp", "pid"})
    seen["log"] = stack.load_log().splitlines()
    if proof.verdict != "full":
        raise Failed(f"The verdict is {proof.verdict}, and not full.")
    return str(proof)


def check_token(stack: Stack, seen: dict[str, Any]) -> str:
    """Ask a question as a client does, without the key and with it."""
    stack.served_plan()
    chat = {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": 32, "temperature": 0}
    if (status := stack.api(None).ask("/v1/chat/completions", chat)[0]) != 401:
        raise Failed(f"A request with no key got HTTP {status}, and not 401.")
    reply = stack.post("/v1/chat/completions", **chat)
    message = reply["choices"][0]["message"]
    tokens = reply["usage"]["completion_tokens"]
    answer = message.get("content") or message.get("reasoning_content") or ""
    seen |= {"prompt": PROMPT, "answer": answer, "timings": reply.get("timings")}
    if not (tokens and answer.strip()):
        raise Failed("The answer is empty.")
    # Kernels that were compiled wrongly still give tokens. Of this model the answer is known.
    is_default = stack.options.model == DEFAULT_MODEL and not stack.options.random_model
    if is_default and "Paris" not in answer:
        raise Failed(f"The answer {answer!r} lacks Paris, so the GPU computes wrongly.")
    return f"{tokens} tokens: {answer!r}"


def check_doctor(stack: Stack, seen: dict[str, Any]) -> str:
    """Follow the chain from the card to the engine, and then find the running server."""
    chosen = engine.read_chosen(stack.root)
    program = chosen["path"] if chosen and chosen["kind"] == "program" else stack.options.engine
    chain = _doctor("--engine", str(program)) if program else _doctor()
    seen["of_engine"] = chain
    if broken := next((link for link in chain["checks"] if not link["ok"]), None):
        raise Failed(f"{broken['finding']} {broken['remedy']}")
    stack.served_plan()
    found = seen["of_server"] = _doctor()
    if found["verdict"] != "full":
        raise Failed(f"It says {found['verdict']} of {found['engine']}: {found['cause']}")
    return f"all {len(chain['checks'])} links hold, and the running server is on the GPU"


def _doctor(*words: str) -> dict[str, Any]:
    argv = [sys.executable, "-m", "llamalift", "doctor", "--host", "local", "--json", *words]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    with suppress(ValueError):
        if "verdict" in (found := json.loads(done.stdout)):
            return dict(found)
    raise Failed(f"`doctor --host local` gave no verdict: {done.stderr[-1000:]}")


def check_hidden(stack: Stack, seen: dict[str, Any]) -> str:
    """Hide the GPU from the whole set-up, and then from the loaded model alone."""
    plan = stack.plan_with_engine()
    if stack.backend in VENDORS:
        with patch.dict(os.environ, CUDA_VISIBLE_DEVICES="-1"):
            seen["by_variable"] = _refusal(stack, plan, ["facts"], "hides every GPU")
    # No stack file may say this. The server then starts and answers, with the model on the CPU.
    on_cpu = plan.models[0].changed(extra_args=("--device", "none"))
    hidden = plan.model_copy(update={"models": (on_cpu,)})
    reason = "All weights are in system memory"
    seen["by_flag"] = _refusal(stack, hidden, ["server", "proof"], reason)
    if not stack.is_serving():
        return "refused, and its server stopped"
    if (verdict := prove(stack.agent, plan, stack.key).verdict) != "full":
        raise Failed(f"After the refusal a server runs with the verdict {verdict}.")
    return "refused, and the last good server put back on the GPU"


def _refusal(stack: Stack, plan: Plan, steps: list[str], reason: str) -> str:
    """Return the error with which the steps fail, which has to give the `reason`."""
    try:
        stack.set_up(plan, only=steps)
    except LlamaliftError as error:
        if reason not in str(error):
            raise Failed(f"It was refused, but for another reason. {error}") from None
        return str(error)
    raise Failed("A model that was hidden from the GPU was not refused.")


def check_cleanup(stack: Stack, seen: dict[str, Any]) -> str:
    """Remove the stack as `down` does."""
    stack.agent.cancel.clear()
    note = clean_host(stack.agent, anywhere=False).warning
    seen["used_mib"] = memory_in_use(stack)
    if not lifecycle.is_port_free(stack.port):
        raise Failed(f"Something still listens on port {stack.port}.")
    if stack.root.exists():
        raise Failed(f"{stack.root} is still there.")
    return f"the server is stopped, and its folder removed. {note or ''}".rstrip(". ")
