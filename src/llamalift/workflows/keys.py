"""`keys`: a server's key, and its gateway as the members see it."""

from dataclasses import dataclass, field
from pathlib import Path

from llamalift.errors import BadInput, suggest
from llamalift.files import write_whole
from llamalift.project.gateway import public_url
from llamalift.values.intent import Intent
from llamalift.workflows.stack import Server, Stack


@dataclass(frozen=True)
class KeysResult:
    """The keys that a server accepts."""

    api_key: str = field(repr=False)
    members: dict[str, str] = field(repr=False)
    """The key of each member of its gateway, by name."""


@dataclass(frozen=True)
class Gateway:
    """A server's public HTTPS address, and who may use it."""

    origin: str
    members: dict[str, str] = field(repr=False)
    """Each one's key, by name."""
    authority: Path | None
    """The certificate of the stack's own authority, where that signs."""

    def summary(self) -> dict[str, object]:
        """Return what JSON shows of the gateway, which is no key."""
        return {
            "base_url": f"{self.origin}/v1",
            "members": list(self.members),
            "certificate": str(self.authority) if self.authority else None,
        }

    def key_of(self, member: str) -> str:
        """Return a member's key, or refuse a name that is no member's."""
        if member not in self.members:
            raise BadInput(
                f"The gateway has no member {member}.", remedy=suggest(member, self.members)
            )
        return self.members[member]

    def read_certificate(self) -> str:
        """Return the certificate that members must trust."""
        if not self.authority:
            raise BadInput("The gateway has your own certificate, so the stack hands none out.")
        return self.authority.read_text().strip()


def list_keys(stack: Stack) -> KeysResult:
    """Return the key of the stack's first server, and those of its gateway's members."""
    server = stack.require_server()
    api_key = server.require_deployment().api_key
    gateway = find_gateway(server)
    return KeysResult(api_key, gateway.members if gateway else {})


def find_gateway(server: Server) -> Gateway | None:
    """Return a server's gateway, if it has one. The authority's certificate is saved to a file."""
    deployment = server.require_deployment()
    spec = deployment.plan.server.gateway
    if not spec:
        return None
    team = deployment.team
    authority = None
    if not team.get("tls"):
        authority = (
            server.stack.project.ensure_state() / "certificates" / f"{server.stack.name}.pem"
        )
        write_whole(authority, team["authority"]["certificate"])
    # Members change at the start of an `up`, however it ends.
    members = server.keys["team"]["members"] or team["members"]
    # The stack may name the host as ~/.ssh/config does. Looking that up connects to nothing.
    host = server.stack.target(server.machine, Intent()).hops(server.machine)[-1].host
    return Gateway(public_url(host, spec, team), members, authority)


def require_gateway(server: Server) -> Gateway:
    """Return a server's gateway, or say how to add one."""
    if gateway := find_gateway(server):
        return gateway
    raise BadInput(
        f"The stack {server.stack.name} has no gateway.", remedy="Add server.gateway, and run `up`."
    )
