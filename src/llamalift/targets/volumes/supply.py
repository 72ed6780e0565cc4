"""Making a volume for a launch, and deleting one."""

import time
from dataclasses import replace

from llamalift.clouds import open_cloud
from llamalift.clouds.protocol import CloudRefusal, NoCloudAnswer, SoldOut, VolumeInUse
from llamalift.debug import log_swallowed
from llamalift.errors import BadInput, LlamaliftError
from llamalift.project.agreement import allows_volume
from llamalift.project.project import Project
from llamalift.targets.polling import poll
from llamalift.targets.values import AcquireRequest
from llamalift.targets.volumes import records
from llamalift.targets.volumes.choice import Rank, VolumeChoice, choose_volume, describe_new
from llamalift.targets.volumes.finding import find_volumes
from llamalift.targets.volumes.names import is_of_server, name_volume
from llamalift.values.machine import Offer, Volume
from llamalift.values.progress import Progress, Report, duration


class VolumeSupply:
    """Gives each launch of one `up` its volume. Only a machine that stays keeps a new one."""

    def __init__(self, request: AcquireRequest) -> None:
        self._request = request
        self._choice = VolumeChoice(request.plan)
        self._made: Volume | None = None

    @property
    def existing(self) -> Volume | None:
        """The volume that the server had when its offers were last listed."""
        return self._choice.existing

    def list_offers(self, rank: Rank) -> list[Offer]:
        """Look for the server's volume, and return the offers that go with what is found."""
        request = self._request
        if request.plan.machine.volume:
            self._await_listing()
        self._choice = choose_volume(
            request.project, request.stack, request.name, request.plan, request.intent
        )
        return self._choice.list_offers(rank)

    def provide(self, offer: Offer) -> Volume | None:
        """Return the volume to launch the offer with, making it if the server has none."""
        if volume := self.existing:
            if (volume.cloud, volume.region) != (offer.cloud, offer.region):
                raise SoldOut(f"{offer} is not beside the volume {volume}.")
            return volume
        if quoted := self._choice.quote(offer):
            self._made = self._make(quoted, offer)
        return self._made

    def discard_unused(self) -> None:
        """Delete the volume that was made for a launch which has left no machine."""
        request = self._request
        volume, self._made = self._made, None
        if volume is None:
            return
        try:
            delete_volume(request.project, volume, request.plan.timeouts.stop, request.report)
        except LlamaliftError as error:
            log_swallowed(error)
            request.warn(f"warning: the empty volume {volume.name} could not be deleted. {error}")
            self._choice = replace(self._choice, existing=volume)

    def _make(self, quoted: Volume, offer: Offer) -> Volume:
        """Record the volume, and then ask for it once."""
        request = self._request
        project = request.project
        self._require_agreed(quoted)
        assert quoted.size_gb is not None
        request.warn(f"Making {describe_new(quoted)} in {offer.region}.")
        cloud = open_cloud(offer.cloud, offer.region)
        name = name_volume(project, request.stack, request.name)
        account = cloud.account()

        def record(volume: Volume) -> Volume:
            listed_by = time.time() + request.plan.timeouts.lag
            known = records.VolumeRecord(
                stack=request.stack, volume=volume, account=account, listed_by=listed_by
            )
            records.save(project, known)
            return volume

        asked = record(quoted.model_copy(update={"name": name}))
        subnet = request.plan.machine.subnet_on(offer.cloud)
        try:
            made = cloud.create_volume(name, offer, quoted.size_gb, subnet)
        except (CloudRefusal, BadInput):
            records.forget(project, asked)
            raise
        except NoCloudAnswer as error:
            log_swallowed(error)
            record(asked)  # the lag counts from now: the call itself may have taken long
            if found := self._await_listing():
                return found
            raise NoCloudAnswer(f"{error} It made no volume.", remedy="Try again.") from None
        # One that is billed by what it holds costs nothing yet.
        return record(made.model_copy(update={"price": made.price or quoted.price}))

    def _await_listing(self) -> Volume | None:
        """Wait until a volume that was just asked for is listed, or is certain not to exist."""
        request = self._request
        project = request.project
        recorded = records.load(project, request.stack)
        own = [each.listed_by for each in recorded if is_of_server(each.volume, request.name)]
        if not any(own):
            return None
        for waited in poll(max(own) - time.time(), 5, request.cancel):
            for volume in find_volumes(project, request.stack, None).own:
                if is_of_server(volume, request.name):
                    return volume
            request.report(Progress(f"looking for a volume with no answer, {duration(waited)}"))
        return None

    def _require_agreed(self, quoted: Volume) -> None:
        request = self._request
        agreement = request.intent.agreement
        price = quoted.price or 0
        if not allows_volume(request.project, request.stack, request.name, price, agreement):
            raise BadInput(
                f"The server {request.name} needs {describe_new(quoted)}, which you have not "
                "agreed to.",
                remedy=f"Run `llamalift up -s {request.stack}` again to see it.",
            )


def delete_volume(project: Project, volume: Volume, limit: float, report: Report) -> None:
    """Delete a volume and its record, waiting `limit` seconds for a machine to let go of it."""
    cloud = open_cloud(volume.cloud, volume.region)
    for waited in poll(limit):
        try:
            cloud.delete_volume(volume)
        except (VolumeInUse, NoCloudAnswer) as error:
            if waited >= limit:
                raise
            log_swallowed(error)
            report(Progress(f"waiting until {volume.name} can be deleted, {duration(waited)}"))
        else:
            records.forget(project, volume)
            return
