"""The HTTP client's debug log."""

from llamalift.http_client import open_client
from tests.standins.files import Files


def test_a_request_is_logged_without_its_query_headers_or_body(caplog):
    caplog.set_level("DEBUG", "llamalift.http_client")
    with Files("127.0.0.1", {}) as web, open_client() as client:
        url = web.url.replace("//", "//me:password@")
        client.post(f"{url}/a/b?key=query", headers={"X-Key": "header"}, content="body")
    assert caplog.messages == [f"POST {web.url.removeprefix('http://')}/a/b"]
