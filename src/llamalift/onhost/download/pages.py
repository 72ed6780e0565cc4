"""Small requests that come before a download: the text of a page, and the size of a file."""

from llamalift.onhost.download.http import Cut, WebFile, breaks_as_cuts, request, retry
from llamalift.onhost.runtime.wire import HostError

_MAX_BYTES = 64 << 20


def read_page(page: WebFile) -> str:
    """Return a page's text."""

    def read() -> str:
        with breaks_as_cuts(), request(page) as response:
            content = response.read(_MAX_BYTES + 1)
            if len(content) > _MAX_BYTES:
                raise HostError(
                    f"{page.name} is larger than {_MAX_BYTES >> 20} MiB.", remedy="Check `mirrors`."
                )
            if response.length:
                raise Cut("the connection was cut")
            return content.decode(errors="replace")

    return retry(read, page.explain_cut)


def ask_size(file: WebFile) -> int | None:
    """Return a file's size, if the server takes ranges and so tells it."""

    def ask() -> int | None:
        with breaks_as_cuts(), request(file, span="0-0") as response:
            total = (response.headers.get("Content-Range") or "").rpartition("/")[2]
            return int(total) if total.isdigit() else None

    return retry(ask, file.explain_cut)
