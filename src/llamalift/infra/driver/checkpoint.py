"""Reading a stack's state straight from a backend in a folder, which spares a run of Pulumi.

Only the format that is known here is read. Anything else, and any fault, is left to Pulumi.
"""

import base64
import json
import os
import threading
from functools import cache
from pathlib import Path
from typing import Any

from llamalift.debug import log_swallowed, suppress
from llamalift.errors import LlamaliftError
from llamalift.infra.driver.backend import (
    PHRASE,
    PHRASE_FILE,
    URL,
    backend_variables,
    chosen_backend,
    own_stacks_in_use,
)
from llamalift.infra.driver.program import read_settings
from llamalift.infra.properties import is_secret
from llamalift.project.project import Project
from llamalift.storage.stores import folder_of

_CHECKPOINT_VERSION = 3
# Version 1 of Pulumi's passphrase secrets is AES-256-GCM, with a key from PBKDF2 and SHA-256.
_SECRETS_VERSION = "v1"
_KEY_BYTES = 32
_KEY_ROUNDS = 1_000_000
_UNFAMILIAR = (OSError, AttributeError, KeyError, TypeError, ValueError)
_deriving = threading.Lock()


def read_checkpoint(project: Project, stack: str) -> dict[str, Any] | None:
    """Return the `deployment` of `pulumi stack export --show-secrets`, or None to ask Pulumi."""
    variables = {**os.environ, **backend_variables(project)}
    stacks = _find_stacks_folder(variables)
    if stacks is None:
        return None
    if not any(stacks.glob(f"**/{stack}.*")):
        # A folder that is shared may only be closed to this user, which Pulumi would say.
        return None if chosen_backend(project) else {}
    path = stacks / str(read_settings(project).get("name")) / f"{stack}.json"
    try:
        return _read_unsealed(path, _read_passphrase(variables))
    except _UNFAMILIAR as error:
        log_swallowed(error)
        return None


def derive_key_ahead(project: Project, stack: str | None) -> None:
    """Start to derive the key of a stack's secrets, which takes 0.15 s, in the background.

    None means the only stack that has a machine. Whatever fails here fails again at the reading.
    """

    def derive() -> None:
        with suppress(LlamaliftError, *_UNFAMILIAR):
            (name,) = [stack] if stack else own_stacks_in_use(project)
            variables = {**os.environ, **backend_variables(project)}
            if folder := _find_stacks_folder(variables):
                (path,) = folder.glob(f"*/{name}.json")
                _read_unsealed(path, _read_passphrase(variables))

    if project.known_id():
        threading.Thread(target=derive).start()


def _find_stacks_folder(variables: dict[str, str | None]) -> Path | None:
    url = variables[URL] or ""
    # Pulumi has rules of its own for `file://~` and `file://.`.
    folder = folder_of(url) if url.startswith("file:///") else None
    return folder / ".pulumi" / "stacks" if folder and folder.is_dir() else None


def _read_passphrase(variables: dict[str, str | None]) -> str:
    """Return the passphrase. As with Pulumi, the variable that holds it wins over the file."""
    if (phrase := variables.get(PHRASE)) is not None:
        return phrase
    return Path(variables[PHRASE_FILE] or "").read_text("utf-8").strip()


def _read_unsealed(path: Path, passphrase: str) -> dict[str, Any]:
    stored = json.loads(path.read_bytes())
    if stored["version"] != _CHECKPOINT_VERSION:
        raise ValueError("the checkpoint has another version")
    # `up` writes the first name, and `stack import` the second.
    latest = stored["checkpoint"].get("latest") or stored["checkpoint"]["Latest"]
    provider = latest["secrets_providers"]
    version, salt, sealed_sample = provider["state"]["salt"].split(":", 2)
    if (provider["type"], version) != ("passphrase", _SECRETS_VERSION):
        raise ValueError("the secrets have another provider")
    with _deriving:  # so that a reading waits for `derive_key_ahead`, and does not repeat it
        key = _derive_key(passphrase, base64.b64decode(salt))
    _decrypt(sealed_sample, key)  # raises for a wrong passphrase, even if there is no secret
    return dict(_unseal(latest, key))


def _unseal(value: Any, key: bytes) -> Any:
    """Return a part of a checkpoint with each secret's `ciphertext` turned into `plaintext`."""
    if isinstance(value, list):
        return [_unseal(each, key) for each in value]
    if not isinstance(value, dict):
        return value
    found = {name: _unseal(each, key) for name, each in value.items()}
    if is_secret(found):
        found["plaintext"] = _decrypt(found.pop("ciphertext"), key)
    return found


@cache
def _derive_key(passphrase: str, salt: bytes) -> bytes:
    # Late, so that it loads in the thread that reads ahead. hashlib's PBKDF2 takes twice as long.
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC

    return PBKDF2HMAC(SHA256(), _KEY_BYTES, salt, _KEY_ROUNDS).derive(passphrase.encode())


def _decrypt(sealed: str, key: bytes) -> str:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    version, nonce, data = sealed.split(":")
    if version != _SECRETS_VERSION:
        raise ValueError("a secret has another version")
    try:
        return AESGCM(key).decrypt(base64.b64decode(nonce), base64.b64decode(data), None).decode()
    except InvalidTag:
        raise ValueError("the passphrase does not open a secret") from None
