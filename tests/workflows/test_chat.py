"""Putting a question together, and reading its answer."""

import io
from types import SimpleNamespace

import pytest

from llamalift.cli.render.output import Output
from llamalift.cli.render.serving.chat import printing_pieces
from llamalift.errors import BadInput, LlamaliftError
from llamalift.workflows.serving.chat import join_question, read_answer


def piped(content):
    return SimpleNamespace(buffer=io.BytesIO(content))


def event(**delta):
    return {"choices": [{"delta": delta}]}


def read(*events):
    return read_answer("m", events, lambda kind, text: None)


def test_a_dash_stands_for_standard_input():
    assert join_question(["Sum", "up:", "-"], piped(b"a text")) == "Sum up: \n\na text"


def test_standard_input_is_not_read_without_a_dash():
    assert join_question(["Hello", "there"], None) == "Hello there"


def test_an_input_that_is_too_large_is_refused():
    with pytest.raises(BadInput, match="16 MiB"):
        join_question(["-"], piped(bytes(17 << 20)))


def test_each_piece_is_passed_on_with_its_kind():
    pieces = []
    events = [event(reasoning_content="Hm."), event(content="Yes"), event(content=".")]
    result = read_answer("m", events, lambda *piece: pieces.append(piece))
    assert pieces == [("reasoning", "Hm."), ("answer", "Yes"), ("answer", ".")]
    assert (result.reasoning, result.answer) == ("Hm.", "Yes.")


def test_the_servers_own_timings_are_reported():
    timings = {"predicted_n": 9, "predicted_per_second": 30.04, "draft_n": 8, "draft_n_accepted": 6}
    result = read(event(content="a"), {"choices": [], "timings": timings})
    assert (result.tokens, result.tokens_per_second, result.draft_acceptance) == (9, 30.0, 0.75)


def test_without_timings_each_piece_counts_as_a_token():
    result = read(event(content="a"), event(content="b"))
    assert (result.tokens, result.draft_acceptance) == (2, None)


def test_an_error_in_the_stream_ends_the_answer():
    with pytest.raises(LlamaliftError, match="ended the answer: out of context"):
        read(event(content="a"), {"error": {"message": "out of context"}})


def test_a_pipe_gets_the_answer_without_the_reasoning(capsys):
    with printing_pieces(Output()) as print_piece:
        print_piece("reasoning", "Hm.")
        print_piece("answer", "Yes.")
    assert tuple(capsys.readouterr()) == ("Yes.\n", "Hm.\n")


def test_ctrl_c_keeps_as_much_of_the_answer_as_has_come():
    def events():
        yield event(content="Half")
        raise KeyboardInterrupt

    result = read_answer("m", events(), lambda kind, text: None)
    assert (result.answer, result.finish_reason) == ("Half", "interrupted")


@pytest.mark.parametrize(("context", "is_full"), [(100, True), (4096, False)])
def test_a_full_context_is_told_from_the_limit_on_an_answer(context, is_full):
    timings = {"cache_n": 60, "prompt_n": 10, "predicted_n": 30}
    last = {"choices": [{"finish_reason": "length"}], "timings": timings}
    assert read_answer("m", [last], lambda kind, text: None, context).is_context_full is is_full
