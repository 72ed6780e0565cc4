"""The start command by itself, as the first process of real containers."""

import ssl
import subprocess
import time

import pytest

from llamalift.clouds.container import FINGERPRINT_PREFIX, render_start_command
from llamalift.clouds.protocol import LaunchRequest
from tests.standins.web import StandIn
from tests.support.assets import run
from tests.support.lab.hosts import BRIDGE
from tests.support.waiting import until

pytestmark = pytest.mark.exhaustive

KEY = "own-key-of-this-container"
NO_PACKAGES = {"/etc/apt/sources.list": "deb [trusted=yes] file:/nowhere ./\n"}


class StopApi(StandIn):
    """It notes who asks to be ended, and ends nobody."""

    def __init__(self):
        super().__init__(BRIDGE)
        self.asked, self.refuses_delete = [], False

    def handle(self, exchange):
        if exchange.headers["Authorization"] != f"Bearer {KEY}":
            return exchange.reply(401)
        self.asked.append((exchange.command, exchange.route, exchange.body.decode()))
        return exchange.reply(403 if self.refuses_delete and exchange.command == "DELETE" else 200)


@pytest.fixture
def api(lab):
    with StopApi() as api:
        yield api


@pytest.fixture
def start(lab, user, api):
    """Starts a container. Other keywords are the launch's."""
    started = []

    def start(image="llama.cpp", files=None, url=None, **launch):
        pod = f"{url or api.url}/pods/$POD_ID"
        stop = {
            "headers": {"User-Agent": "llamalift"},
            "stop": {"url": pod, "method": "DELETE"},
            "otherwise": {"url": f"{pod}/action", "body": {"action": "stop"}},
            "key_variable": "POD_KEY",
        }
        request = LaunchRequest(None, None, "dev", user.ssh_key(), **launch)
        command = ["/bin/sh", "-c", render_start_command(request, stop, "POD_ID")]
        variables = {"POD_ID": "p1", "POD_KEY": KEY, "ACCOUNTS_OWN_VARIABLE": "secret"}
        started.append(lab.container(image, command, variables, files=files))
        return started[-1].boot()

    yield start
    for container in started:
        container.delete()


