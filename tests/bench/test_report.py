import csv
import io
from html.parser import HTMLParser

import pytest

from llamalift.bench.matrix.place import varying_axes
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.report.exports import render_csv
from llamalift.bench.report.findings import BenchFindings, format_figure
from llamalift.bench.report.page import render_page
from llamalift.bench.results import Result
from llamalift.onhost.load.figures import compute_figures
from llamalift.onhost.load.request import Answer
from llamalift.spec.sections.bench import BenchSpec

HOSTILE = '=HYPERLINK("x"),</pre></title><script>alert(1)</script><img src="//a.example">&amp;'


def result(gpu, price, clients, first, text="a/b", errors=0):
    timings = {"prompt_n": 8, "predicted_n": 100, "prompt_per_second": 9, "predicted_ms": 2000}
    answers = [Answer(first, [0.02], timings)] * clients + [Answer(error=text)] * errors
    place = {"gpu": gpu, "model": text, "alias": text, "version": None, "kv_type": "f16"}
    file = {"role": "main", "source": text, "commit": None, "path": text, "sha256": "ab" * 32}
    return Result(
        **place,
        **compute_figures([(1, answers), (1, answers)]),
        **dict.fromkeys(("boot_seconds", "setup_seconds", "context", "parallel"), 1),
        **dict.fromkeys(("key", "measured_at", "verdict", "kv", "stack_file"), text),
        draft=None,
        concurrency=clients,
        output_tokens=100,
        prompts_cut=0,
        peak_gpu_memory_mib=None,
        files=[file],
        engine={"commit": "cd" * 20, "build": text, "conda": {text: text}},
        machine={"cloud": "ssh", "offer": None, "cores": 2, "cpu": text, "gpus": [text]},
    ).priced(price)


def report(results, failed=(), **bench):
    run = ("dev", BenchSpec(**bench), Workload(8, 100, 1, 2), 0, 0)
    return BenchFindings(*run, varying_axes(results), results, [], failed, [])


RESULTS = [
    result("h100", 3.6, 4, 0.1),
    result("l4", 0.36, 1, 0.3),
    result("l4", 0.36, 4, 0.9),
    result("l4", 0.36, 16, 0.2, errors=1),
]


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({}, "Cheapest: l4, 4 clients, at $0.250 a million output tokens and 400 tokens a second."),
        ({"ttft_ms": 500}, "first token (p95): l4, 1 client, at $1.00"),
        ({"ttft_ms": 200, "inter_token_ms": 20}, "between tokens (p95): h100, 4 clients, at $2.50"),
        ({"inter_token_ms": 19}, "No cell answered every request within 19 ms between tokens"),
    ],
)
def test_the_best_is_the_cheapest_that_meets_the_target_with_no_error(target, words):
    made = report(RESULTS, target=target)
    assert words in made.verdict()
    assert [each.concurrency for each in made.results] == [16, 4, 1, 4]


class Seen(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_has_its_plots_and_hashes_and_users_text_stays_text():
    def seen(text):
        odd = [result("l4", 1, 1, 0.1, text), result("l4", 1, 2, 0.1, text, errors=1)]
        return Seen(render_page(report([*odd, *RESULTS], failed=[(odd[0], text)])))

    hostile = seen(HOSTILE)
    assert sorted(hostile.tags) == sorted(seen("plain").tags)
    assert HOSTILE in hostile.texts
    assert hostile.tags.count("figure") == 4
    assert not {"src", "href"} & hostile.attributes
    assert all(digest in "".join(hostile.texts) for digest in ("ab" * 32, "cd" * 20))


@pytest.mark.parametrize("results", [[], [result("cpu", None, 1, 0.1)]])
def test_a_page_needs_neither_results_nor_a_price(results):
    assert Seen(render_page(report(results))).tags.count("figure") == 4 * len(results)


@pytest.mark.parametrize("text", [HOSTILE, "+1", "-1", "@SUM(A1)", "\t=1", "\r=1"])
def test_no_text_in_the_csv_is_a_formula(text):
    table = render_csv(report([result("l4", 0.36, 1, 0.1, text, errors=1)]))
    (row,) = csv.DictReader(io.StringIO(table, newline=""))
    assert not [value for value in row.values() if value.lstrip().startswith(tuple("=+-@"))]
    assert (row["model"], row["usd_per_million_tokens"]) == (f"'{text}", "1.0")
    assert (row["model_sha256"], row["engine_commit"]) == ("ab" * 32, "cd" * 20)


def test_figures_have_three_digits():
    values = [None, 0, 0.012345, 9.996, 123.4, 12345.6]
    assert list(map(format_figure, values)) == ["-", "0", "0.0123", "10.0", "123", "12,346"]
