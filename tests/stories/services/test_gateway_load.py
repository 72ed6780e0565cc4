"""Real nginx under load, and with requests that it cannot pass on. The tests share one host."""

import http.client
import socket
import ssl
from dataclasses import dataclass

import pytest

from llamalift.onhost.server.gateway.nginx import MOST_OPEN
from tests.support.lab.lab import ENGINE, RPC
from tests.support.streams import describe_error, hold_streams_on, open_streams
from tests.support.user import User

pytestmark = pytest.mark.exhaustive


@dataclass
class Gateway:
    host: object
    key: str
    trust: ssl.SSLContext
    servers_limit: int

    def ask(self, text, *, tls=True):
        link = socket.create_connection((self.host.address, 443), 120)
        if tls:
            link = self.trust.wrap_socket(link, server_hostname=self.host.address)
        with link:
            link.sendall(text.replace("KEY", self.key).replace("\n", "\r\n").encode())
            reply = http.client.HTTPResponse(link)
            reply.begin()
            return describe_error(reply.status, reply.headers, reply.read())


@pytest.fixture(scope="module")
def gateway(lab, tmp_path_factory):
    """Its server has been stopped."""
    user = User(tmp_path_factory.mktemp("gateway"))
    host = lab.host([user.ssh_key()], files=lab.more_packages()).boot().await_ssh()
    try:
        server = {"gateway": {"members": ["ana"], "rate_limit": "off"}}
        engine = {"path": ENGINE, "rpc": [RPC]}
        user.write_stack("dev", user.ssh_stack(host, engine=engine, server=server))
        user.run("up", "-s", "dev").ok()
        key = user.run("connect", "-s", "dev", "--member", "ana", "--json").ok().json["api_key"]
        certificate = user.run("connect", "-s", "dev", "--format", "certificate").ok().stdout
        limits = host.sh("grep 'open files' /proc/$(pgrep -x llama-server)/limits")
        host.sh("systemctl stop 'llamalift-dev-*'")
        trust = ssl.create_default_context(cadata=certificate)
        yield Gateway(host, key, trust, int(limits.split()[3]))
    finally:
        host.delete()


MEMBER = "HTTP/1.1\nHost: a\nX-Api-Key: KEY\n"
ERRORS = {
    "server down": (f"GET /v1/models {MEMBER}\n", "502 JSON, Retry-After"),
    "large body": (f"POST /v1/completions {MEMBER}Content-Length: 200000000\n\n", "413 JSON"),
    "long address": (f"GET /{'a' * 10_000} {MEMBER}\n", "414 JSON"),
    "large header": (f"GET / {MEMBER}Cookie: {'a' * 10_000}\n\n", "431 JSON"),
    "no host": ("GET / HTTP/1.1\n\n", "400 JSON"),
    "bad escape": (f"GET /%zz {MEMBER}\n", "400 JSON"),
    "trace": (f"TRACE / {MEMBER}\n", "405 JSON"),
    "encoding": (f"POST / {MEMBER}Transfer-Encoding: gzip\n\n", "501 JSON"),
    "version": ("GET / HTTP/2.0\nHost: a\n\n", "505 JSON"),
    "a page with no key": ("GET /index.html HTTP/1.1\nHost: a\n\n", "401 JSON"),
    "the stamp": (f"GET /.llamalift/settings {MEMBER}\n", "404 JSON"),
    "an error's place": (f"GET /.llamalift/400 {MEMBER}\n", "404 JSON"),
}


@pytest.mark.parametrize("case", ERRORS)
def test_an_error_has_the_apis_form(gateway, case):
    request, expected = ERRORS[case]
    assert gateway.ask(request) == expected


def test_plain_http_gets_the_apis_form_too(gateway):
    assert gateway.ask("GET / HTTP/1.1\nHost: a\n\n", tls=False) == "400 JSON"


def test_the_server_may_open_a_file_for_each_request(gateway):
    assert gateway.servers_limit > MOST_OPEN + 100


def test_streams_are_held_up_to_the_limit_and_refused_in_json_beyond_it(gateway):
    hold_streams_on(gateway.host)
    try:
        address = gateway.host.address, 443
        outcomes = open_streams(address, gateway.key, MOST_OPEN + 50, gateway.trust)
    finally:
        gateway.host.sh("systemctl stop 'run-*.service'")
    assert outcomes == {"stream": MOST_OPEN, "503 JSON, Retry-After": 50}