def ssh(user, container, script, *options):
    argv = ["ssh", "-F", "/dev/null", "-i", user.home / ".ssh/id_ed25519", "-p", container.port]
    argv += ["-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
    argv += [*options, f"root@{container.address}", script]
    return subprocess.run(list(map(str, argv)), capture_output=True, text=True)


def announced_ends(container):
    return [line for line in container.log().splitlines() if "ends itself at" in line]


@pytest.mark.parametrize("image", ["llama.cpp", pytest.param("cuda", marks=pytest.mark.hosts)])
def test_the_deadline_holds_although_apt_fails(start, api, image):
    deadline = time.time() + 1
    container = start(image, NO_PACKAGES, deadline=deadline)
    assert until(lambda: api.asked, "it asks to be ended")[0] == ("DELETE", "/pods/p1", "")
    assert time.time() >= deadline
    until(lambda: "apt failed" in container.log(), "it says why there is no SSH")


@pytest.mark.parametrize("image", ["llama.cpp", "cuda"])
def test_a_key_that_may_not_delete_stops(start, api, image):
    api.refuses_delete = True
    start(image, NO_PACKAGES, deadline=time.time())
    until(lambda: len(api.asked) > 1, "it tries the other way")
    assert api.asked[1] == ("POST", "/pods/p1/action", '{"action": "stop"}')


@pytest.mark.parametrize("is_trusted", [True, False])
def test_without_curl_the_key_goes_only_to_a_server_with_a_good_certificate(
    start, tmp_path, is_trusted
):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    files = ["-subj", "/CN=api.test", "-keyout", key, "-out", certificate]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    files = {**NO_PACKAGES, "/etc/hosts": f"{BRIDGE} api.test\n"}
    if is_trusted:
        name = run("openssl", "x509", "-noout", "-hash", "-in", certificate).strip()
        files[f"/etc/ssl/certs/{name}.0"] = certificate.read_text()
    api = StopApi()
    api.use_tls(context)
    with api:
        container = start("cuda", files, api.url.replace(BRIDGE, "api.test"), deadline=time.time())
        status = "HTTP 200" if is_trusted else "HTTP 000"
        until(lambda: status in container.log(), "it has tried")
    assert bool(api.asked) == is_trusted


def test_a_restart_does_not_renew_the_deadline(start):
    container = start(files=NO_PACKAGES, deadline=time.time() + 3600)
    until(lambda: "again in 2 s" in container.log(), "a second has passed")
    container.restart()
    until(lambda: len(announced_ends(container)) == 2, "it has started again")
    assert len(set(announced_ends(container))) == 1


def test_a_container_that_is_never_reached_counts_as_idle(start, api):
    start(files=NO_PACKAGES, deadline=time.time() + 3600, idle_seconds=1)
    assert until(lambda: api.asked, "it asks to be ended")[0][0] == "DELETE"


def test_a_clock_that_is_behind_does_not_prolong_the_deadline(start, api):
    a_year_behind = '#!/bin/sh\n[ "$1" = +%s ] && echo $(($(/bin/date +%s) - 31536000))\n'
    files = {**NO_PACKAGES, "/usr/local/bin/date": (a_year_behind, 0o755)}
    start(files=files, deadline=time.time() + 1)
    assert until(lambda: api.asked, "it asks to be ended")[0][0] == "DELETE"


def test_ssh_comes_once_apt_works_again(start, lab):
    container = start(files=NO_PACKAGES)
    until(lambda: "apt failed" in container.log(), "apt has failed")
    container.sh(f"echo 'deb [trusted=yes] {lab.files.url}/base ./' >/etc/apt/sources.list")
    container.await_ssh()
    assert container.sh("python3 -c 'print(1)'") == "1"


def test_it_makes_a_host_that_keeps_its_secrets(start, user):
    container = start().await_ssh()
    seen = ssh(user, container, "env; grep SigIgn /proc/self/status", "-v")
    session = dict(line.split("=", 1) for line in seen.stdout.splitlines() if "=" in line)
    assert session["PATH"].startswith("/usr/local/cuda/bin:")
    assert (session["LD_LIBRARY_PATH"], session["POD_ID"]) == ("/usr/local/cuda/lib64", "p1")
    assert not {"POD_KEY", "LLAMA_ARG_HOST", "ACCOUNTS_OWN_VARIABLE"} & set(session)
    assert "SigIgn:\t0000000000000000" in seen.stdout, "or Ctrl-C would do nothing"
    assert "Authentications that can continue: publickey\n" in seen.stderr
    assert container.log().split(FINGERPRINT_PREFIX)[1].split()[0] in seen.stderr

    places = "/proc/[0-9]*/cmdline /proc/[0-9]*/environ /etc /root /run /tmp /var/lib /dev/shm"
    search = f"grep -rlsf - {places} <<END || true\n{KEY}\nEND"
    container.write("/search", search)
    assert container.sh("setpriv --reuid=65534 --regid=65534 --clear-groups sh /search") == ""
    assert "/var/lib/llamalift-container/key" in container.sh("sh /search")
    listening = "cat /proc/net/tcp* | grep ' 0A ' | grep -v '^ *[0-9]*: 0100007F' | cut -d: -f3"
    assert {line.split()[0] for line in container.sh(listening).splitlines()} == {"0016"}


def test_the_first_process_reaps_orphans_restarts_sshd_and_ends_when_asked(start, user):
    container = start().await_ssh()
    orphan = ssh(user, container, "sh -c 'sleep 0.1 & echo $!'").stdout.strip()
    until(lambda: container.sh(f"ls -d /proc/{orphan} 2>/dev/null || true") == "", "it is reaped")
    container.sh("kill -9 $(cat /run/sshd.pid)")
    until(lambda: "is started again" in container.log(), "it has noticed")
    container.await_ssh()
    ssh(user, container, "kill -TERM 1")
    until(container.has_halted, "it has ended")


def test_the_command_is_short_enough_for_vast():
    stop = {"headers": {}, "stop": {"url": "https://a.example/$ID"}, "key_variable": "KEY"}
    request = LaunchRequest(None, None, "dev", "ssh-ed25519 " + "A" * 68, deadline=2e9)
    assert len(render_start_command(request, stop, "ID").encode()) < 15_000
