"""The load generator: its arithmetic, what it makes of a stream, and a run under Python 3.9."""

import json
import subprocess
from pathlib import Path

import pytest

from llamalift.onhost.load.figures import compute_figures
from llamalift.onhost.load.generator import measure_load
from llamalift.onhost.load.request import Answer, time_request
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.api import Api
from llamalift.values.progress import ignore
from tests.standins.web import StandIn
from tests.support import assets
from tests.support.agents import new_agent
from tests.support.waiting import free_port, until

TIMINGS = {"prompt_n": 3, "predicted_n": 4, "prompt_per_second": 90, "predicted_ms": 60}


def test_the_figures_are_medians_over_the_good_requests_and_the_rounds():
    def answer(first):
        return Answer(first, [0.01, 0.01, 0.04], TIMINGS)

    slow = (4, [answer(0.9), Answer(error="HTTP 500")])
    found = compute_figures(
        [(1, [answer(0.1), answer(0.2)]), (2, [answer(0.3), answer(0.4)]), slow]
    )
    assert found["tokens_per_second"] == 4
    assert found["spread"]["tokens_per_second"] == {"min": 1, "max": 8, "stdev": 3.5119}
    assert (found["ttft_ms"], found["ttft_p95_ms"]) == (300, 900)
    assert (found["inter_token_ms"], found["inter_token_p95_ms"]) == (10, 40)
    assert (found["prompt_tokens_per_second"], found["generation_tokens_per_second"]) == (90, 50)
    assert (found["requests"], found["errors"], found["first_error"]) == (6, 1, "HTTP 500")


class Streaming(StandIn):
    status, events = 200, ()

    def handle(self, exchange):
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in self.events)
        exchange.reply(self.status, lines.encode())


def ending(**timings):
    tokens = [{"tokens_predicted": count} for count in (1, 3, 4)]
    return [*tokens, {"tokens_predicted": 4, "stop": True, "timings": TIMINGS | timings}]


@pytest.mark.parametrize(
    ("status", "events", "error"),
    [
        (200, ending(), None),
        (200, ending(prompt_n=1), "2 tokens of the prompt came from the cache"),
        (200, ending(predicted_n=2), "the answer had 2 tokens, not 4"),
        (200, ending()[:2], "the stream ended before the answer did"),
        (200, [{"error": "no room"}], '"no room"'),
        (503, [], "HTTP 503: "),
    ],
)
def test_only_a_whole_uncached_answer_counts(status, events, error):
    with Streaming("127.0.0.1") as server:
        server.status, server.events = status, events
        api = Api({"port": int(server.url.rpartition(":")[2])}, "key", 600)
        answer = time_request(api, [1, 2, 3], 4)
    assert answer.error == error
    assert error or len(answer.gaps) == 3


@pytest.mark.hosts
def test_the_servers_own_counters_bear_the_load_out(user):
    agent, port = new_agent(), free_port()
    settings = {"port": port, "router": False, "bindings": None, "engine": {"kind": "program"}}
    (folder := Path(agent.root, "server")).mkdir()
    (folder / "settings.json").write_text(json.dumps(settings))
    flags = f"--host 127.0.0.1 --port {port} --metrics -c 1024 -np 2 -t 1".split()
    api = Api(settings, None, 600)
    load = {"clients": 2, "requests": 2, "repeats": 2, "prompt_tokens": 60, "output_tokens": 10}
    load |= {"vendor": None, "timeout": 600}
    # The very same prompt each time, which the server would otherwise take from its cache.
    same = [[{"role": "user", "content": "again " * 50}]]
    measure = agent.start(measure_load, name="load", report=ignore)
    argv = [assets.conda_server(), "-m", user.model, *flags]
    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as server:
        try:
            until(api.answers, "the server is up")
            found = [measure({**load, "prompts": each}) for each in ([], same)]
            counted = api.read_metrics("")
            with pytest.raises(HostError, match="Every request of a round failed: HTTP 400"):
                measure({**load, "prompts": [], "prompt_tokens": 600})
        finally:
            server.kill()
    assert [(each["requests"], each["errors"]) for each in found] == [(8, 0), (8, 0)]
    sent = 2 * (2 + 8)
    assert counted["prompt_tokens_total"] == sent * 60
    assert counted["tokens_predicted_total"] == sent * 10
