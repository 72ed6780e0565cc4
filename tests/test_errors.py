from llamalift.errors import LlamaliftError, suggest


def test_the_remedy_follows_the_message_and_each_note_has_a_line():
    error = LlamaliftError("It broke.", remedy="Mend it.")
    error.note("A machine still bills.")
    assert str(error) == "It broke. Mend it.\nA machine still bills."


def test_nothing_is_said_twice():
    error = LlamaliftError("It broke. A machine still bills.")
    for text in ("A machine still bills.", "", "Nothing was rented.", "Nothing was rented."):
        error.note(text)
    assert error.notes == ["Nothing was rented."]


def test_a_near_word_is_suggested_in_its_own_case():
    assert suggest("lamda", ["aws", "Lambda"]) == "Did you mean Lambda?"


def test_with_no_near_word_all_are_listed():
    assert suggest("gcp", ["aws", "lambda"]) == "Choose from: aws, lambda."
