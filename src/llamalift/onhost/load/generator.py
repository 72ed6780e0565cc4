"""The load generator. As a job it outlives the connection, and counts as work for the guard."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llamalift.onhost.install import docker
from llamalift.onhost.load import prompts as load_prompts
from llamalift.onhost.load.figures import Round, figures
from llamalift.onhost.load.request import Answer, ask
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.api import Api
from llamalift.onhost.system import gpus
from llamalift.onhost.system.shell import tail

_MEMORY_INTERVAL = 1


def measure(
    job: Job,
    clients: int,
    requests: int,
    repeats: int,
    prompt_tokens: int,
    output_tokens: int,
    prompts: list[load_prompts.Messages],
    vendor: str | None,
    timeout: float,
) -> dict[str, Any]:
    """One round to warm up, then `repeats` in which each client sends `requests` in a row."""
    root = job.root
    api = Api(lifecycle.settings(root), lifecycle.saved_key(root), timeout)
    job.say("tokenising the prompts")
    own = [load_prompts.in_chat_form(api, messages) for messages in prompts]
    supply = itertools.cycle([load_prompts.cut(tokens, prompt_tokens) for tokens in own])
    made_up = (load_prompts.made_up(api, number, prompt_tokens) for number in itertools.count())
    rounds = []
    with _memory_watched(root, api, vendor) as readings:
        for number in range(repeats + 1):
            job.say(f"round {number} of {repeats}" if number else "warming up")
            queues = [
                list(itertools.islice(supply if own else made_up, requests if number else 1))
                for _ in range(clients)
            ]
            rounds.append(_round(api, queues, output_tokens))
            if all(answer.error for answer in rounds[-1][1]):
                print(tail(lifecycle.log_path(root)), flush=True)
                raise HostError(f"Every request of a round failed: {rounds[-1][1][0].error}")
    return {
        **figures(rounds[1:]),
        "peak_gpu_memory_mib": max(readings, default=None),
        "prompts_cut": sum(len(tokens) > prompt_tokens for tokens in own),
    }


def _round(api: Api, queues: list[list[list[int]]], length: int) -> Round:
    start: list[float] = []
    together = threading.Barrier(len(queues), lambda: start.append(time.perf_counter()))

    def client(queue: list[list[int]]) -> list[Answer]:
        together.wait()
        return [ask(api, prompt, length) for prompt in queue]

    with ThreadPoolExecutor(len(queues)) as pool:
        answers = [answer for each in pool.map(client, queues) for answer in each]
        return time.perf_counter() - start[0], answers


@contextmanager
def _memory_watched(root: Path, api: Api, vendor: str | None) -> Iterator[list[int]]:
    chosen, done = api.settings["engine"], threading.Event()
    pid = (
        docker.server_pid(root, chosen) if chosen["kind"] == "image" else lifecycle.engine_pid(root)
    )
    readings: list[int] = []

    def watch() -> None:
        ended = False
        while not ended:
            ended = done.wait(_MEMORY_INTERVAL)
            if (mib := gpus.memory_in_use(vendor, pid)) is not None:
                readings.append(mib)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()
