"""A rented machine that a team shares through real nginx, from one day to the next."""

import json
import signal
import ssl

import httpx
import openai
import pytest

from llamalift.project import certificates
from tests.standins import machine
from tests.support.clients import HELLO, client, status_of, stream_together
from tests.support.lab.hosts import BRIDGE, is_open
from tests.support.lab.lab import ENGINE, RPC
from tests.support.processes import command_lines
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

ON_RPC = {"path": ENGINE, "rpc": [RPC]}

# In the server's place: it sends one event, and then keeps the stream open.
STALLING = """\
import signal, socket
link = socket.create_server(("127.0.0.1", 8080)).accept()[0]
link.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Type: text/event-stream\\r\\n\\r\\ndata: first\\n\\n")
signal.pause()
"""


def member(user, name):
    return user.run("connect", "-s", "dev", "--member", name, "--json").ok().json


@pytest.mark.hosts
def test_a_gateway_and_clients_settings_outlive_the_machine(lab, user, cloud):
    files = {**machine.nvidia_smi(), **lab.more_packages()}
    cloud.make_host = lambda keys: lab.host(keys, files=files)
    gateway = {"members": ["ana", "ben"], "allow": [f"{BRIDGE}/32"], "rate_limit": "off"}
    stack = {
        "machine": {"cloud": "quantacloud"},
        "engine": ON_RPC,
        "models": [{"source": "./tiny.gguf", "context": 1000, "kv": "per_slot"}],
        "server": {"gateway": gateway},
    }
    user.write_stack("dev", stack)
    try:
        with command_lines() as commands:
            user.run("up", "-s", "dev", "--yes").ok()
        (first,) = cloud.billing
        assert [port for port in (80, 443, 8080) if is_open(first.host.address, port)] == [443]
        ana, ben = member(user, "ana"), member(user, "ben")
        assert ana["base_url"] == f"https://{first.host.address}/v1"
        certificate = user.run("connect", "-s", "dev", "--format", "certificate").ok().stdout
        trust = ssl.create_default_context(cadata=certificate)
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        api = client(ana, trust)
        assert stream_together(api, "tiny", clients=16, tokens=40) == [(40, "length")] * 16
        assert "chat.completion" in user.execute(["sh", "-c", ben["curl"]]).stdout
        only_members_get_in(user, first.host, ana, trust)

        settings = {
            form: user.run("connect", "-s", "dev", "--format", form).ok().stdout
            for form in ("env", "opencode", "ssh-config")
        }
        (provider,) = json.loads(settings["opencode"])["provider"].values()
        assert provider["models"]["tiny"]["limit"] == {"context": 1024, "output": 256}
        (user.home / "config").write_text(f"Host other\n  User me\n{settings['ssh-config']}")
        ssh = ["ssh", "-F", str(user.home / "config"), "llamalift-dev", "echo $SSH_CONNECTION"]
        assert first.host.address in user.execute(ssh).ok().stdout
        watched = user.run("status", "-s", "dev", "--watch", "--json").ok().json
        assert (watched["price"], watched["spend"] > 0) == (0.48, True)

        # Carl comes with a change that fails, and goes when that change is taken back.
        broken = {"source": "./tiny.gguf", "extra_args": "--grammar-file /no/such.gbnf"}
        with_carl = {"gateway": {**gateway, "members": ["ana", "ben", "carl"]}}
        user.write_stack("dev", {**stack, "models": [broken], "server": with_carl})
        user.run("up", "-s", "dev").fails(1, "was put back")
        assert status_of(carl := member(user, "carl"), verify=trust) == 200
        user.write_stack("dev", stack)
        user.run("up", "-s", "dev").ok()
        assert status_of(carl, verify=trust) == 401

        # Ben is shut out although the rest of this change fails.
        gateway["members"] = ["ana"]
        user.write_stack("dev", {**stack, "models": [broken]})
        user.run("up", "-s", "dev").fails(1, "was put back")
        assert [status_of(each, verify=trust) for each in (ana, ben)] == [200, 401]
        logs = first.host.sh("cd /home/ubuntu/.llamalift/*; cat jobs/* server/log; journalctl")
        assert f"{BRIDGE} ben POST /v1/chat/completions 200" in logs

        nothing_is_held_back(first.host, ana, trust)

        yesterday = first.host.address
        user.run("down", "--yes").ok()
        gateway["rate_limit"] = "2/minute"
        user.write_stack("dev", stack)
        user.run("up", "-s", "dev", "--yes", "--connect").ok()
        (second,) = cloud.billing
        assert second.host.address != yesterday
        assert second.host.address in user.execute(ssh).ok().stdout
        script = 'curl -sf -H "Authorization: Bearer $OPENAI_API_KEY" $OPENAI_BASE_URL/models'
        assert "tiny" in user.execute(["sh", "-c", settings["env"] + script]).ok().stdout
        assert (
            user.run("connect", "-s", "dev", "--format", "opencode").stdout == settings["opencode"]
        )

        today = member(user, "ana")
        assert today["api_key"] == ana["api_key"]
        api = client(today, trust)
        with pytest.raises(openai.RateLimitError, match="2 requests a minute"):
            [
                api.chat.completions.create(model="tiny", messages=HELLO, max_tokens=1)
                for _ in range(9)
            ]
        user.run("up", "-s", "dev", "--rotate", "ana").ok()
        assert [status_of(each, verify=trust) for each in (today, member(user, "ana"))] == [
            401,
            200,
        ]

        stored = [
            path.read_text(errors="replace") for path in user.home.rglob("*") if path.is_file()
        ]
        for text in [logs, "".join(commands), *stored]:
            assert ana["api_key"] not in text
        assert not [text for text in [logs, *stored] if "BEGIN PRIVATE KEY" in text]
    finally:
        user.run("connect", "-s", "dev", "--close")


