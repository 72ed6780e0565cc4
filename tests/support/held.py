"""A request to a real server that lasts for as long as a test likes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.clients import on_host
from tests.support.waiting import until

_STREAM = """\
cd /home/ubuntu/.llamalift/*; . server/environment
curl -sN 127.0.0.1:8080/v1/chat/completions -H "Authorization: Bearer $LLAMA_API_KEY" \
-H 'Content-Type: application/json' -d '{"model": "%s", "max_tokens": 900, "stream": true,
"temperature": 0, "messages": [{"role": "user", "content": "Hello."}]}' || true
"""
# While /run/slow exists, each of the device's replies is late, so that 900 tokens take minutes.
_RELAY = """\
import contextlib, os, socket, sys, threading, time
def carry(source, target, pause):
    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            time.sleep(pause if os.path.exists("/run/slow") else 0)
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
door = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while client := door.accept()[0]:
    device = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
    for way in ((client, device, 0), (device, client, 0.1)):
        threading.Thread(target=carry, args=way).start()
"""
_RUNNING = "lifecycle.watch_server(root).count_requests().running"


def add_slow_device(host, number=0):
    """Start an RPC device that `held_requests` can slow down, and return its address."""
    device, relay = 50060 + number, 50070 + number
    host.write("/opt/relay.py", _RELAY)
    program = f"/opt/llama.cpp/ggml-rpc-server -H 127.0.0.1 -p {device} -t 1"
    host.sh(f"systemd-run --unit device{number} -p Restart=always {program}")
    host.sh(f"systemd-run -p Restart=always python3 /opt/relay.py {relay} {device}")
    for port in (device, relay):
        until(lambda port=port: host.sh(f"ss -Hltn 'sport = {port}'"), "the device listens")
    return f"127.0.0.1:{relay}"


class HeldRequests:
    """Streams that crawl until they are let go."""

    def __init__(self, host, pool):
        self._host, self._pool, self._streams = host, pool, []

    def add(self, model="tiny"):
        self._streams.append(self._pool.submit(self._host.sh, _STREAM % model))
        until(lambda: on_host(self._host, _RUNNING) == len(self._streams), "the request runs")

    def let_go(self):
        self._host.sh("rm -f /run/slow")

    def finished(self):
        """For each stream, once it has ended: whether it was whole."""
        return ["data: [DONE]" in stream.result() for stream in self._streams]


@contextmanager
def held_requests(host, *models):
    host.sh("touch /run/slow")
    with ThreadPoolExecutor(8) as pool:
        held = HeldRequests(host, pool)
        try:
            for model in models:
                held.add(model)
            yield held
        finally:
            held.let_go()
