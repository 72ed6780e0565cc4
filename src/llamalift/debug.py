"""The debug log, which LLAMALIFT_DEBUG=1 shows on standard error. It also runs on the host.

A module logs through `logging.getLogger(__name__)`: each call to a cloud or a host, by its name and
never with its arguments, and each error that it swallows. Errors may quote anything, so every line
also passes through `redact`.
"""

import logging
import os
import re
import sys
from contextlib import AbstractContextManager
from types import TracebackType

VARIABLE = "LLAMALIFT_DEBUG"
HIDDEN = "[hidden]"
ASK_FOR_DETAILS = f"For the details, run the command again with {VARIABLE}=1."

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|PASSPHRASE|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 6
# It ends at the next URL, so that a long run of them is read only once.
_IN_URL = r"://(?:(?!://)[^\s?])+?"
_URL_SECRETS = (
    re.compile(r"(://)[^/\s]+(?=@)"),  # a user and password
    re.compile(rf"({_IN_URL}\?)[^\s'\"]+"),  # a query, which may be a signature
    re.compile(rf"((?<!s3){_IN_URL}/t/)[\w-]+(?![\w.-])"),  # a conda channel's token
)
_SECRET_SHAPES = (
    *_URL_SECRETS,
    re.compile(r"(\b(?:Bearer|Basic) )\S+"),
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----).*", re.DOTALL),
)
# Their errors quote what they were reading, which may be a secret that nobody has named yet.
_PARSERS = ("pydantic", "ruamel")
_secrets: set[str] = set()


def is_on() -> bool:
    """Return whether debug lines are shown."""
    return logging.getLogger("llamalift").isEnabledFor(logging.DEBUG)


def start_logging(handler: logging.Handler | None = None) -> None:
    """Show the log if LLAMALIFT_DEBUG asks for it. Each entry point calls this once."""
    if os.environ.get(VARIABLE, "").strip().lower() not in ("", "0", "false"):
        log_to(handler or logging.StreamHandler())


def log_to(handler: logging.Handler) -> None:
    """Send llamalift's debug lines, without secrets, to this handler alone.

    Libraries keep their own level, since boto3 and paramiko log keys.
    """
    handler.setFormatter(_Redacting("debug: %(asctime)s %(name)s: %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("llamalift")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.DEBUG)


def hide(secret: str) -> str:
    """Keep a secret out of the log from now on, and return it. Call it where one is read."""
    if len(secret) >= _SHORTEST_SECRET:
        _secrets.add(secret)
    return secret


def redact(text: str) -> str:
    """Return the text without known secrets, secret variables, or what is shaped like a secret."""
    from_variables = {
        value.strip()
        for name, value in os.environ.items()
        if _SECRET_NAME.search(name) and len(value.strip()) >= _SHORTEST_SECRET
    }
    for secret in sorted(_secrets | from_variables, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    for shape in _SECRET_SHAPES:
        text = shape.sub(rf"\1{HIDDEN}", text)
    return text


def has_url_secret(text: str) -> bool:
    """Return whether a URL in the text has a login, a query or a conda channel's token."""
    return any(shape.search(text) for shape in _URL_SECRETS)


def describe_error(error: BaseException) -> str:
    """Return an error's class and text on one line, without secrets."""
    text = HIDDEN if type(error).__module__.startswith(_PARSERS) else str(error)
    return _one_line(f"{type(error).__name__}: {text}" if text else type(error).__name__)


def log_swallowed(error: BaseException) -> None:
    """Log an error that the calling `except` block goes on without."""
    _log_from_caller(error)


class suppress(AbstractContextManager["None"]):
    """Like `contextlib.suppress`, but it logs the error that it swallows."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: "type[BaseException] | None",
        error: "BaseException | None",
        traceback: "TracebackType | None",
    ) -> bool:
        if error is None or not isinstance(error, self._kinds):
            return False
        _log_from_caller(error)
        return True


def _log_from_caller(error: BaseException) -> None:
    if not is_on():
        return
    caller = sys._getframe(2)
    logger = logging.getLogger(caller.f_globals["__name__"])
    logger.debug("%s went on after %s", caller.f_code.co_name, describe_error(error))


def _one_line(text: str) -> str:
    # Text from a host or a cloud must not drive the terminal.
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", redact(text))


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _one_line(super().format(record))