def nothing_is_held_back(host, ana, trust):
    host.write("/opt/stalling.py", STALLING)
    host.sh("systemctl stop 'llamalift-dev-*'; systemd-run python3 /opt/stalling.py")
    until(lambda: "python3" in host.sh("ss -Hltnp 'sport = 8080'"), "it listens")
    asked = {"verify": trust, "auth": ("ana", ana["api_key"]), "timeout": 120}
    with httpx.stream("POST", f"{ana['base_url']}/chat/completions", **asked) as reply:
        assert next(reply.iter_lines()) == "data: first"


def only_members_get_in(user, host, ana, trust):
    origin, key = ana["base_url"].removesuffix("/v1"), ana["api_key"]
    own = user.run("keys", "-s", "dev", "--json").ok().json["api_key"]

    def status(path="/v1/models", method="GET", **options):
        return httpx.request(method, origin + path, verify=trust, **options).status_code

    assert status_of(ana) is None, "the certificate must not be trusted by itself"
    refused = httpx.get(origin, verify=trust)
    assert (refused.status_code, refused.headers["www-authenticate"][:5]) == (401, "Basic")
    assert "llamalift chat" in httpx.get(origin, verify=trust, auth=("ana", key)).text
    for wrong in (own, key.upper(), f"{key}0"):
        assert status_of({**ana, "api_key": wrong}, verify=trust) == 401
    assert status(auth=("ben", key)) == 401
    assert status(headers={"x-api-key": key}) == 200
    assert status(auth=("ana", key), headers={"origin": origin}) == 200
    assert status(auth=("ana", key), headers={"origin": "https://other.example"}) == 403
    changing = [("POST", "/models"), ("POST", "/lora-adapters")]
    for method, path in [("GET", "/slots"), ("GET", "/metrics"), *changing]:
        assert status(path, method, auth=("ana", key)) == 403
    from_elsewhere = f"curl -sk -w '%{{http_code}}' -H 'X-Api-Key: {key}' {origin}/v1/models"
    assert host.sh(from_elsewhere).endswith("403")
    assert host.sh("stat -c '%a %U' /etc/llamalift-gateway-*/* | sort -u") == "600 root"


