"""Rules of the design that neither ruff nor import-linter can hold. See docs/architecture.md."""

import ast
from collections import Counter
from functools import cache
from pathlib import Path

from llamalift.spec.routes import ROUTE_TABLE
from llamalift.values.clouds import CLOUDS

SOURCE = Path(__file__).parents[1] / "src/llamalift"
ENTRY_POINTS = {"cli/commands/bench.py", "infra/plugin_start.py", "onhost/slurm/job_main.py"}
MOST_FILES = 13


@cache
def nodes():
    """Each node of the source, with its file."""
    return [
        (path.relative_to(SOURCE).as_posix(), node)
        for path in sorted(SOURCE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]


def places(kind, is_wrong):
    return [
        f"{path}:{node.lineno}"
        for path, node in nodes()
        if isinstance(node, kind) and is_wrong(path, node)
    ]


def comparisons_of(subjects, names):
    """Return where something that is called one of `subjects` is compared with one of `names`."""

    def is_wrong(path, node):
        sides = [ast.unparse(side).removesuffix(".name") for side in (node.left, *node.comparators)]
        called = {side.rpartition(".")[2] for side in sides}
        words = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
        return called & subjects and words & names

    return places(ast.Compare, is_wrong)


def test_only_the_table_knows_a_clouds_name():
    names = {*CLOUDS, "ssh", "slurm", "local", "rented"}
    assert comparisons_of({"cloud", "clouds", "kind", "info"}, names) == []


def test_only_the_table_knows_a_routes_name():
    subjects = {"route", "routes", "install", "info"}
    assert comparisons_of(subjects, set(ROUTE_TABLE)) == []


def test_only_entry_points_change_the_environment():
    def is_wrong(path, node):
        if path in ENTRY_POINTS or not isinstance(node.value, ast.Attribute):
            return False
        if node.value.attr != "environ":
            return False
        if isinstance(node, ast.Subscript):
            return not isinstance(node.ctx, ast.Load)
        return node.attr in ("clear", "pop", "setdefault", "update")

    assert places((ast.Subscript, ast.Attribute), is_wrong) == []


def test_nothing_searches_an_errors_text():
    def is_wrong(path, node):
        return any(
            ast.unparse(each) in ("str(error)", "error.message") for each in node.comparators
        )

    assert places(ast.Compare, is_wrong) == []


def test_nothing_is_multiplied_by_a_condition():
    def is_condition(node):
        is_not = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        is_bool = isinstance(node, ast.Call) and ast.unparse(node.func) == "bool"
        is_and = isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And)
        return is_not or is_bool or is_and or isinstance(node, ast.Compare)

    def is_wrong(path, node):
        repeats = isinstance(node.left, (ast.List, ast.Tuple, ast.JoinedStr, ast.Constant))
        is_number = isinstance(getattr(node.left, "value", None), (int, float))
        return (
            isinstance(node.op, ast.Mult) and repeats and not is_number and is_condition(node.right)
        )

    assert places(ast.BinOp, is_wrong) == []


def test_no_two_public_classes_share_a_name():
    names = Counter(node.name for _, node in nodes() if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []


def test_no_folder_is_a_heap():
    files = Counter(
        path.parent.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        if path.name != "__init__.py"
    )
    del files["cli/commands"]  # one for each command
    assert [folder for folder, count in files.items() if count > MOST_FILES] == []
