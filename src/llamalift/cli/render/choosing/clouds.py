"""What `clouds` prints."""

from collections.abc import Sequence

from llamalift.cli.render.output import Output
from llamalift.workflows.clouds import AccessState, CloudAccess

_VERDICTS: dict[AccessState, str] = {
    "ready": "ready",
    "missing": "no credentials",
    "rejected": "the credentials do not work",
    "unknown": "the credentials could not be checked",
}


def show_clouds(output: Output, clouds: Sequence[CloudAccess]) -> None:
    """Print whether each cloud is ready, with what to do about those that are not."""
    output.table([(cloud.name, _describe(cloud)) for cloud in clouds])
    if any(cloud.ready for cloud in clouds):
        output.advise("See what can be rented with `llamalift offers`.")
    else:
        output.note("This computer (cloud: local) and a host of your own (ssh, slurm) need no key.")
    output.result({"clouds": [_cloud_json(cloud) for cloud in clouds]})


def _describe(cloud: CloudAccess) -> str:
    verdict = _VERDICTS[cloud.state]
    return f"{verdict}\n{cloud.advice}" if cloud.advice else verdict


def _cloud_json(cloud: CloudAccess) -> dict[str, object]:
    return {"name": cloud.name, "ready": cloud.ready, "state": cloud.state, "advice": cloud.advice}
