from llamalift.values.timeline import Span, draw, mark_critical

AFTER = {
    "facts": [],
    "models": [],
    "cuda": ["facts"],
    "engine": ["cuda"],
    "server": ["engine", "models"],
}


def critical(**ends):
    spans = [Span(step=name, start=end / 2, end=end) for name, end in ends.items()]
    return mark_critical(spans, AFTER)


def test_the_critical_path_follows_what_was_waited_for_through_skipped_steps():
    slow_model = critical(facts=1, models=9, engine=5, server=10)
    slow_engine = critical(facts=1, models=3, engine=9, server=10)
    assert [span.step for span in slow_model if span.critical] == ["models", "server"]
    assert [span.step for span in slow_engine if span.critical] == ["facts", "engine", "server"]
    marks = [line[2] for line in draw(slow_engine).splitlines()[1:]]
    assert marks == ["*", " ", "*", "*"]
