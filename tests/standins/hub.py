"""The Hugging Face Hub: listings, gating, and redirects to signed addresses on another host."""

import hashlib
import re
import secrets
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import quote

from tests.standins.web import StandIn
from tests.support.assets import sha256

TOKEN, STRANGERS_TOKEN = "hf_" + "allowed" * 5, "hf_" + "stranger" * 4
_PAGE = 3


@dataclass
class Repository:
    gated: bool
    private: bool
    main: str = ""
    commits: dict = field(default_factory=dict)


class Cdn(StandIn):
    def __init__(self, address):
        super().__init__(address)
        self.signed, self._used = {}, Counter()
        self.uses = 1000
        """How many requests a signature is good for: its lifetime, without a clock."""
        self.faults = []
        """Options for `send_file`, for the next downloads that run to the end of a file."""

    def handle(self, exchange):
        # Object stores refuse a request that has both a signature and a token.
        if "Authorization" in exchange.headers:
            return exchange.reply(400)
        signature = exchange.query.get("Signature")
        self._used[signature] += 1
        path, bound = self.signed.get(signature, (None, None))
        if path is None or self._used[signature] > self.uses:
            return exchange.reply(403)
        # A signature that was asked for with a Range is good for that one alone.
        if bound not in (None, exchange.headers.get("Range")):
            return exchange.reply(403, b"Auth failed: invalid range")
        whole = exchange.headers.get("Range", "-").endswith("-")
        return exchange.send_file(path, **(self.faults.pop(0) if whole and self.faults else {}))

    def downloads(self):
        """The Range of each request for more than a header."""
        ranges = [seen.headers.get("Range", "bytes=0-") for seen in self.seen]
        return [each for each in ranges if each.endswith("-")]


class Hub(StandIn):
    def __init__(self, address):
        super().__init__(address)
        self.cdn = Cdn(address)
        self.repositories, self.renamed, self.checksums = {}, {}, {}
        self.buckets = {}
        """For the path of a bucket, the folder that holds its files."""

    def __enter__(self):
        self.cdn.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.cdn.__exit__()
        super().__exit__()

    def publish(self, name, files, gated=False, private=False):
        """Push a commit, which maps paths to files."""
        repository = self.repositories.setdefault(name, Repository(gated, private))
        repository.main = secrets.token_hex(20)
        repository.commits[repository.main] = files
        for path in files.values():
            # A hollow model is too long to hash, and is never downloaded.
            hollow = path.stat().st_size > 1e9
            self.checksums[path] = secrets.token_hex(32) if hollow else sha256(path)
        return repository.main

    def handle(self, exchange):
        for bucket, folder in self.buckets.items():
            file = folder / exchange.route.removeprefix(f"/{bucket}/")
            if exchange.route.startswith(f"/{bucket}/") and file.is_file():
                return exchange.send_file(file)
        match = re.fullmatch(
            r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/]+)()", exchange.route
        ) or re.fullmatch(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", exchange.route)
        if not match:
            return exchange.reply(404)
        name, action, revision, path = match.groups()
        if name in self.renamed:
            moved = exchange.path.replace(name, self.renamed[name])
            return exchange.reply(307, headers={"Location": moved})
        token = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
        if refusal := self._refusal(self.repositories.get(name), token, action):
            return exchange.reply(refusal[0], {"error": "no"}, {"X-Error-Code": refusal[1]})
        repository = self.repositories[name]
        commit = repository.main if revision == "main" else revision
        if commit not in repository.commits:
            return exchange.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = repository.commits[commit]
        if action == "revision":
            return exchange.reply(200, {"sha": commit, "gated": repository.gated and "manual"})
        if action == "tree":
            return self._list(exchange, files)
        if path not in files:
            return exchange.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        if not _is_large(path):
            return exchange.send_file(files[path])
        signature = secrets.token_hex(8)
        self.cdn.signed[signature] = files[path], exchange.headers.get("Range")
        headers = {
            "Location": f"{self.cdn.url}/{quote(path)}?Signature={signature}",
            "X-Repo-Commit": commit,
            "X-Linked-Etag": f'"{self.checksums[files[path]]}"',
            "X-Linked-Size": files[path].stat().st_size,
        }
        return exchange.reply(302, headers=headers)

    def _refusal(self, repository, token, action):
        known = token in (TOKEN, STRANGERS_TOKEN)
        if repository and repository.gated and action == "resolve" and token != TOKEN:
            return (403 if known else 401), "GatedRepo"
        if repository is None or (repository.private and token != TOKEN):
            return (404, "RepoNotFound") if known else (401, "")
        return (401, "") if token and not known else None

    def _list(self, exchange, files):
        recursive = exchange.query.get("recursive") == "true"
        folders = sorted({path.partition("/")[0] for path in files if "/" in path})
        rows = [{"type": "directory", "path": folder, "size": 0} for folder in folders]
        for path, file in files.items():
            size, oid = file.stat().st_size, hashlib.sha1(path.encode()).hexdigest()
            large = {"lfs": {"oid": self.checksums[file], "size": size}} if _is_large(path) else {}
            if recursive or "/" not in path:
                rows.append({"type": "file", "path": path, "size": size, "oid": oid, **large})
        start = int(exchange.query.get("cursor", 0))
        following = f"{self.url}{exchange.route}?recursive=true&cursor={start + _PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if start + _PAGE < len(rows) else {}
        exchange.reply(200, rows[start : start + _PAGE], link)


def _is_large(path):
    return path.endswith((".gguf", ".safetensors"))
