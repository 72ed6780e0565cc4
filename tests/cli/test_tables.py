"""Text in aligned columns."""

from llamalift.cli.render.tables import align_columns, align_pairs


def test_a_column_is_as_wide_as_its_widest_cell():
    assert align_columns([["a", "bb", ""], ["ccc", "d", "e"]]) == ["a    bb", "ccc  d   e"]


def test_figures_are_aligned_to_the_right():
    lines = align_columns([["a", "1"], ["bb", "100"]], indent="  ", right_from=1)
    assert lines == ["  a     1", "  bb  100"]


def test_a_column_can_be_wider_than_its_cells():
    assert align_columns([["ok", "fine"]], least_widths=[4]) == ["ok    fine"]


def test_no_rows_make_no_lines():
    assert align_columns([], least_widths=[4]) == align_pairs({}) == []


def test_the_further_lines_of_a_value_stay_below_its_first():
    assert align_pairs({"Model": "a\nb", "N": 1}) == ["  Model  a", "         b", "  N      1"]


def test_a_name_may_come_again():
    assert align_pairs([("GPU", "a"), ("GPU", "b")]) == ["  GPU  a", "  GPU  b"]


def test_prose_wraps_below_its_start_and_around_a_command():
    lines = align_pairs({"Fix": "it bills until you run `llamalift down -s dev`"}, line_width=32)
    assert lines == ["  Fix  it bills until you run", "       `llamalift down -s dev`"]


def test_what_is_copied_never_wraps():
    rows = {"Stop": "llamalift down -C my project -s dev", "File": "/Users/A Long Name/dev.yaml"}
    assert align_pairs(rows, line_width=30) == align_pairs(rows)