def test_a_certificate_of_ones_own_a_taken_port_and_closing_the_gateway(lab, user, boot):
    host = boot(lab.more_packages())
    signer = certificates.new_authority("company")
    pair = certificates.issue(signer, ["llm.example.org"])[0]
    (user.project / "chain.pem").write_text(signer["certificate"] + pair["certificate"])
    (user.project / "key.pem").write_text(pair["key"])
    gateway = {"members": "ana", "tls": {"certificate": "chain.pem", "key": "key.pem"}}
    stack = user.ssh_stack(host, engine=ON_RPC, server={"gateway": gateway})
    user.write_stack("dev", stack)
    host.sh("systemd-run --unit theirs python3 -m http.server 443")
    user.run("up", "-s", "dev").fails(1, "Step gateway failed", "listens on port 443")
    host.sh("systemctl stop theirs")
    user.run("up", "-s", "dev").ok()

    ana = member(user, "ana")
    assert ana["base_url"] == "https://llm.example.org/v1"
    trust = ssl.create_default_context(cadata=signer["certificate"])

    def reached():
        with httpx.Client(verify=trust, auth=("ana", ana["api_key"])) as http:
            named = {"sni_hostname": "llm.example.org"}
            return http.get(f"https://{host.address}/v1/models", extensions=named).status_code

    assert reached() == 200
    host.power_off()
    host.boot().await_ssh()
    until(lambda: is_open(host.address, 443) and reached() == 200, "the gateway is back")
    assert not is_open(host.address, 80)
    host.sh("systemctl stop 'llamalift-gateway-*'")
    assert "gateway does not answer" in user.run("status", "-s", "dev").ok().stdout
    user.run("up", "-s", "dev").ok()
    assert reached() == 200

    user.write_stack("dev", {**stack, "server": None})
    user.run("up", "-s", "dev").ok()
    assert not is_open(host.address, 443)
    assert "gateway" not in host.sh("ls /etc /etc/systemd/system")


def test_the_tunnel_keeps_its_port_and_outlives_a_dead_connection(user, boot):
    jump, host = boot(), boot()
    (user.home / ".ssh/config").write_text(
        f"Host {host.address}\nProxyJump ubuntu@{jump.address}\n"
    )
    user.write_stack("dev", user.ssh_stack(host, engine=ON_RPC))
    user.run("up", "-s", "dev").ok()
    assert (
        user.run("chat", "-s", "dev", "--max-tokens", "5", "--json", "Hi").ok().json["tokens"] == 5
    )
    assert not is_open("127.0.0.1", 8080)
    (user.home / "config").write_text(
        user.run("connect", "-s", "dev", "--format", "ssh-config").stdout
    )
    ssh = ["ssh", "-F", str(user.home / "config"), "llamalift-dev", "echo $SSH_CLIENT"]
    assert user.execute(ssh).ok().stdout.startswith(jump.address)

    user.run("connect", "-s", "dev", "--background", "--port", "18080").ok()
    user.run("connect", "-s", "dev", "--close").ok()
    tunnel = user.start("connect", "-s", "dev", "--json")
    try:
        details = json.loads(next(line for line in tunnel.stdout if line.startswith("{")))
        assert details["base_url"] == "http://127.0.0.1:18080/v1"
        # The tunnel's port opens before sshd has forked for the login.
        assert status_of(details) == 200
        # What a laptop finds when it wakes: the host has dropped the connection.
        host.sh("pkill -KILL -u ubuntu -x sshd")
        assert any("open again" in line for line in tunnel.stdout)
        assert status_of(details) == 200
    finally:
        tunnel.send_signal(signal.SIGTERM)
        tunnel.communicate()
