import pytest

from llamalift.spec.source import HubSource, PathSource, UrlSource, parse_source, without_secrets


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("a/b", HubSource("a/b")),
        ("a/b:q4_k_m", HubSource("a/b", tag="q4_k_m")),
        ("a/b@v1:Q8_0", HubSource("a/b", "v1", "Q8_0")),
        ("a/b/Q4/m.gguf", HubSource("a/b", path="Q4/m.gguf")),
        ("hf.co/a/b:F16", HubSource("a/b", tag="F16")),
        ("https://huggingface.co/a/b/", HubSource("a/b")),
        ("https://huggingface.co/a/b/tree/main", HubSource("a/b")),
        ("https://huggingface.co/a/b/tree/dev/Q4", HubSource("a/b", "dev", path="Q4")),
        ("https://huggingface.co/a/b/blob/main/m%20x.gguf", HubSource("a/b", path="m x.gguf")),
        (
            "https://hf.co/a/b/resolve/c0/m.gguf?download=true",
            HubSource("a/b", "c0", path="m.gguf"),
        ),
        ("https://huggingface.co/a/b?show_file_info=m.gguf", HubSource("a/b", path="m.gguf")),
        ("https://a.example/m.gguf?sig=1", UrlSource("https://a.example/m.gguf?sig=1")),
        ("m.gguf", PathSource("m.gguf")),
        ("models/m.gguf", PathSource("models/m.gguf")),
        ("~/my models/m.gguf", PathSource("~/my models/m.gguf")),
        ("file:///a%20b/m.gguf", PathSource("/a b/m.gguf")),
    ],
)
def test_each_form_is_recognised(text, source):
    assert parse_source(text) == source


def test_a_signed_address_is_shown_without_its_signature_or_password():
    assert without_secrets("https://me:pw@a.example/m.gguf?sig=1") == "https://a.example/m.gguf"
