"""The forms that a model's `source` takes."""

import re
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_OLLAMA_HOSTS = ("ollama.com", "www.ollama.com", "ollama.ai", "registry.ollama.ai")
_HUB_MIRRORS = ("hf-mirror.com", "www.hf-mirror.com")
_NOT_OLLAMA = (
    "llamalift does not read Ollama's library. Name a GGUF repository on the Hugging Face Hub, "
    "such as Qwen/Qwen3-8B-GGUF:Q4_K_M."
)
_REPOSITORY = re.compile(
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<pinned>[\w.-]+))?"
    r"(?::(?P<tag>[\w.-]+)"
    r"|/(?:(?:blob|resolve|tree)/(?P<revision>[^/]+)/?)?(?P<path>.*))?"
)


@dataclass(frozen=True)
class HubSource:
    """A repository on the Hugging Face Hub, perhaps with a quantisation or a path in it."""

    repo: str
    revision: str = "main"
    tag: str | None = None
    path: str | None = None
    """A file, or a folder to look in."""

    @property
    def automatic(self) -> bool:
        """Whether the quantisation is `auto`, which is chosen to fit the machine."""
        return (self.tag or "").lower() == "auto"


@dataclass(frozen=True)
class UrlSource:
    """A file at an http or https address."""

    url: str


@dataclass(frozen=True)
class PathSource:
    """A file or folder on this computer."""

    path: str


@dataclass(frozen=True)
class S3Source:
    """A file in an S3 bucket."""

    url: str


@dataclass(frozen=True)
class ClusterSource:
    """A file that lies on a Slurm cluster already."""

    path: str


@dataclass(frozen=True)
class ListedSource:
    """An entry of a site's or a team's list of models."""

    name: str


Source = HubSource | UrlSource | PathSource | S3Source | ClusterSource | ListedSource


def parse_source(text: str) -> Source:
    """Return what a model's `source` names, or raise ValueError with what to write instead."""
    if match := re.fullmatch(r"(?i)(cluster|list): *(.+)", text):
        return ListedSource(match[2]) if match[1].lower() == "list" else ClusterSource(match[2])
    text = re.sub(r"(?i)^hf://", "hf.co/", text)
    if text.lower().startswith(tuple(f"{host}/" for host in _HUB_HOSTS)):
        text = f"https://{text}"
    if text.lower().startswith("s3://"):
        if not re.fullmatch(r"(?i)s3://[\w.-]+/.*[^/]", text):
            raise ValueError(f"{text} names no file. Write s3://BUCKET/PATH/FILE.gguf.")
        return S3Source(f"s3{text[2:]}")
    if "://" in text:
        return _parse_url(text)
    host = text.partition("/")[0].lower()
    if host in (*_OLLAMA_HOSTS, *_HUB_MIRRORS) and (reason := why_no_file(f"https://{text}")):
        raise ValueError(reason)
    is_gguf = text.lower().endswith(".gguf")
    if text.startswith(("/", "./", "../", "~")) or (is_gguf and text.count("/") < 2):
        return PathSource(text)
    if is_gguf and not _REPOSITORY.fullmatch(text) and ":" not in text:
        return PathSource(text)
    return _parse_repository(text)


def canonical_source(text: str) -> str:
    """Return the one spelling of a source, so that another changes no plan and no lock."""
    source = parse_source(text)
    if isinstance(source, ClusterSource):
        return f"cluster:{source.path}"
    if not isinstance(source, HubSource):
        return source.url if isinstance(source, S3Source) else text
    short = source.repo if source.revision == "main" else f"{source.repo}@{source.revision}"
    if source.automatic:
        short += ":auto"
    elif source.tag:
        short += f":{source.tag.upper()}"
    elif source.path:
        short += f"/{source.path}"
    # A revision such as refs/pr/1 has no short form.
    return short if "/" not in source.revision and _REPOSITORY.fullmatch(short) else text


def without_secrets(text: str) -> str:
    """Return a source that is safe to show and to store: an address loses its login and query."""
    if "://" not in text or text.lower().startswith("s3://"):
        return text
    try:
        parts = split_url(text)
    except ValueError:
        scheme, _, rest = text.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"
    if parts.hostname in _HUB_HOSTS and "@" not in parts.netloc:
        return text
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def split_url(text: str) -> SplitResult:
    """Return an address's parts. Unlike urlsplit's errors, this one's never quote a password."""
    try:
        parts = urlsplit(text)
        is_cut = parts.port is None and parts.netloc.endswith(":") and "@" in text
    except ValueError:
        is_cut = True
    if is_cut and "@" in text:
        raise ValueError(
            "the address's password holds a character that ends it. Write / as %2F, ? as %3F, "
            "# as %23, [ as %5B and ] as %5D."
        )
    if is_cut:
        raise ValueError("the address's host or port is not valid. Write https://HOST:PORT/PATH.")
    return parts


def why_no_file(url: str, mirror: str = "") -> str | None:
    """Return what to write in place of an address that is a page about a model, not its file.

    `mirror` is the Hub's mirror that the user has named, if any.
    """
    parts = split_url(url)
    if parts.hostname in _OLLAMA_HOSTS and "/blobs/" not in parts.path:
        return _NOT_OLLAMA
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    page = _REPOSITORY.fullmatch(parts.path.strip("/"))
    if not page or re.match(r"/[^/]+/[^/]+/resolve/", parts.path):
        return None
    names_no_file = not (page["path"] or parts.path.lower().endswith(".gguf"))
    is_mirror = parts.hostname in _HUB_MIRRORS or mirror.startswith(origin)
    if (page["revision"] and parts.hostname != "github.com") or (is_mirror and names_no_file):
        return (
            f"this is a page, not a model's file. If {parts.hostname} is a mirror of the Hub, "
            f"export HF_ENDPOINT={origin} and write {canonical_source(f'hf.co{parts.path}')}."
        )
    return None


def _parse_url(text: str) -> Source:
    parts = split_url(text)
    if parts.scheme == "file":
        return PathSource(unquote(parts.path))
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(f"{without_secrets(text)} is not an http or https address.")
    if parts.hostname not in _HUB_HOSTS:
        return UrlSource(text.replace(" ", "%20"))
    if "@" in parts.netloc:
        raise ValueError("a Hub address takes no login. Remove it, and set HF_TOKEN.")
    # The model page names the file that is open in its side panel this way.
    if shown := parse_qs(parts.query).get("show_file_info"):
        return _parse_repository("/".join([*parts.path.strip("/").split("/")[:2], shown[0]]))
    return _parse_repository(parts.path.strip("/"), quoted=True)


def _parse_repository(text: str, *, quoted: bool = False) -> HubSource:
    match = _REPOSITORY.fullmatch(text)
    if not match and re.fullmatch(r"[\w.-]+:[\w.-]+", text):
        raise ValueError(f"{text} is not a model source: it lacks an owner. {_NOT_OLLAMA}")
    if not match:
        raise ValueError(
            f"{text} is not a model source. Write OWNER/REPO, OWNER/REPO:QUANTISATION, "
            "OWNER/REPO/FILE.gguf, an address, or a path that starts with ./, / or ~. On Slurm, "
            "also list:NAME or cluster:PATH."
        )
    path = (match["path"] or "").strip("/")
    return HubSource(
        repo=match["repo"],
        revision=unquote(match["revision"] or match["pinned"] or "main"),
        tag=match["tag"],
        path=(unquote(path) if quoted else path) or None,
    )
