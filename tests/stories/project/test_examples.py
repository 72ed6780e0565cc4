"""What examples/ holds, used as its reader would."""

import os
import re
import shutil
import sys
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from llamalift.spec.load import load_spec
from tests.support import assets
from tests.support.assets import ROOT
from tests.support.lab.hosts import is_open
from tests.support.lab.lab import ENGINE, RPC
from tests.support.user import User
from tests.support.waiting import free_port

pytestmark = pytest.mark.exhaustive
EXAMPLES = ROOT / "examples"
WORKFLOW = EXAMPLES / "pull-request/workflow.yml"
CI_WORKFLOW = EXAMPLES / "ci/workflow.yml"
KEY = "the-bots-own-key"


def with_our_programs(user):
    user.env["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"


def test_a_program_of_ones_own_runs_on_plain_pulumi(user, tmp_path):
    model, port = user.model, free_port()
    user.project = shutil.copytree(EXAMPLES / "library", tmp_path / "bot")
    (tmp_path / "state").mkdir()
    with_our_programs(user)
    user.env |= {
        "PULUMI_BACKEND_URL": (tmp_path / "state").as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "theirs",
        "PULUMI_PYTHON_CMD": sys.executable,
    }

    def pulumi(*words):
        return user.execute(["pulumi", "--non-interactive", *map(str, words)])

    pulumi("stack", "init", "test").ok()
    settings = {"model": model, "llamaServer": assets.conda_server(), "context": 512, "port": port}
    plain = [f"--plaintext={name}={value}" for name, value in settings.items()]
    pulumi("config", "set-all", "--path", "--plaintext=machine.cloud=local", *plain).ok()
    pulumi("config", "set", "--secret", "apiKey", KEY).ok()
    try:
        shown = pulumi("up", "--yes", "--skip-preview").ok().text
        outputs = pulumi("stack", "output", "--json", "--show-secrets").ok().json
        assert outputs["authorization"] == f"Bearer {KEY}"
        for key, status in {outputs["authorization"]: 200, "Bearer other": 401}.items():
            asked = {"model": "support", "prompt": "a", "max_tokens": 1}
            url = f"{outputs['url']}/completions"
            assert httpx.post(url, json=asked, headers={"Authorization": key}).status_code == status
        said = user.run("run", "-s", "test", "--", "printenv", "OPENAI_API_KEY").ok().stdout
        assert said == f"{KEY}\n"
        assert user.run("connect", "-s", "test", "--json").ok().json["api_key"] == KEY
        pulumi("up", "--yes", "--skip-preview", "--expect-no-changes").ok()
        stored = [*tmp_path.glob("state/**/*.json"), *user.project.glob("*.*l")]
        assert KEY not in shown + "".join(path.read_text() for path in stored)
        assert (user.project / "bot.test.lock.json").exists()
    finally:
        pulumi("destroy", "--yes", "--skip-preview").ok()
    assert not is_open("127.0.0.1", port)


def test_a_type_checker_passes_that_program_and_finds_mistakes_in_it(user, tmp_path):
    right = (EXAMPLES / "library/__main__.py").read_text()
    wrong = right.replace("parallel=2", 'parallel="2"').replace("bot.base_url", "bot.url")
    (tmp_path / "right.py").write_text(right)
    (tmp_path / "wrong.py").write_text(f"{wrong}from llamalift import Spek\n")
    mypy = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={assets.CACHE / 'mypy'}"]
    found = user.execute([*mypy, "right.py", "wrong.py"], cwd=tmp_path).stdout
    assert re.findall(r"(?m)^(\w+).py:\d+: error: .*\[(.+)\]$", found) == [
        ("wrong", "arg-type"),
        ("wrong", "attr-defined"),
        ("wrong", "attr-defined"),
    ]


@pytest.mark.parametrize("workflow", [WORKFLOW, CI_WORKFLOW], ids=["pull-request", "ci"])
def test_actionlint_passes_the_workflow_and_its_stack_has_a_guard(workflow):
    assert assets.run(assets.actionlint(), workflow) == ""
    assert load_spec(workflow.with_name("stack.yaml")).guard.enforcer == "host"


@pytest.mark.parametrize("passes", [True, False], ids=["tests pass", "tests fail"])
def test_the_ci_workflow_stops_what_it_rents(lab, user, cloud, tmp_path, passes):
    stack = YAML().load(CI_WORKFLOW.with_name("stack.yaml"))
    stack |= {"models": "./tiny.gguf", "engine": {"path": ENGINE, "rpc": [RPC]}}
    user.write_stack("ci", {**stack, "mirrors": lab.mirrors})
    user.run("lock", "-s", "ci").ok()
    tests = CI_WORKFLOW.with_name("test_model.py").read_text()
    (user.project / "test_model.py").write_text(tests if passes else f"{tests}    assert False\n")
    user.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{user.env['PATH']}"
    secrets = {"QUANTACLOUD_API_KEY": user.env.pop("QUANTACLOUD_API_KEY")}
    (handed_on := tmp_path / "github-env").touch()
    user.env |= {"CI": "true", "GITHUB_ENV": str(handed_on)}

    steps = YAML().load(CI_WORKFLOW)["jobs"]["test"]["steps"]
    outcomes = {}
    for step in (each for each in steps if each.get("name", "Install") != "Install"):
        if step.get("if") == "always()" or not any(code for code, _ in outcomes.values()):
            variables = dict(line.split("=", 1) for line in handed_on.read_text().splitlines())
            variables |= {name: secrets[name] for name in step.get("env", ())}
            done = user.execute(["bash", "-ec", step["run"]], env=variables)
            outcomes[step["name"]] = (done.code, len(cloud.billing))
    assert outcomes == {
        "Rent and serve": (0, 1),
        "Connect": (0, 1),
        "Test": (0 if passes else 1, 1),
        "Stop the machine": (0, 0),
    }, user.transcript


def test_the_workflows_second_runner_stops_what_a_lost_first_one_left(lab, user, cloud, tmp_path):
    stack = YAML().load(WORKFLOW.with_name("stack.yaml"))
    stack |= {"models": "./tiny.gguf", "engine": {"path": ENGINE, "rpc": [RPC]}}
    user.write_stack("ci", {**stack, "packages": ["pathspec"], "mirrors": lab.mirrors})
    user.run("lock", "-s", "ci").ok()
    (user.project / "evaluate.py").write_text("import pathspec; open('results', 'w').write('1')")
    (tmp_path / "state").mkdir()
    variables = {
        **{name: value for name, value in user.env.items() if name.startswith("QUANTACLOUD")},
        "STACK": "pr-7",
        "PULUMI_BACKEND_URL": (tmp_path / "state").as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "theirs",
        "CI": "true",
    }

    def play(runner, job, *names):
        runner.env |= variables
        with_our_programs(runner)
        steps = {step.get("name"): step for step in YAML().load(WORKFLOW)["jobs"][job]["steps"]}
        for name in names:
            runner.execute(["bash", "-ec", steps[name]["run"]]).ok()

    play(user, "evaluate", "Bring the stack up", "Evaluate")
    assert ((user.project / "results").read_text(), len(cloud.billing)) == ("1", 1)
    play(User(tmp_path / "second"), "sweep", "Take the stack down")
    assert cloud.billing == []
    play(User(tmp_path / "third"), "sweep", "Take the stack down")
