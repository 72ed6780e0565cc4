"""Proving a server, and checking later that the proof still holds."""

from llamalift.errors import LlamaliftError
from llamalift.onhost.wire import HostError
from llamalift.plan.placement import gpu_bytes
from llamalift.plan.plan import Plan
from llamalift.proof.log import read_log
from llamalift.proof.verdict import Expected, judge
from llamalift.provision.agent import Agent
from llamalift.values.proof import Proof

PROMPT = "What is the capital of France? Answer in one sentence."


class NotReady(LlamaliftError):
    def __init__(self, reason: str, loading: bool = False) -> None:
        super().__init__(reason)
        self.loading = loading


def prove(agent: Agent, plan: Plan, backend: str, key: str, earlier: Proof | None = None) -> Proof:
    """With an `earlier` proof, only that same server will do, though perhaps restarted."""
    seen = agent.call("inspect", key=key)
    if seen["state"] != "up":
        raise NotReady(seen["reason"], seen["state"] == "loading")
    if earlier and earlier.stamp != seen["stamp"]:
        raise NotReady("the server runs with other settings than those that were proven")
    if earlier and earlier.pid == seen["pid"]:
        return earlier
    model, found = plan.models[0], read_log(seen["log"])
    judgement = judge(found, Expected(backend != "cpu", gpu_bytes(model), model.context))
    if judgement.problem:
        buffers = [line for line in seen["log"].splitlines() if "buffer size" in line]
        raise HostError(judgement.problem, "\n".join(buffers) or seen["log"])
    # Code that the driver cannot run fails only now, at the first token.
    generated = agent.call("generate", key=key, prompt=PROMPT, timeout=plan.timeouts.load)
    return Proof(
        verdict=judgement.verdict,
        backend=backend,
        weights_mib=found.weights,
        kv_mib=found.cache,
        context=found.context,
        prompt=PROMPT,
        pid=seen["pid"],
        stamp=seen["stamp"],
        **generated,
    )
