"""How many streams the gateway and the tunnel hold, and what a client beyond that is told.

    sudo python -m benchmarks.gateway

It needs the test hosts. It counts outcomes and times nothing, so the machine may be busy.
"""

import resource
import ssl
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.lab.lab import ENGINE, Lab
from tests.support.streams import hold_streams_on, open_streams
from tests.support.user import User
from tests.support.waiting import until

_MACS_OPEN_FILES = 256


def show(way, server, count, outcomes):
    served = outcomes.pop("stream", 0)
    rest = "; ".join(f"{n:,}: {what}" for what, n in outcomes.most_common()) or "none"
    print(f"| {way} | {server} | {count:,} | {served:,} | {rest} |", flush=True)


def open_tunnel(user):
    """Start it from a shell with as low a limit on open files as users have."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    details = user.run(
        *("connect", "-s", "dev", "--background", "--json"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (_MACS_OPEN_FILES, hard)),
    )
    return details.ok().json


def measure(user, host):
    models = [{"source": "./tiny.gguf", "context": 512, "extra_args": "--threads 1"}]
    server = {"gateway": {"members": ["ana"], "rate_limit": "off"}}
    engine = {"path": ENGINE, "backend": "cpu"}
    user.write_stack("dev", user.ssh_stack(host, engine=engine, models=models, server=server))
    user.run("up", "-s", "dev").ok()
    key = user.run("connect", "-s", "dev", "--member", "ana", "--json").ok().json["api_key"]
    certificate = user.run("connect", "-s", "dev", "--format", "certificate").ok().stdout
    gateway = {"address": (host.address, 443), "key": key}
    gateway["tls"] = ssl.create_default_context(cadata=certificate)
    details = open_tunnel(user)
    tunnel = {"address": ("127.0.0.1", urlsplit(details["base_url"]).port)}
    tunnel["key"] = details["api_key"]

    def requests_at_server():
        return int(host.sh("ss -Htn state established 'sport = 8080' | wc -l"))

    print(host.sh("nginx -v 2>&1; ssh -V 2>&1"))
    print("| Through | Server | Clients | Streams | The rest |\n|---|---|---|---|---|")
    outcomes = open_streams(**gateway, count=2000, to_the_end=True)
    show("Gateway", "llama-server", 2000, outcomes)
    hold_streams_on(host)
    for way, where, counts in [
        ("Gateway", gateway, (2000, 5000)),
        ("Tunnel", tunnel, (1000, 2000)),
    ]:
        for count in counts:
            until(lambda: not requests_at_server(), "the last streams have closed")
            show(way, "holding", count, open_streams(**where, count=count))


def main():
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        user = User(Path(folder, "user"))
        host = lab.host([user.ssh_key()], files=lab.more_packages())
        try:
            measure(user, host.boot().await_ssh())
        finally:
            user.run("connect", "-s", "dev", "--close")
            host.delete()


if __name__ == "__main__":
    main()
