"""What workflows/keys.py replaces."""  # TRANSITION

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llamalift.cli.render.clients import Endpoint
from llamalift.errors import BadInput, suggest
from llamalift.files import write_whole
from llamalift.workflows.stack import StackState


@dataclass(frozen=True)
class Gateway:
    state: StackState = field(repr=False)
    origin: str
    members: dict[str, str] = field(repr=False)
    authority: Path | None
    """The certificate of the stack's own authority, where that signs."""

    def summary(self) -> dict[str, Any]:
        certificate = self.authority and str(self.authority)
        return {
            "base_url": f"{self.origin}/v1",
            "members": list(self.members),
            "certificate": certificate,
        }

    def endpoint(self, member: str) -> Endpoint:
        if member not in self.members:
            raise BadInput(f"The gateway has no member {member}. {suggest(member, self.members)}")
        return Endpoint(self.origin, self.members[member], *self.state.served(), self.authority)

    def certificate(self) -> str:
        if not self.authority:
            raise BadInput("The gateway has your own certificate, so the stack hands none out.")
        return self.authority.read_text().strip()


def serving_key(state: StackState) -> str:
    """After a rotation that failed, the server still has the key from before."""
    state.served()
    assert state.server is not None
    return str(state.server["inputs"]["api_key"])


def gateway_of(state: StackState) -> Gateway | None:
    machine, wanted = state.require_machine(), state.served()[0].server.gateway
    if not wanted:
        return None
    from llamalift.project.gateway import gateway_url

    assert state.server is not None
    team, path = state.server["inputs"]["team"], None
    if not team.get("tls"):
        path = state.project.state / "certificates" / f"{state.stack}.pem"
        write_whole(path, team["authority"]["certificate"])
    # Members change at the start of an `up`, however it ends.
    members = state.keys["team"]["members"] or team["members"]
    return Gateway(state, gateway_url(machine, wanted, team), members, path)


def require_gateway(state: StackState) -> Gateway:
    if gateway := gateway_of(state):
        return gateway
    raise BadInput(f"The stack {state.stack} has no gateway. Add server.gateway, and run `up`.")
