"""A stack's secrets: which it asks for, and making those that are missing."""

import os
import re
import secrets
from pathlib import Path
from typing import Any

from llamalift.errors import BadInput, suggest
from llamalift.files import locked, write_whole
from llamalift.project.project import Project
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.gateway import SERVER_KEY
from llamalift.spec.sections.server import KEY_RULE, VARIABLE, ServerSpec, is_key
from llamalift.text import decode_typed

ROTATE_VARIABLE = "LLAMALIFT_ROTATE"
_LARGEST_FILE = 1 << 20

Wanted = dict[str, Any]
"""A fixed `api_key`, the `members`, the user's `tls`, and the names to `rotate`."""
Keys = dict[str, Any]
"""`api_key`, `fixed`, `ssh_key`, and `team`: its `members`, `authority` and `tls`."""


def new_api_key() -> str:
    return secrets.token_hex(32)


def wanted(project: Project, server: ServerSpec) -> Wanted:
    """Reads the files and variables that the stack names."""
    gateway, fixed, tls = server.gateway, fixed_key(project, server), None
    members = list(gateway.members) if gateway else []
    if gateway and (own := gateway.tls):
        from llamalift.project.certificates import checked

        certificate = _read(project, own.certificate, "server.gateway.tls.certificate")
        key = _read(project, own.key, "server.gateway.tls.key")
        tls = checked(certificate, key, gateway.hostname)
    return {"api_key": fixed, "members": members, "tls": tls, "rotate": _to_rotate(members, fixed)}


def fixed_key(project: Project, server: ServerSpec) -> str | None:
    where, key = "server.api_key", server.api_key
    if server.api_key_file:
        where = "server.api_key_file"
        key = decode_typed(_read(project, server.api_key_file, where)).strip()
    elif key and (match := VARIABLE.fullmatch(key)):
        name = match[1] or match[2]
        if not (key := os.environ.get(name, "").strip()):
            raise BadKey(where, f"the variable {name} is not set. Export the key.")
    if key is not None and not is_key(key):
        raise BadKey(where, f"{KEY_RULE}, and what this names holds something else.")
    return key


def are_current(keys: Keys, asked: Wanted) -> bool:
    team = keys.get("team") or {}
    fixed = keys.get("api_key") if keys.get("fixed") else None
    have = (fixed, sorted(team.get("members") or ()), team.get("tls"))
    want = (asked.get("api_key"), sorted(asked.get("members") or ()), asked.get("tls"))
    return have == want and not asked.get("rotate")


def renewed(project: Project, stack: str, keys: Keys, asked: Wanted) -> Keys:
    """Each key stays until it is rotated, or its member leaves."""
    team, rotate, fixed = keys.get("team") or {}, asked.get("rotate") or (), asked.get("api_key")
    old = {**(team.get("members") or {}), SERVER_KEY: not keys.get("fixed") and keys.get("api_key")}

    def key_of(name: str) -> str:
        return (name not in rotate and old.get(name)) or new_api_key()

    members, authority = {n: key_of(n) for n in asked.get("members") or ()}, team.get("authority")
    if members and not (authority or asked.get("tls")):
        from llamalift.project.certificates import new_authority

        authority = new_authority(stack)
    return {
        "api_key": fixed or key_of(SERVER_KEY),
        "fixed": bool(fixed),
        "ssh_key": keys.get("ssh_key") or project_ssh_key(project),
        "team": {"format": 1, "members": members, "authority": authority, "tls": asked.get("tls")},
    }


def _to_rotate(members: list[str], fixed: str | None) -> list[str]:
    names = re.findall(r"[^\s,]+", os.environ.get(ROTATE_VARIABLE, ""))
    if unknown := [name for name in names if name not in (SERVER_KEY, "all", *members)]:
        hint = suggest(unknown[0], [SERVER_KEY, *members, "all"])
        raise BadInput(f"There is no key of {unknown[0]} to rotate. {hint}")
    if fixed and (SERVER_KEY in names or (names and not members)):
        raise BadInput("The stack file fixes the server's key. To rotate it, change it there.")
    return [SERVER_KEY, *members] if "all" in names else names


def _read(project: Project, path: str, where: str) -> bytes:
    file = project.root / Path(os.path.expanduser(path))
    try:
        with file.open("rb") as content:
            return content.read(_LARGEST_FILE)
    except OSError as error:
        raise BadKey(where, f"cannot read {file}: {error.strerror}. Correct the path.") from None


def project_ssh_key(project: Project) -> str:
    """One for all of a user's stacks in a project, since a cloud may never delete a key."""
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    path = project.state / "ssh" / "id_ed25519"
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            key = Ed25519PrivateKey.generate().private_bytes(
                form.Encoding.PEM, form.PrivateFormat.OpenSSH, form.NoEncryption()
            )
            write_whole(path, key, 0o600)
    return path.read_text()


def public_key(private_key: str) -> str:
    from cryptography.hazmat.primitives import serialization as form

    key = form.load_ssh_private_key(private_key.encode(), None).public_key()
    return key.public_bytes(form.Encoding.OpenSSH, form.PublicFormat.OpenSSH).decode()
