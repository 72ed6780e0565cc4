import csv
import io
from html.parser import HTMLParser

import pytest

from llamalift.bench.matrix.place import varying_axes
from llamalift.bench.matrix.workload import Workload
from llamalift.bench.report.exports import render_csv, write_files
from llamalift.bench.report.findings import BenchFindings, format_figure
from llamalift.bench.report.page import render_page
from llamalift.bench.results import Result, Spread
from llamalift.bench.workflow import BenchResult
from llamalift.cli.render.bench import show_result
from llamalift.cli.render.output import Output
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


def measured(name, clients, tokens, deviation, price=None):
    """A result of so many tokens a second, give or take that share of them."""
    stdev = None if deviation is None else tokens * deviation
    spread = {"tokens_per_second": Spread(min=tokens, max=tokens, stdev=stdev)}
    figures = {"tokens_per_second": tokens, "spread": spread, "stack_file": f"{name} {clients}"}
    base = result("l4", None, clients, 0.1, f"Qwen/Qwen3-32B-GGUF:{name}")
    engine = {"commit": None, "sha256": None, "version": "b1", "install": "conda", "backend": "cpu"}
    others = {"engine": engine, "machine": {**base.machine, "driver": None}}
    return base.model_copy(update=figures | others).priced(price)


CLOSE = [
    measured("F16", 1, 4.1, 0.05, 1),
    measured("Q4_K_M", 1, 7.48, 0.17, 1),
    measured("F16", 3, 7.52, 0.10, 1),
    measured("Q4_K_M", 3, 7.1, 0.10, 1),
]


def test_each_number_of_clients_has_its_own_best():
    by_clients = report(CLOSE).plain()["best_by_clients"]
    assert [
        (each["concurrency"], each["tie"], [cell["rank"] for cell in each["best"]])
        for each in by_clients
    ] == [(1, False, [2]), (3, True, [1, 3])]


def test_the_best_of_all_names_what_ties_with_it():
    assert "a tie with Qwen/Qwen3-32B-GGUF:Q4_K_M, 1 client; " in report(CLOSE).verdict()


@pytest.mark.parametrize(
    ("first", "second", "is_tie"),
    [
        ((100, 0.05), (91, 0.05), True),
        ((100, 0.05), (90, 0.05), False),
        ((100, 0), (99, 0), True),
        ((100, None), (95, None), True),
        ((100, 0.02, 1), (198, 0.02, 2), True),
        ((100, 0.02, 1), (100, 0.02, 2), False),
    ],
)
def test_a_tie_is_a_difference_within_the_deviations(first, second, is_tie):
    (best,) = report([measured("a", 1, *first), measured("b", 1, *second)]).best_by_clients
    assert best.is_tie == is_tie


def test_clients_with_no_cell_within_the_target_have_no_best():
    described = dict(report(RESULTS, target={"ttft_ms": 500}).describe_best_by_clients())
    assert described["4 clients"] == "h100: 49.5 tokens a second each, $3.60 an hour"
    assert described["16 clients"] == "no cell answered every request within the target"


def test_the_files_name_the_best_for_each_number_of_clients(tmp_path):
    (tmp_path / "best-for-8.yaml").write_text("of an earlier run")
    write_files(report(CLOSE), tmp_path)
    stacks = {path.name: path.read_text() for path in tmp_path.glob("*.yaml")}
    assert stacks == {
        "best.yaml": "F16 3",
        "best-for-1.yaml": "Q4_K_M 1",
        "best-for-3.yaml": "F16 3",
    }
    with open(tmp_path / "results.csv", newline="") as table:
        assert [row[-1] for row in csv.reader(table)] == ["standing", "tie", "best", "tie", ""]
    assert "a tie between" in (tmp_path / "report.html").read_text()


def test_the_terminals_tables_fit_80_columns(capsys):
    show_result(Output(), BenchResult(report(CLOSE), {}, [], succeeded=True))
    printed = capsys.readouterr().out
    rows = [line for line in printed.splitlines() if line.startswith(("Clients", "1 ", "3 "))]
    assert len(rows) == 10
    assert max(map(len, rows)) <= 80
    assert "3 clients  a tie between" in printed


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
