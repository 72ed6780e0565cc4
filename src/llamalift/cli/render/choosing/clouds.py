"""What `clouds` prints."""

import time
from collections.abc import Sequence

from llamalift.cli.render.output import Output
from llamalift.values.progress import duration
from llamalift.workflows.clouds import AccessState, AvoidedHost, CloudAccess

_VERDICTS: dict[AccessState, str] = {
    "ready": "ready",
    "missing": "no credentials",
    "rejected": "the credentials do not work",
    "unknown": "the credentials could not be checked",
}


def show_clouds(
    output: Output, clouds: Sequence[CloudAccess], avoided: Sequence[AvoidedHost]
) -> None:
    """Print whether each cloud is ready, with what to do about those that are not.

    The hosts that were given back follow.
    """
    output.table([(cloud.name, _describe(cloud)) for cloud in clouds])
    if avoided:
        output.say("\nGiven back:")
        output.table([(host.offer.cloud, _describe_host(host)) for host in avoided])
        output.advise("To rent them as any other, run `llamalift clouds --forget`.")
    if any(cloud.ready for cloud in clouds):
        output.advise("See what can be rented with `llamalift offers`.")
    else:
        output.note("This computer (cloud: local) and a host of your own (ssh, slurm) need no key.")
    hosts = [{"offer": h.offer.plain(), "reason": h.reason, "until": h.until} for h in avoided]
    output.result({"clouds": [_cloud_json(cloud) for cloud in clouds], "bad_hosts": hosts})


def _describe(cloud: CloudAccess) -> str:
    verdict = _VERDICTS[cloud.state]
    return f"{verdict}\n{cloud.advice}" if cloud.advice else verdict


def _describe_host(host: AvoidedHost) -> str:
    offer = host.offer
    seconds = host.until - time.time()
    left = f"{seconds / 86400:.0f} days" if seconds > 2 * 86400 else duration(seconds)
    what = f"{offer.gpus} x {offer.gpu_name} in {offer.region}"
    if offer.host_id:
        return f"host {offer.host_id} ({what}) is left out for {left}\n{host.reason}"
    return f"{what} is tried after the others for {left}\n{host.reason}"


def _cloud_json(cloud: CloudAccess) -> dict[str, object]:
    return {"name": cloud.name, "ready": cloud.ready, "state": cloud.state, "advice": cloud.advice}
