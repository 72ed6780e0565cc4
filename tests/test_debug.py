"""The debug log shows calls and swallowed errors, and never a secret."""

import io
import logging

import pytest
from ruamel.yaml import YAML, YAMLError

from llamalift import debug

_LOG = logging.getLogger("llamalift.test")


@pytest.fixture
def shown(monkeypatch):
    """What the log has shown so far."""
    stream, logger = io.StringIO(), logging.getLogger("llamalift")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    debug.log_to(logging.StreamHandler(stream))
    yield stream.getvalue
    logger.setLevel(logging.NOTSET)


@pytest.mark.parametrize("value", ["", "0", "false"])
def test_it_is_off_unless_asked_for(value, monkeypatch):
    monkeypatch.setenv("LLAMALIFT_DEBUG", value)
    debug.start_logging()
    assert not debug.is_on()


def test_a_swallowed_error_is_logged_with_its_function(shown, monkeypatch):
    monkeypatch.setitem(globals(), "__name__", "llamalift.somewhere")

    def tidy_up():
        with debug.suppress(OSError):
            raise OSError("the disk is full")

    tidy_up()
    assert "llamalift.somewhere: tidy_up went on after OSError: the disk is full" in shown()


def test_a_parsers_error_is_logged_without_what_it_quotes(shown, monkeypatch):
    monkeypatch.setitem(globals(), "__name__", "llamalift.somewhere")
    with debug.suppress(YAMLError):
        YAML().load("key: s3cr3t\nkey: s3cr3t")
    assert shown().endswith("after DuplicateKeyError: [hidden]\n")


def test_another_error_is_not_swallowed():
    with pytest.raises(KeyError), debug.suppress(OSError):
        raise KeyError


@pytest.mark.parametrize(
    "line",
    [
        "GET https://me:s3cr3t-value@proxy.test/a",
        "GET https://bucket.test/m.gguf?X-Amz-Signature=s3cr3t-value",
        "Authorization: Bearer s3cr3t-value",
        "-----BEGIN OPENSSH PRIVATE KEY-----\ns3cr3t-value\n",
    ],
)
def test_what_is_shaped_like_a_secret_is_hidden(line, shown):
    _LOG.debug("%s", line)
    assert debug.HIDDEN in shown()
    assert "s3cr3t" not in shown()


def test_the_value_of_a_secret_variable_is_hidden(shown, monkeypatch):
    monkeypatch.setenv("LAMBDA_API_KEY", "from-a-variable\n")
    _LOG.debug("the cloud said: from-a-variable is wrong")
    assert shown().endswith("the cloud said: [hidden] is wrong\n")


def test_a_secret_that_was_read_is_hidden(shown):
    _LOG.debug("the key is %s", debug.hide("made-on-the-spot"))
    assert shown().endswith("the key is [hidden]\n")


def test_a_hosts_text_cannot_drive_the_terminal(shown):
    _LOG.debug("%s", "a\x1b[2J\nb")
    assert shown().endswith("a [2J b\n")
