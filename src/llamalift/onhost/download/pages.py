"""Small requests that come before a download: the text of a page, and the size of a file."""

import http.client
import time

from llamalift.onhost.download import http as web
from llamalift.onhost.runtime.wire import HostError

_MAX_BYTES = 64 << 20


def read_page(url: str, name: str, stall: float) -> str:
    """Return a page's text. `name` is what an error calls it."""
    return _ask(url, name, stall)[0]


def file_size(url: str, name: str, stall: float) -> int | None:
    """Return a file's size, if the server takes ranges and so tells it."""
    return _ask(url, name, stall, "0-0")[1]


def _text(response: http.client.HTTPResponse, name: str) -> str:
    content = response.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise HostError(f"{name} is larger than {_MAX_BYTES >> 20} MiB. Check `mirrors`.")
    if response.length:
        raise web.Cut("the connection was cut")
    return content.decode(errors="replace")


def _ask(url: str, name: str, stall: float, span: str = "") -> tuple[str, int | None]:
    """A page's text; or with `span`, the size of the whole file."""
    failures = 0
    while True:
        try:
            with web.request(url, name, stall, span=span) as response:
                total = (response.headers.get("Content-Range") or "").rpartition("/")[2]
                text = "" if span else _text(response, name)
                return text, int(total) if total.isdigit() else None
        except (web.Cut, *web.BROKEN) as error:
            cut = error if isinstance(error, web.Cut) else web.Cut(error)
            if (failures := failures + 1) >= web.TRIES_WITHOUT_PROGRESS:
                raise cut.final(url, name) from None
            time.sleep(cut.pause(failures))
