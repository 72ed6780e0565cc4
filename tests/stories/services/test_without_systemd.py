"""The guard and the gateway on a host whose first process is no init, as in a container."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from llamalift.onhost.guard import install
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.server.gateway import control
from llamalift.onhost.system.facts import read_facts
from llamalift.values.progress import ignore
from tests.support.agents import agent_over_ssh
from tests.support.lab.hosts import BRIDGE, is_open
from tests.support.waiting import until

pytestmark = pytest.mark.hosts

NO_INIT = "#!/bin/sh\nmkdir -p /run/sshd; /usr/sbin/sshd; exec sleep infinity\n"


@pytest.fixture
def host(lab, boot):
    return boot({"/usr/lib/systemd/systemd": (NO_INIT, 0o755), **lab.more_packages()})


@pytest.fixture
def remote(host, user):
    with agent_over_ssh(host, user) as agent:
        assert not agent.call(read_facts)["systemd"]
        yield agent


@pytest.fixture
def api(lab):
    """A server that answers any request, and lists the POSTs with the key that each came with."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            server.posts.append((self.path, self.headers["Authorization"]))
            self.do_GET()

    with ThreadingHTTPServer((BRIDGE, 0), Handler) as server:
        server.posts = []
        server.url = f"http://{BRIDGE}:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def orders(api, left):
    requests = {"headers": {"Authorization": "key"}, "check": api.url}
    limits = {"left": left, "span": 5, "idle": None, "hold": 0, "acts": True}
    return {"stack": "dev", **limits, "requests": {**requests, "stop": {"url": f"{api.url}/stop"}}}


def test_a_detached_guard_outlives_a_crash_and_ends_the_machine(host, remote, api):
    with pytest.raises(HostError, match="after a reboot"):
        remote.call(install.arm_guard, orders(api, 3600))

    remote.call(install.arm_guard, orders(api, 3600), must_survive_reboot=False)
    report = remote.call(install.report_state)
    assert (report["why"], report["problem"]) == ("it reached max_hours", None)
    guard = "pgrep -f '^[^ ]*python3 .*guard[.]service' || true"
    first = host.sh(guard)
    host.sh(f"kill -9 {first}")
    until(lambda: host.sh(guard) not in ("", first), "it has started again")

    remote.call(install.arm_guard, orders(api, 1), must_survive_reboot=False)
    until(lambda: ("/stop", "key") in api.posts, "it has asked the cloud to end the machine")

    remote.call(install.arm_guard, None)
    assert (host.sh(guard), remote.call(install.report_state)) == ("", None)


def test_a_detached_gateway_takes_changes_and_outlives_a_crash(host, remote):
    remote.start(control.install_nginx, name="apt-nginx", report=ignore)(lock_timeout=60)
    assert not is_open(host.address, 80)
    host.sh("setsid python3 -m http.server -b 127.0.0.1 -d /mnt 8080 </dev/null >/dev/null 2>&1 &")
    pem = host.sh(
        "cd /tmp; openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert 2>/dev/null "
        f"-subj /CN=host -addext subjectAltName=IP:{host.address}; cat key cert"
    )
    trust = ssl.create_default_context(cadata=host.sh("cat /tmp/cert"))

    def status_for(key):
        try:
            headers = {"Authorization": f"Bearer {key}"}
            return httpx.get(f"https://{host.address}/", headers=headers, verify=trust).status_code
        except httpx.TransportError:
            return None

    access = {"members": {"ana": "anas-key"}, "allow": [], "rate_limit": 0, "key": "servers-key"}
    settings = {**access, "port": 443, "pem": pem, "renew_by": None, "upstream": 8080}
    remote.call(control.apply_settings, settings)
    until(lambda: status_for("anas-key") == 200, "the server behind it answers")
    master = "pgrep -f '^nginx: master' || true"
    first = host.sh(master)

    assert remote.call(control.amend_settings, {"members": {"ben": "bens-key"}})
    assert [status_for("anas-key"), status_for("bens-key"), host.sh(master)] == [401, 200, first]

    # Its workers would keep the port.
    host.sh(f"kill -9 {first}")
    until(lambda: host.sh(master) not in ("", first), "it has started again")
    until(lambda: status_for("bens-key") == 200, "it answers again")

    host.sh(f"rm -r {remote.root}/server")
    remote.call(control.remove_gateway)
    assert not is_open(host.address, 443)
    assert host.sh("ls -d /etc/llamalift-* /run/llamalift-* 2>/dev/null || true") == ""
