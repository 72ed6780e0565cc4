"""`clouds`: which clouds accept the user's credentials, and which of their hosts are avoided."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from llamalift.clouds import open_cloud
from llamalift.debug import log_swallowed, redact
from llamalift.errors import BadInput, LlamaliftError
from llamalift.targets.bad_hosts.memory import forget_all, list_avoided
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Offer

AccessState = Literal["ready", "missing", "rejected", "unknown"]
"""`rejected` credentials cannot work as they are. `unknown` ones got no answer about them."""


@dataclass(frozen=True)
class CloudAccess:
    """What came of trying one cloud's credentials."""

    name: str
    state: AccessState
    advice: str | None = None
    """Unless it is ready: what is wrong, and what to do. It holds no secret."""

    @property
    def ready(self) -> bool:
        """Whether the cloud has accepted the credentials."""
        return self.state == "ready"


@dataclass(frozen=True)
class AvoidedHost:
    """A host that was given back."""

    offer: Offer
    reason: str
    until: float


def check_clouds() -> list[CloudAccess]:
    """Try every cloud's credentials side by side, with a call that changes nothing."""
    with ThreadPoolExecutor(len(CLOUDS)) as pool:
        return list(pool.map(_check_cloud, CLOUDS))


def list_bad_hosts() -> list[AvoidedHost]:
    """Return the hosts that were given back and are still avoided, the oldest first."""
    return [AvoidedHost(each.offer, each.reason, each.avoided_until) for each in list_avoided()]


def forget_bad_hosts() -> int:
    """Have every host that was given back count as any other, and return how many there were."""
    return forget_all()


def _check_cloud(name: str) -> CloudAccess:
    try:
        cloud = open_cloud(name)
        if not cloud.has_key():
            return CloudAccess(name, "missing", cloud.info.how_to_get_access)
        cloud.require_unattended_credentials()
        cloud.account()
    except LlamaliftError as error:
        log_swallowed(error)
        state: AccessState = "rejected" if isinstance(error, BadInput) else "unknown"
        # A cloud's refusal may quote the key.
        return CloudAccess(name, state, redact(str(error)))
    return CloudAccess(name, "ready")
