"""Generating the API key and the SSH key."""

import secrets

from llamalift.files import locked, write_whole
from llamalift.project.project import Project


def new_api_key() -> str:
    return secrets.token_hex(32)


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
