"""The other contenders: the steps by hand as a script over SSH, Ansible, and pyinfra."""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path

from benchmarks.rebuild import lookalike, model, payloads, tools
from benchmarks.rebuild.stage import IMAGE_TAG, received
from llamalift.plan.routes.versions import PINNED_BINDINGS
from tests.support.lab.hosts import is_open
from tests.support.user import isolated_environment
from tests.support.waiting import until

PROGRAMS = {"ansible": "ansible-playbook", "pyinfra": "pyinfra"}

_SCRIPTS = Path(__file__).with_name("scripts")
_API_KEY, _MODEL = "benchmark", f"/home/ubuntu/{model.FILE}"
_QUESTION = json.dumps({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1})
FIRST_TOKEN = (
    f"until curl -fs 127.0.0.1:8080/v1/chat/completions -H 'Authorization: Bearer {_API_KEY}' "
    f"-H 'Content-Type: application/json' -d '{_QUESTION}'; do sleep 0.05; done"
)
_SSH = shlex.split(
    "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR "
    "-o BatchMode=yes -o IdentitiesOnly=yes"
)


def rebuild(stage, case, contender, log, link):
    command = {"script": _script, "ansible": _ansible, "pyinfra": _pyinfra}[contender]
    host = None
    with tempfile.TemporaryDirectory() as home:
        Path(home, ".ssh").mkdir()
        try:
            log.start()
            host = stage.fresh_host(case)
            stage.boot(host, link)
            until(lambda: is_open(host.address, 22), "the host's sshd listens")
            login = [*_ssh(stage, host), "true"]
            until(lambda: not subprocess.run(login, capture_output=True).returncode, "we log in")
            log.say("[the machine takes logins]")
            argv, variables = command(stage, case, host)
            env = {**isolated_environment(Path(home)), "LC_ALL": "C.UTF-8", **variables}
            return {"seconds": log.run(argv, env=env, cwd=home), "bytes": received(host)}
        finally:
            if host:
                host.delete()


def _ssh(stage, host):
    return ["ssh", "-n", *_SSH, "-i", stage.key, f"ubuntu@{host.address}"]


def _settings(stage):
    mirrors = stage.mirrors
    return {
        "KEYRING_URL": "/".join([mirrors["nvidia"], *stage.keyring.parts[-3:]]),
        "PROGRAM_URL": f"{mirrors['prebuilt']}/{payloads.PROGRAM}",
        "PYPI": mirrors["pypi"],
        "WHEELS": f"{mirrors['wheels']}/cu125",
        "BINDINGS": f"llama-cpp-python[server]=={PINNED_BINDINGS}",
        "IMAGE": f"{mirrors['images'].partition('://')[2]}:{IMAGE_TAG}",
        "SOURCE": mirrors["llama_cpp"],
        "TAG": lookalike.TAG,
        "BUILD_OPTIONS": " ".join(lookalike.CMAKE_ARGS),
        "MODEL_URL": f"{stage.hub.url}/{model.REPOSITORY}/resolve/main/{model.FILE}",
        "MODEL": _MODEL,
        "CONTEXT": str(model.CONTEXT),
        "LLAMA_API_KEY": _API_KEY,
        "FIRST_TOKEN": FIRST_TOKEN,
    }


def _given(stage, case):
    """What all three are told: the route's steps as functions of bash, and the model."""
    settings = _settings(stage)
    exports = [f"export {name}={shlex.quote(value)}" for name, value in settings.items()]
    steps = [(_SCRIPTS / f"{name}.sh").read_text() for name in ("common", case)]
    functions = "\n".join([*exports, "set -ex", *steps])
    return {"functions": functions, "model_url": settings["MODEL_URL"], "model": _MODEL}


def _script(stage, case, host):
    steps = "read_gpu; install_engine; download_model; start_server; first_token"
    return [*_ssh(stage, host), f"{_given(stage, case)['functions']}\n{steps}"], {}


def _ansible(stage, case, host):
    argv = [tools.program(PROGRAMS["ansible"]), "-i", f"{host.address},", "-u", "ubuntu"]
    argv += ["--private-key", stage.key, "-e", json.dumps(_given(stage, case))]
    # Its own default, but for a shared connection that ends soon after the run.
    shared = "-o ControlMaster=auto -o ControlPersist=5s"
    return [*argv, _SCRIPTS / "playbook.yml"], {
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
        "ANSIBLE_SSH_ARGS": f"{shlex.join(_SSH)} {shared}",
    }


def _pyinfra(stage, case, host):
    argv = [tools.program(PROGRAMS["pyinfra"]), "-y", "--ssh-user", "ubuntu"]
    argv += ["--ssh-key", stage.key, host.address, _SCRIPTS / "deploy.py"]
    return argv, {"SETTINGS": json.dumps(_given(stage, case))}
