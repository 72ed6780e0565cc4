"""A stack's secrets: which it asks for, and making those that are missing."""

import os
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from llamalift.debug import hide, suppress
from llamalift.errors import BadInput, suggest
from llamalift.files import locked, write_whole
from llamalift.project.project import Project
from llamalift.spec.fields import BadKey
from llamalift.spec.sections.gateway import SERVER_KEY
from llamalift.spec.sections.server import KEY_RULE, VARIABLE, ServerSpec, is_key
from llamalift.text import decode_typed
from llamalift.values.machine import Machine

_LARGEST_FILE = 1 << 20

# Both are Pulumi's properties, and may have been written by another version.
Wanted = dict[str, Any]
"""A fixed `api_key`, the `members`, the user's `tls`, and the names to `rotate`."""
Keys = dict[str, Any]
"""`api_key`, `fixed`, `ssh_key`, and `team`: its `members`, `authority` and `tls`."""


def new_api_key() -> str:
    """Return a random key for a server or a member."""
    return hide(secrets.token_hex(32))


def wanted(project: Project, server: ServerSpec, *, rotate: Sequence[str]) -> Wanted:
    """Return which secrets the stack asks for, reading the files and variables that it names.

    `rotate` names the keys to renew: `server`, members, or `all`.
    """
    fixed = fixed_key(project, server)
    members = list(server.gateway.members) if server.gateway else []
    return {
        "api_key": fixed,
        "members": members,
        "tls": _read_own_tls(project, server),
        "rotate": _names_to_rotate(rotate, members, fixed),
    }


def fixed_key(project: Project, server: ServerSpec) -> str | None:
    """Return the API key that the stack sets, from its text, a variable or a file."""
    where = "server.api_key"
    key = server.api_key
    if server.api_key_file:
        where = "server.api_key_file"
        key = decode_typed(_read(project, server.api_key_file, where)).strip()
    elif key and (match := VARIABLE.fullmatch(key)):
        name = match[1] or match[2]
        if not (key := os.environ.get(name, "").strip()):
            raise BadKey(where, f"the variable {name} is not set. Export the key.")
    if key is None:
        return None
    if not is_key(hide(key)):
        raise BadKey(where, f"{KEY_RULE}, and what this names holds something else.")
    return key


def are_current(keys: Keys, asked: Wanted) -> bool:
    """Return whether the stored secrets are those asked for, with none to rotate."""
    team = keys.get("team") or {}
    fixed = keys.get("api_key") if keys.get("fixed") else None
    have = (fixed, sorted(team.get("members") or ()), team.get("tls"))
    want = (asked.get("api_key"), sorted(asked.get("members") or ()), asked.get("tls"))
    return have == want and not asked.get("rotate")


def renewed(project: Project, stack: str, keys: Keys, asked: Wanted) -> Keys:
    """Return the secrets asked for. Each key stays until it is rotated, or its member leaves."""
    team = keys.get("team") or {}
    fixed = asked.get("api_key")
    lasting = dict(team.get("members") or {})
    # A key that the stack had fixed may be known to others, so it does not outlive that setting.
    lasting[SERVER_KEY] = None if keys.get("fixed") else keys.get("api_key")
    for name in asked.get("rotate") or ():
        lasting.pop(name, None)

    members = {name: lasting.get(name) or new_api_key() for name in asked.get("members") or ()}
    authority = team.get("authority")
    if members and not (authority or asked.get("tls")):
        from llamalift.project.certificates import new_authority  # it imports cryptography

        authority = new_authority(stack)
    return {
        "api_key": fixed or lasting.get(SERVER_KEY) or new_api_key(),
        "fixed": bool(fixed),
        "ssh_key": keys.get("ssh_key") or project_ssh_key(project),
        "team": {"format": 1, "members": members, "authority": authority, "tls": asked.get("tls")},
    }


def _read_own_tls(project: Project, server: ServerSpec) -> Mapping[str, object] | None:
    gateway = server.gateway
    if not (gateway and gateway.tls):
        return None
    from llamalift.project.certificates import check_own_pair  # it imports cryptography

    certificate = _read(project, gateway.tls.certificate, "server.gateway.tls.certificate")
    key = _read(project, gateway.tls.key, "server.gateway.tls.key")
    return check_own_pair(certificate, key, gateway.hostname)


def _names_to_rotate(names: Sequence[str], members: list[str], fixed: str | None) -> list[str]:
    if unknown := [name for name in names if name not in (SERVER_KEY, "all", *members)]:
        hint = suggest(unknown[0], [SERVER_KEY, *members, "all"])
        raise BadInput(f"There is no key of {unknown[0]} to rotate.", remedy=hint)
    if fixed and (SERVER_KEY in names or (names and not members)):
        raise BadInput(
            "The stack file fixes the server's key.", remedy="To rotate it, change it there."
        )
    return [SERVER_KEY, *members] if "all" in names else list(names)


def _read(project: Project, path: str, where: str) -> bytes:
    file = project.root / Path(os.path.expanduser(path))
    try:
        with file.open("rb") as content:
            return content.read(_LARGEST_FILE)
    except OSError as error:
        raise BadKey(where, f"cannot read {file}: {error.strerror}. Correct the path.") from None


def project_key_file(project: Project) -> Path:
    """Return where the project's private SSH key lies, once it has one."""
    return project.ensure_state() / "ssh" / "id_ed25519"


def find_ssh_key(project: Project, machine: Machine) -> str | None:
    """Return the private key that opens a rented machine, if it is on this computer.

    That is the project's own, or the one that `ssh` or `connect` saved for a colleague's machine.
    """
    own = project_key_file(project)
    for path in (own, own.with_name(f"{machine.label}.key")):
        with suppress(OSError, ValueError):
            key = path.read_text()
            if public_key(key) == machine.public_key:
                return key
    return None


def project_ssh_key(project: Project) -> str:
    """Return the project's private SSH key, making it at the first call.

    All of a user's stacks in a project share it, since a cloud may never delete a key.
    """
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    path = project_key_file(project)
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            key = Ed25519PrivateKey.generate().private_bytes(
                form.Encoding.PEM, form.PrivateFormat.OpenSSH, form.NoEncryption()
            )
            write_whole(path, key, 0o600)
    return path.read_text()


def public_key(private_key: str) -> str:
    """Return the public half of an SSH key, as a line of authorized_keys."""
    from cryptography.hazmat.primitives import serialization as form

    key = form.load_ssh_private_key(private_key.encode(), None).public_key()
    return key.public_bytes(form.Encoding.OpenSSH, form.PublicFormat.OpenSSH).decode()
