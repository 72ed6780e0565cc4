"""A Hub or a registry that answers amiss, and variables that cannot work."""

import pytest

from llamalift.clouds import rest
from llamalift.errors import BadInput, LlamaliftError
from llamalift.models.sources import hub, web
from llamalift.provision.engine import registry
from llamalift.storage.aws_session import open_session
from tests.standins.web import StandIn


class Scripted(StandIn):
    """Answers with `page(number)`: a body, and the next page's number."""

    def handle(self, exchange):
        body, following = self.page(int(exchange.query.get("cursor", 0)))
        link = f'<{self.url}{exchange.route}?cursor={following}>; rel="next"'
        exchange.reply(200, body, {"Link": link} if following else {})


@pytest.fixture
def server(monkeypatch):
    with Scripted("127.0.0.1") as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def list_files(server, names):
    server.page = lambda number: (
        [{"type": "file", "path": name, "size": 1} for name in names(number)[0]],
        names(number)[1],
    )
    return hub.Repository("a/b", "c0", needs_token=False).files()


def list_tags(server, names):
    server.page = lambda number: ({"tags": names(number)[0]}, names(number)[1])
    return registry.list_tags(f"{server.url}/a/b")


@pytest.mark.parametrize("listing", [list_files, list_tags])
@pytest.mark.parametrize(
    ("names", "words", "requests"),
    [
        (lambda number: ([f"n{number}"], 1), "repeats its pages", 2),
        (lambda number: (["same"], number + 1), "repeats its pages", 2),
        (lambda number: ([], number + 1), "more than 5 pages", 5),
        (lambda number: ([f"n{number}-{n}" for n in range(6)], number + 1), "than 10 entries", 2),
    ],
)
def test_a_listing_with_no_end_is_given_up(listing, names, words, requests, server, monkeypatch):
    monkeypatch.setattr(web, "MAX_PAGES", 5)
    monkeypatch.setattr(hub, "MAX_FILES", 10)
    monkeypatch.setattr(registry, "MAX_TAGS", 10)
    with pytest.raises(LlamaliftError, match=words):
        listing(server, names)
    assert len(server.seen) == requests


def test_an_answer_past_the_limit_is_refused(server, monkeypatch):
    monkeypatch.setattr(web, "MAX_ANSWER_BYTES", 1 << 20)
    with pytest.raises(LlamaliftError, match="more than 1 MiB"):
        list_tags(server, lambda number: (["a" * (1 << 20)], None))


@pytest.mark.parametrize(
    "body",
    [{"error": "blocked"}, [1], {"sha": None}, [{"type": "file"}], b"null", b"[" * 9999],
    ids=range(6),
)
def test_other_json_is_not_taken_for_the_hubs(body, server):
    server.page = lambda number: (body, None)
    with pytest.raises(LlamaliftError, match="does not answer as the Hub does"):
        hub.Repository.find("a/b", "main")
    with pytest.raises(LlamaliftError, match="does not answer as the Hub does"):
        hub.Repository("a/b", "c0", needs_token=False).files()


@pytest.mark.parametrize(
    ("variable", "use"),
    [
        ("HF_TOKEN", hub.token),
        ("HF_ENDPOINT", hub.endpoint),
        ("LAMBDA_API_KEY", lambda: rest.read_key("LAMBDA_API_KEY", "")),
        ("AWS_ACCESS_KEY_ID", open_session),
        ("AWS_SECRET_ACCESS_KEY", open_session),
    ],
)
def test_a_variable_in_curly_quotes_is_named_and_not_shown(variable, use, monkeypatch):
    monkeypatch.setenv(variable, "\u201cSECRET\u201d")
    with pytest.raises(BadInput, match=f"{variable} .*curly quotes") as caught:
        use()
    assert "SECRET\u201d" not in str(caught.value)


def test_a_mirrors_password_is_not_shown(server, monkeypatch):
    server.page = lambda number: ({}, None)
    for password in ("SECRET", "SECRET/9w"):
        monkeypatch.setenv("HF_ENDPOINT", server.url.replace("//", f"//me:{password}@"))
        with pytest.raises(LlamaliftError, match="HF_ENDPOINT") as caught:
            hub.Repository.find("a/b", "main")
        assert "SECRET" not in str(caught.value)
