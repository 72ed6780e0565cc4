"""Which silent servers hang. Each is a real process, and the limits are shortened."""

import os
import signal
import subprocess
import sys

import pytest

from llamalift.onhost.server import hangs
from llamalift.onhost.server.drain import drain_requests
from llamalift.onhost.system import processes
from tests.support.waiting import free_port, until

LISTENS = "door = socket.create_server(('127.0.0.1', port))"
ANSWERS = """\
from http.server import BaseHTTPRequestHandler, HTTPServer
class Well(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
door = HTTPServer(('127.0.0.1', port), Well)"""
IDLES, WORKS = "signal.pause()", "while True: pass"
LOGS = "while True: open(log, 'a').write('a batch'); time.sleep(0.1)"
READS = "held = []\nwhile len(held) < 200: held.append(b'x' * (5 << 20)); time.sleep(0.1)"


@pytest.fixture
def watch(tmp_path, monkeypatch):
    """Starts a program as the server, and returns its detector, process and port."""
    monkeypatch.setattr(hangs, "SILENCE_SECONDS", 1)
    started = []

    def start(first, then, log_age=0):
        port, log = free_port(), tmp_path / "server/log"
        log.parent.mkdir()
        code = f"import signal, socket, time\nport, log = {port}, {str(log)!r}\n"
        code += f"{first}\nprint(flush=True)\n{then}"
        process = subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)
        started.append(process)
        process.stdout.readline()
        log.touch()
        os.utime(log, (log.stat().st_mtime - log_age,) * 2)
        settings = {"port": port, "engine": {"kind": "program"}, "models": [{"alias": "a"}]}
        settings |= {"router": False, "bindings": None, "load_timeout": 900}
        return hangs.HangDetector(tmp_path, settings, process.pid, "key"), process, port

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("first", "then", "log_age", "state", "words"),
    [
        (LISTENS, IDLES, 0, "hung", "accepts connections and has not answered in 1 s"),
        (LISTENS, WORKS, 0, "busy", "too busy"),
        (LISTENS, LOGS, 0, "busy", "too busy"),
        (LISTENS, WORKS, 901, "hung", "logged nothing for 900 s (timeouts.load)"),
        ("", IDLES, 0, "loading", "does not answer yet"),
        ("", IDLES, 901, "hung", "has not loaded"),
        ("", READS, 901, "loading", "does not answer yet"),
    ],
    ids=["idle", "at work", "on its GPU", "spinning", "loading", "loading for ever", "a big model"],
)
@pytest.mark.hosts
def test_a_server_that_does_not_answer(watch, first, then, log_age, state, words):
    condition = watch(first, then, log_age)[0].examine()
    assert (condition.state, words in condition.reason) == (state, True)


def test_a_server_that_answers_and_has_lost_its_gpu_must_be_restarted(watch, tmp_path):
    detector, _, _ = watch(ANSWERS, "door.serve_forever()")
    assert detector.examine().state == "up"
    (tmp_path / "server/log").write_text("ggml_vulkan: device lost on Vulkan0\n")
    assert detector.examine() == hangs.Condition("hung", hangs.LOST_GPU)


@pytest.mark.hosts
def test_a_silent_servers_client_is_not_waited_for(watch):
    client = "client = socket.create_connection(('127.0.0.1', port))"
    detector, _, _ = watch(f"{LISTENS}; {client}", IDLES)
    assert "cut 1 request that had stopped making progress" in drain_requests(detector, 86400).text


def test_an_answer_that_a_client_has_yet_to_take_is_waited_for(watch):
    # It has no /metrics to ask, since it has closed its door.
    sends = (
        f"{LISTENS}; client = socket.create_connection(('127.0.0.1', port))\n"
        "link = door.accept()[0]; door.close(); link.setblocking(False); link.send(b'x' * 9999999)"
    )
    detector, _, _ = watch(sends, IDLES)
    assert "cut 1 request that had not finished after 0.5 s" in drain_requests(detector, 0.5).text


def test_ps_tells_what_proc_does(watch):
    process = watch("", IDLES)[1]
    process.send_signal(signal.SIGSTOP)
    until(lambda: processes.is_suspended(process.pid), "it is suspended")
    (listed,) = [each for each in processes._from_ps() if each.pid == process.pid]
    assert (listed.parent, listed.is_suspended, listed.paged_in > 0) == (os.getpid(), True, True)
