"""The step that brings the models' files to the host."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from llamalift.errors import LlamaliftError
from llamalift.files import read_chunks
from llamalift.plan.part import Part
from llamalift.provision.agent import Agent
from llamalift.provision.setup import Setup
from llamalift.values.progress import Progress, Report, size


def models(setup: Setup, report: Report) -> str:
    """Download or upload the models, and check each file's size and SHA-256."""
    names = {"main": "", "draft": "'s draft", "vision": "'s projector"}
    parts = [(f"{m.alias}{names[p.role]}", p) for m in setup.plan.models for p in m.parts]
    return "; ".join(f"{name} {_bring(setup, name, part, report)}" for name, part in parts)


def _bring(setup: Setup, name: str, part: Part, report: Report) -> str:
    agent, files = setup.agent, part.host_files()
    survey = agent.call("files", files=files)
    if not survey["missing"]:
        return "is there"
    pairs = list(zip(files, part.locations, strict=True))
    if part.origin == "file" and agent.host.is_local:
        for file, path in pairs:
            agent.call("link", file=file, target=path)
        return "is used where it lies"
    missing = survey["missing"]
    needed = sum(
        file["size"] - missing[file["path"]] for file, _ in pairs if file["path"] in missing
    )
    if needed > survey["free"]:
        raise LlamaliftError(
            f"{name} needs {size(needed)} more on the host's disk, which has "
            f"{size(survey['free'])} free. Make room, or choose a smaller quantisation."
        )
    resumed = f", resumed at {size(sum(missing.values()))}" if any(missing.values()) else ""
    if part.origin == "file":
        for file, path in pairs:
            agent.persist(partial(_upload, agent, file, Path(path), report), report)
        return f"uploaded, {size(part.size)}{resumed}"
    token = setup.hub_token if part.locked.needs_token else None
    downloads = [{**file, "url": url, "token": token} for file, url in pairs]
    agent.job("models", "download", report, files=downloads, stall=setup.plan.timeouts.stall)
    return f"downloaded, {size(part.size)}{resumed}"


def _upload(agent: Agent, file: dict[str, Any], path: Path, report: Report) -> None:
    offset = agent.send("files", {"files": [file]})["missing"].get(file["path"])
    if offset is None:
        return

    def chunks(done: int) -> Iterator[bytes]:
        for chunk in read_chunks(path, done):
            yield chunk
            done += len(chunk)
            report(Progress(path.name, done, file["size"]))

    agent.send("receive", {"file": file, "offset": offset}, payload=chunks(offset))
