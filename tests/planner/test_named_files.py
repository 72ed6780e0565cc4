"""The small files that a stack names: checked, summed, and given paths on the host."""

import json
import os
import re
from pathlib import Path

import pytest

from llamalift.errors import BadInput
from llamalift.models.sources.model_list import with_listed
from llamalift.plan.changes.keys import list_differences
from llamalift.plan.server.arguments import server_arguments
from llamalift.planner.named_files import host_file_warnings
from llamalift.planner.planning import plan_stack
from llamalift.project.project import Project
from llamalift.spec.stack import Spec
from llamalift.values.intent import Intent

TEMPLATE = "{% for m in messages %}\né {{ m.content }}\n{% endfor %}\n"
LOCAL = {"cloud": "local"}
SSH = {"cloud": "ssh", "host": "gpu.example"}
RENTED = {"cloud": "quantacloud"}


def planned(user, keys, machine=LOCAL, **sections):
    model = {"source": "./tiny.gguf", **keys}
    stack = {"machine": machine, "engine": {"install": "conda"}, "models": model}
    user.write_stack("dev", {**stack, **sections})
    return plan_stack(Project(user.project), "dev", intent=Intent(), commit=False)


def own_flags(plan):
    words = server_arguments(plan, "/r", [], "--device --kv-unified")
    text = " ".join(words).partition("-v f16")[2].strip()
    return re.sub("/r/server/texts/[0-9a-f]{16}", "SENT", text)


@pytest.mark.parametrize(
    ("words", "content", "flags"),
    [
        (["--chat-template-file", "a b;c"], TEMPLATE, "--chat-template-file SENT/a_b_c"),
        (["--grammar_file=./a b;c"], 'root ::= "a"', "--grammar_file SENT/a_b_c"),
        (
            ["-jf", "a b;c", "--ui-config-file", "a b;c"],
            "{}",
            "-jf SENT/a_b_c --ui-config-file SENT/a_b_c",
        ),
        (["--control-vector", "a b;c,host:/v"], "GGUF", "--control-vector SENT/a_b_c,/v"),
        (["--control-vector-scaled", "a b;c:-1"], "GGUF", "--control-vector-scaled SENT/a_b_c:-1"),
        (["-lcs", "a b;c", "-lcd", "/tmp/new"], "x", "-lcs SENT/a_b_c -lcd /tmp/new"),
    ],
)
def test_a_flag_gets_the_path_of_the_copy(user, words, content, flags):
    (user.project / "a b;c").write_text(content)
    assert own_flags(planned(user, {"extra_args": words})) == flags


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_template_is_the_same_however_it_was_saved(user, encoding):
    path = user.project / "chat.jinja"
    path.write_text(TEMPLATE, "utf-8")
    clean = planned(user, {"template": "chat.jinja"})
    path.write_text(TEMPLATE, encoding, newline="\r\n")
    assert planned(user, {"template": "chat.jinja"}).server_digest() == clean.server_digest()


def test_the_tags_that_transformers_adds_are_taken(user):
    text = "{% for m in messages %}{%- generation %}{% break %}{% endgeneration %}{% endfor %}"
    (user.project / "chat.jinja").write_text(text)
    assert planned(user, {"template": "chat.jinja"}).models[0].named_files[0].size == len(text)


@pytest.mark.parametrize(
    ("flag", "make", "words"),
    [
        (None, lambda path: None, "Cannot read .*: No such file"),
        (None, Path.mkdir, "is not a file"),
        (None, os.mkfifo, "is not a file"),
        (None, lambda path: path.write_text(" \n"), "is empty"),
        (None, lambda path: path.write_text(TEMPLATE, "utf-16-le"), "is not text"),
        (None, lambda path: path.write_text("a\n{{ messages }"), "line 2 of .* is not Jinja"),
        (None, lambda path: path.write_text("{{\xa0messages }}", "utf-8"), "no-break space"),
        (None, lambda path: path.write_text("{{ prompt }}"), "never reads `messages`"),
        (None, lambda path: path.write_text(json.dumps({"chat_template": TEMPLATE})), "is JSON"),
        ("--grammar-file", lambda path: path.write_bytes(b"a" * (5 << 20)), "is over 4 MiB"),
        ("--json-schema-file", lambda path: path.write_text("{'a': 1}"), "is not JSON"),
        ("--control-vector", lambda path: path.write_text("text"), "is no GGUF file"),
    ],
)
def test_a_bad_file_is_refused_under_its_key(user, flag, make, words):
    make(user.project / "it")
    keys = {"extra_args": f"{flag} ./it"} if flag else {"template": "./it"}
    with pytest.raises(BadInput, match=rf"dev.yaml:\d+: models.{next(iter(keys))}: .*{words}"):
        planned(user, keys)


