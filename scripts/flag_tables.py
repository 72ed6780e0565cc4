"""Make the table of a llama-server's flags, from its source or from the program itself.

src/llamalift/values/catalog/flags.py describes the tables.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from llamalift.values.catalog.flags import GONE, expand_changes, listed_options, read_usage

_NAMES = r'\{\s*(?:"-[^"]+",?\s*)+\}'
_HANDLER = r"\[&?\w*\]\(common_params &[^,)]*((?:,[^,)]*)*)\) \{"
# Choices that a function in another file checks: its name, that file, the text which lists them.
_ELSEWHERE = {
    "common_reasoning_format_from_name": (
        "choice",
        "common/chat.cpp",
        r"(?s)common_reasoning_format_from_name\([^)]*\) \{(.*?)throw",
    ),
    "common_speculative_types_from_names": (
        "choices",
        "common/speculative.cpp",
        r"(?s)common_speculative_type_from_name_map = \{(.*?)\n\};",
    ),
}
_NO_FLAG, _NO_VALUE = "--no-such-flag", "nonsense"


def read_tables(path):
    """Return the tables in a flags.json, by the builds' numbers."""
    return expand_changes(json.loads(path.read_text())["changes"])


def write_tables(path, tables):
    """Write each build as its changes to the one before."""
    changes, before = {}, {}
    for build, table in sorted(tables.items()):
        names_by_kind = defaultdict(list)
        for name in sorted({*before, *table}):
            if table.get(name) != before.get(name):
                names_by_kind[table.get(name, GONE)].append(name)
        changes[f"b{build}"] = {
            kind: " ".join(names) for kind, names in sorted(names_by_kind.items())
        }
        before = table
    path.write_text(json.dumps({"format": 1, "changes": changes}, indent=2) + "\n")


def from_source(checkout):
    """Return the table of a checkout. A flag that only some backends compile is in it too."""
    source = (checkout / "common/arg.cpp").read_text()
    table = {}
    definitions = source.partition("void common_params_add_preset_options")[0]
    for option in definitions.split("add_opt(common_arg(")[1:]:
        handler = re.search(_HANDLER, option)
        lists = re.match(rf"\s*{_NAMES}(,\s*{_NAMES})?", re.sub(r"(?m)^\s*//.*", "", option))
        if not (handler and lists):
            sys.exit(f"Cannot read this option of common/arg.cpp. Adapt this script.\n{option}")
        body = option[handler.end() :]
        if _is_the_servers(body, source) and "arg_removed(" not in body:
            kind = _kind(handler[1], body, source, checkout)
            table |= dict.fromkeys(_strings(lists[0]), kind)
    if table.get("--port") != "integer":
        sys.exit("Found no --port in common/arg.cpp. Adapt this script. Nothing was written.")
    return table


def _is_the_servers(body, source):
    def programs(call):
        given = re.search(rf"\.{call}\(([^)]*)\)", body)
        if given and re.fullmatch(r"\w+", given[1]):
            given = re.search(rf"\b{given[1]} = (\{{[^}}]*\}})", source)
        return set(re.findall(r"LLAMA_EXAMPLE_(\w+)", given[1])) if given else set()

    included = programs("set_examples") or {"COMMON"}
    return bool(included & {"COMMON", "SERVER"}) and "SERVER" not in programs("set_excludes")


def _kind(parameters, body, source, checkout):
    """Tell it from the handler's parameters after the first, and from what it does with them."""
    if not parameters or "bool" in parameters:
        return "switch"
    if parameters.count(",") == 2:
        return "two"
    if re.search(r"\bint\b", parameters):
        return "integer"
    for function, (kind, path, pattern) in _ELSEWHERE.items():
        if function in body:
            listing = re.search(pattern, (checkout / path).read_text())[1]
            return _with_choices(kind, _strings(listing))
    if "json::parse(value)" in body:
        return "json"
    if number := re.search(r"std::sto(\w+)\(value\)", body):
        # Behind a condition, as with `-ngl all`, other words may do too.
        if re.search(r"\bif\b|\?", body[: number.start()]):
            return "text"
        return "number" if number[1] in ("f", "d") else "integer"
    if not re.search(r"else\s*\{\s*throw", body):
        return "text"
    choices = re.findall(r'\bvalue == "([^"]+)"', body)
    for test in re.findall(r"\b(is_truthy|is_falsey|is_autoy)\(value\)", body):
        choices += _strings(re.search(rf"::{test}\([^)]*\) \{{([^}}]*)", source)[1])
    return _with_choices("choice", choices)


def _strings(code):
    return re.findall(r'"([^"]+)"', code)


def _with_choices(kind, choices):
    return " ".join([kind, *dict.fromkeys(choices)]) if choices else "text"


def from_program(server, other_tables):
    """Return the table of a built llama-server. The choices of other builds are tried on it."""
    usage = _run(server, "--help")
    table = read_usage(usage)
    if "--port" not in table:
        sys.exit(f"{server} is not a llama-server: its --help has no --port.")
    for names, placeholder in listed_options(usage):
        # --rpc connects as soon as it is read.
        if table.get(names[0]) == "text" and "--rpc" not in names:
            known = [each.get(names[0], "").split()[1:] for each in other_tables.values()]
            table |= dict.fromkeys(names, _tried_kind(server, names[0], placeholder, known))
    # Older builds list it only when they are compiled with RPC.
    return {**table, "--rpc": "text"}


def _run(server, *words):
    """Return all that it prints. Some flags make a file, so each run has a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([server, *words], cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def _tried_kind(server, flag, placeholder, known_choices):
    def complaint(value):
        # The last word ends it before it acts on the others.
        said = _run(server, flag, value, _NO_FLAG)
        return "" if f"invalid argument: {_NO_FLAG}" in said else said

    if not (said := complaint(_NO_VALUE)):
        return "text"
    if "json.exception.parse_error" in said:
        return "json"
    shown = re.split("[,|]", placeholder.strip("[]{}"))
    if not all(re.fullmatch(r"[a-z][\w+-]*", word) for word in shown):
        shown = []
    if number := re.search(r'": sto(\w+)', said):
        if not complaint("auto"):
            return "text"
        return "number" if number[1] in ("f", "d") else "integer"
    candidates = dict.fromkeys([*(word for each in known_choices for word in each), *shown])
    choices = [word for word in candidates if not complaint(word)]
    several = len(choices) > 1 and not complaint(",".join(choices[-2:]))
    return _with_choices("choices" if several else "choice", choices)
