"""The two parts of the floor that are not the link: the boot, and the model's load."""

from benchmarks.rebuild import model
from benchmarks.rebuild.peers import FIRST_TOKEN
from tests.support.lab.hosts import is_open
from tests.support.lab.lab import ENGINE, RPC
from tests.support.waiting import until


def measure(stage, case, log):
    """The load is a bare llama-server's, from its start to a token, with the file in memory."""
    log.start()
    host = stage.fresh_host(case)
    host.shares.append(f"{stage.model.parent}:/mnt:ro")
    try:
        stage.boot(host, "plain")
        until(lambda: is_open(host.address, 22), "the host's sshd listens")
        boot = log.seconds
        log.say("sshd listens")
        host.await_ssh().write("/root/first-token", FIRST_TOKEN)
        host.sh(f"cat /mnt/{model.FILE} >/dev/null")
        log.start()
        answer = host.sh(
            f"{ENGINE} --rpc {RPC} -m /mnt/{model.FILE} -ngl all -c {model.CONTEXT} --fit off "
            "--port 8080 >/root/log 2>&1 & timeout 300 sh /root/first-token"
        )
        load = log.seconds
        log.say(answer)
        return {"seconds": boot + load, "boot": boot, "load": load}
    finally:
        host.delete()