@pytest.mark.parametrize(
    ("key", "value"), [("template", "./it"), ("extra_args", "--chat-template-file ./it")]
)
def test_an_edit_is_a_change_that_names_the_file(user, key, value):
    (user.project / "it").write_text(TEMPLATE)
    old = planned(user, {key: value})
    (user.project / "it").write_text(f"Be brief. {TEMPLATE}")
    new = planned(user, {key: value})
    (change,) = list_differences(old, new)
    assert (change.key, change.after[:6]) == (f"models[0].{key}", "./it (")
    assert old.server_digest() != change.alone.server_digest() == new.server_digest()
    assert "brief" not in json.dumps(new.plain())


def test_another_checkout_has_the_same_digest(user):
    (user.project / "it").write_text(TEMPLATE)
    first = planned(user, {"template": "./it"})
    user.project = user.project.rename(user.project.with_name("moved"))
    assert planned(user, {"template": "./it"}).server_digest() == first.server_digest()


def test_a_file_that_only_the_host_has_is_passed_on_as_ever(user):
    plan = planned(user, {"extra_args": "--grammar-file /opt/no.gbnf"}, SSH)
    assert (own_flags(plan), host_file_warnings(plan)) == ("--grammar-file /opt/no.gbnf", [])
    assert "named_files" not in plan.models[0].plain()


@pytest.mark.parametrize(
    ("machine", "words"), [(LOCAL, "No such file"), (RENTED, "a rented machine starts without it")]
)
def test_a_file_that_can_be_nowhere_is_refused(user, machine, words):
    with pytest.raises(BadInput, match=words):
        planned(user, {"extra_args": "--grammar-file /opt/no.gbnf"}, machine)


def test_a_file_that_a_hook_may_have_put_on_a_rented_machine_is_a_warning(user):
    hooks = [{"remote": "touch /opt/no.gbnf"}]
    plan = planned(user, {"extra_args": "--grammar-file /opt/no.gbnf"}, RENTED, hooks=hooks)
    assert "a new machine may lack it" in host_file_warnings(plan)[0]


class Cluster:
    def read(self, path, offset, length):
        return b"models: {source: a/b, alias: b, template: b.jinja, extra_args: -jf /etc/hosts}"


def test_a_list_on_the_cluster_names_no_file_of_the_users(tmp_path):
    slurm = {"scratch": "/s", "model_list": "cluster:/site/list.yaml"}
    spec = Spec(machine={**SSH, "cloud": "slurm", "slurm": slurm}, models="list:b")
    (model,) = with_listed(spec, tmp_path, Cluster()).models
    assert (model.template, model.extra_args) == ("host:/site/b.jinja", ("-jf", "host:/etc/hosts"))


@pytest.mark.parametrize(
    ("sections", "code", "words"),
    [
        ({"hooks": [{"push": "./gone"}]}, 2, "hooks.push: there is no file"),
        ({"engine": {"path": "/no/llama-server"}}, 2, "engine.path: there is no program"),
        ({"server": {"api_key_file": "gone"}}, 0, "would refuse: server.api_key_file: cannot read"),
    ],
)
def test_plan_checks_the_files_of_other_keys(user, sections, code, words):
    planned(user, {}, **sections)
    done = user.run("plan", "-s", "dev")
    assert (done.code, words in " ".join(done.text.split())) == (code, True)
