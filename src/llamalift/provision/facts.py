"""Reading a host's facts."""

import csv
import re
import tempfile
from pathlib import Path

from llamalift.onhost.system import facts
from llamalift.remote.agent import Agent
from llamalift.values.facts import Driver, Facts, Gpu


def read_facts(agent: Agent) -> Facts:
    """Ask a host about its system, its GPUs and what it has installed."""
    return _parse_facts(agent.call(facts.read_facts))


def read_own_facts() -> Facts:
    """Return the facts of this computer, with no agent and no stack's folder."""
    with tempfile.TemporaryDirectory() as folder:
        return _parse_facts(facts.read_facts(Path(folder)))


def _parse_facts(found: facts.HostFacts) -> Facts:
    driver = Driver()
    if query := found["gpu_query"]:
        driver = parse_driver(query["code"], query["output"], found["gpu_banner"])
    return Facts.model_validate({**found, "driver": driver})


def parse_driver(exit_code: int, query: str, banner: str) -> Driver:
    """Read the output of `nvidia-smi --query-gpu=... --format=csv`, and of plain `nvidia-smi`."""
    table = [line for line in query.splitlines() if line.count(",") >= 2]
    rows = list(csv.DictReader(table, skipinitialspace=True))
    if exit_code or not rows:
        return Driver(error=" ".join(query.split())[:300] or f"exit code {exit_code}")

    def number(text: str | None) -> str | None:
        # What it cannot tell comes in brackets: [N/A], [Insufficient Permissions].
        match = re.match(r"\d+(\.\d+)*", text or "")
        return match[0] if match else None

    gpus = tuple(
        Gpu(
            name=row.get("name") or "GPU",
            memory_mib=int(mib) if (mib := number(row.get("memory.total [MiB]"))) else None,
            capability=number(row.get("compute_cap")),
        )
        for row in rows
    )
    cuda = re.search(r"CUDA (?:UMD )?Version: *([\d.]+)", banner)
    version = number(rows[0].get("driver_version"))
    return Driver(gpus=gpus, version=version, cuda=cuda[1] if cuda else None)
