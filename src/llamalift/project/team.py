"""A team's shared backend, named in a file that is committed with the project."""

import json
import re
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from llamalift.errors import BadInput
from llamalift.files import fingerprint, write_whole

FILE = "llamalift.json"
_MAX_BYTES = 1 << 20


def backend_of(root: Path) -> str | None:
    """Return the address of the backend that a project's folder names, if it names one."""
    path = root / FILE
    try:
        found = json.loads(_read(path))
        if found["format"] > 1:
            raise BadInput(f"{path} was written by a newer llamalift. Upgrade this one.")
        return check_backend(found["backend"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise BadInput(
            f"{path} is damaged. Restore it from git, or delete it and run "
            "`llamalift init --backend URL` again."
        ) from None


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise BadInput(f"{path} is larger than {_MAX_BYTES >> 20} MiB. Restore it from git.")
    return content


def name_backend(root: Path, url: str) -> None:
    """Write the file that names a project's backend."""
    write_whole(root / FILE, json.dumps({"format": 1, "backend": url}, indent=2) + "\n")


def check_backend(typed: str) -> str:
    """Return a backend's address in its usual form, or raise if it cannot be used."""
    url = typed.strip()
    try:
        parts = urlsplit(url)
    except ValueError:
        raise BadInput("The backend's address is not a URL. Write s3://BUCKET/PREFIX.") from None
    if "@" in parts.netloc or any(
        re.search("(?i)secret|token|password|key_?id", name) for name, _ in parse_qsl(parts.query)
    ):
        raise BadInput("The backend's address is committed, so it must hold no credentials.")
    if parts.scheme == "s3" and parts.netloc:
        return parts._replace(path=parts.path.rstrip("/")).geturl()
    if url.startswith("/"):
        # Imported late: every command loads this module, and storage loads Python's HTTP client.
        from llamalift.storage.stores import url_of

        return url_of(Path(url))
    if url.startswith("file:///"):
        return f"file://{Path(url.removeprefix('file://'))}"
    raise BadInput(
        f"{typed} cannot hold a team's launch records. Name s3://BUCKET/PREFIX, or "
        "file:///FOLDER for a folder that everyone has at that path."
    )


def project_id(url: str) -> str:
    """Return the id of all who share the backend, whatever options their address carries."""
    return fingerprint(url.partition("?")[0])
