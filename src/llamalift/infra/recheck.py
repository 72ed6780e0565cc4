"""Asking a host whether the server that Pulumi's state describes is still as it was proven."""

from llamalift.infra.state import Deployment
from llamalift.provision.recheck import ProvenServer, errors_as_not_ready, recheck_server
from llamalift.targets.protocol import Target
from llamalift.values.proof import Proof


def recheck(deployment: Deployment, target: Target, *, exactly: bool) -> Proof:
    """Return the proof as it stands now, or raise NotReady.

    `exactly` asks whether `up` has nothing to do, and not only whether the server serves.
    """
    proven = ProvenServer(
        machine=deployment.machine,
        plan=deployment.plan,
        proof=deployment.proof,
        api_key=deployment.api_key,
        members=(deployment.inputs.get("team") or {}).get("members") if exactly else None,
    )
    with errors_as_not_ready(), target.open(proven.machine) as agent:
        return recheck_server(agent, target.project, proven, exactly=exactly)
