"""Stands for your evaluation."""

CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}


def test_the_model_knows_most_capitals(ask):
    answers = {country: ask(f"What is the capital of {country}?") for country in CAPITALS}
    right = [country for country, capital in CAPITALS.items() if capital in answers[country]]
    assert len(right) / len(CAPITALS) >= 0.75, answers
