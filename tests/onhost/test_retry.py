"""The one loop that tries a transfer again. It is given its pauses, so nothing here waits."""

import pytest

from llamalift.onhost.download import http
from llamalift.onhost.runtime.wire import HostError

FILE = http.WebFile("http://127.0.0.1/model?signature=hush", "model", 30, "a-token")


def retry(outcomes, **options):
    """Return the result and the pauses of tries that raise or return each outcome in turn."""
    pauses, left = [], iter(outcomes)

    def attempt():
        if isinstance(outcome := next(left), Exception):
            raise outcome
        return outcome

    def pause(cut, seconds):
        pauses.append(seconds)

    return http.retry(attempt, FILE.explain_cut, pause=pause, **options), pauses


def test_each_pause_is_longer():
    assert retry([*(http.Cut("cut") for _ in range(3)), "done"]) == ("done", [0.25, 0.75, 1.75])


def test_the_pause_that_a_server_asks_for_is_kept():
    assert retry([http.Cut("HTTP 429", 429, wait=30), "done"])[1] == [30]


def test_it_gives_up_with_the_last_reason():
    cuts = [http.Cut(f"reason {number}") for number in range(1, 10)]
    with pytest.raises(HostError, match=r"Cannot transfer model with 127\.0\.0\.1: reason 6\."):
        retry(cuts)


def test_a_try_that_got_further_does_not_count():
    cuts, reached = [http.Cut("cut") for _ in range(20)], iter(range(99))
    assert retry([*cuts, "done"], progress=lambda: next(reached)) == ("done", [0] * 20)


def test_getting_as_far_as_before_is_no_progress():
    cuts, reached = [http.Cut("cut") for _ in range(20)], iter([9, *[0, 9] * 10])
    with pytest.raises(HostError):
        retry([*cuts, "done"], progress=lambda: next(reached))


@pytest.mark.parametrize("error", [http.HttpRefused(FILE.url, "model", 404), OSError("disk full")])
def test_only_a_cut_is_tried_again(error):
    with pytest.raises(type(error)):
        retry([error, "done"])


def test_a_broken_connection_becomes_a_cut():
    with pytest.raises(http.Cut, match="reset"), http.breaks_as_cuts():
        raise ConnectionResetError("reset")


def test_a_web_file_shows_no_secret():
    assert repr(FILE) == "WebFile(name='model', stall=30)"
