"""The load generator. As an operation it outlives the connection, and counts as use."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from llamalift.onhost.install import docker
from llamalift.onhost.load import prompts
from llamalift.onhost.load.figures import Figures, Round, compute_figures
from llamalift.onhost.load.request import Answer, time_request
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server import lifecycle
from llamalift.onhost.server.api import Api
from llamalift.onhost.server.settings import read_key, read_settings
from llamalift.onhost.system import gpus
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.system.shell import tail

_MEMORY_SECONDS = 1


class LoadRequest(TypedDict):
    """A load: `repeats` rounds, in which each of the `clients` sends `requests` in a row."""

    clients: int
    requests: int
    repeats: int
    prompt_tokens: int
    """Exact for made-up prompts, and the most for the user's own."""
    output_tokens: int
    prompts: "Sequence[prompts.Messages]"
    """The user's own, if they bring some."""
    vendor: str | None
    """Of the GPUs whose memory is watched."""
    timeout: float


class LoadFigures(Figures):
    """All that a load has measured."""

    peak_gpu_memory_mib: int | None
    prompts_cut: int


@operation
def measure_load(operation: Operation, load: LoadRequest) -> LoadFigures:
    """Put the load on the running server, after one round to warm it up."""
    root = operation.root
    api = Api(read_settings(root), read_key(root), load["timeout"])
    length = load["prompt_tokens"]
    operation.say("tokenising the prompts")
    own = [prompts.tokenise_chat(api, messages) for messages in load["prompts"]]
    supply: Iterator[list[int]]
    if own:
        supply = itertools.cycle([prompts.cut_tokens(tokens, length) for tokens in own])
    else:
        supply = (prompts.make_up_prompt(api, number, length) for number in itertools.count())

    def run_round(title: str, requests: int) -> Round:
        operation.say(title)
        queues = [list(itertools.islice(supply, requests)) for _ in range(load["clients"])]
        seconds, answers = _send_together(api, queues, load["output_tokens"])
        if all(answer.error for answer in answers):
            print(tail(Paths(root).log), flush=True)
            raise HostError(f"Every request of a round failed: {answers[0].error}")
        return seconds, answers

    with _memory_watched(root, api, load["vendor"]) as readings:
        run_round("warming up", 1)
        rounds = [
            run_round(f"round {number} of {load['repeats']}", load["requests"])
            for number in range(1, load["repeats"] + 1)
        ]
    return {
        **compute_figures(rounds),
        "peak_gpu_memory_mib": max(readings, default=None),
        "prompts_cut": sum(len(tokens) > length for tokens in own),
    }


def _send_together(api: Api, queues: list[list[list[int]]], length: int) -> Round:
    """Have one client for each queue of prompts, all starting at the same moment."""
    start: list[float] = []
    together = threading.Barrier(len(queues), lambda: start.append(time.perf_counter()))

    def client(queue: list[list[int]]) -> list[Answer]:
        together.wait()
        return [time_request(api, prompt, length) for prompt in queue]

    with ThreadPoolExecutor(len(queues)) as pool:
        answers = [answer for each in pool.map(client, queues) for answer in each]
        return time.perf_counter() - start[0], answers


@contextmanager
def _memory_watched(root: Path, api: Api, vendor: str | None) -> Iterator[list[int]]:
    """Give a list that fills with the server's MiB on the GPU until the block ends."""
    engine = api.settings["engine"]
    if engine["kind"] == "image":
        pid = docker.find_server_pid(root, engine)
    else:
        pid = lifecycle.find_engine_pid(root)
    done = threading.Event()
    readings: list[int] = []

    def watch() -> None:
        ended = False
        while not ended:
            ended = done.wait(_MEMORY_SECONDS)
            if (mib := gpus.read_memory_in_use(vendor, pid)) is not None:
                readings.append(mib)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()
