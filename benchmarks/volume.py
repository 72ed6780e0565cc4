"""Times a rebuild whose model and engine are on a volume, against a bare boot and load.

It needs root. It exits 1 when a run fails or the target is missed.
"""

import sys
import threading
from functools import partial

from benchmarks.rebuild import floor, variants
from benchmarks.rebuild.ours import Project
from benchmarks.rebuild.stage import received
from tests.standins.aws import Aws
from tests.standins.lambda_cloud import LambdaCloud
from tests.standins.volumes import BlockDevice
from tests.support.lab.hosts import BRIDGE

OVER_FLOOR = 1.25


class _TimedBoot:
    """A cloud that starts the host `delay` seconds after the launch, and then gives its address."""

    def __init__(self):
        super().__init__(BRIDGE)
        self.held = {"pending", "booting"}
        self.delay = 0
        self.boot = None

    def _launch(self, *request):
        answer = super()._launch(*request)
        rental = self.deployments[-1]
        rental.reads = 1
        threading.Timer(self.delay, self._come_up, [rental]).start()
        return answer


class _Aws(_TimedBoot, Aws):
    GPU = "a10g"

    def _come_up(self, rental):
        with self._lock:
            rental.host = self.boot(rental.public_keys, BlockDevice.make_room_in)
            self._set(rental, "running")


class _Lambda(_TimedBoot, LambdaCloud):
    GPU = "a10"

    def _come_up(self, rental):
        (volume,) = self.volumes
        with self._lock:
            mount = partial(volume.share_with, target=f"/lambda/nfs/{volume.name}")
            rental.host = self.boot(rental.public_keys, mount)
            rental.status = "active"


_CLOUDS = {"aws": _Aws, "lambda": _Lambda}


def _rebuild(project, delay, log):
    project.cloud.delay = delay
    with project.machine(log, "plain"):
        log.start()
        before = len(project.cloud.calls)
        seconds = project.up(log)
        (rental,) = project.cloud.billing
        calls = project.cloud.calls[before:]
        log.say(f"the cloud was asked: {', '.join(calls)}")
        return {"seconds": seconds, "bytes": received(rental.host), "calls": len(calls)}


def _measure(stage, options, results):
    name, cloud = options.cloud, _CLOUDS[options.cloud]()
    machine = {"cloud": name, "gpu": cloud.GPU, "volume": True}
    project = Project(stage, options.route, cloud, machine=machine).warm_up(results)
    for _ in range(options.runs):
        results.record("volume", None, "floor", partial(floor.measure, stage, options.route))
        results.record("volume", None, name, partial(_rebuild, project, 0))
    if options.boot_delay:
        results.record("volume", None, "slow boot", partial(_rebuild, project, options.boot_delay))


def _report(options, median):
    """Only the runs with no delay are held against the target."""
    name, least = options.cloud, median("floor")
    megabytes, calls = median(name, "bytes") / 1e6, median(name, "calls")
    print(f"Boot plus load: {least:.2f} s")
    print(f"A rebuild takes {megabytes:.1f} MB over the link, and {calls:.0f} calls to {name}")
    if delay := options.boot_delay:
        seconds = median("slow boot", runs=1)
        print(f"With {delay} s added to both boots: {variants.compare(seconds, least + delay)}")
    return variants.judge("a rebuild with a volume", median(name), least, OVER_FLOOR)


def main():
    parser = variants.parser("volume", __doc__)
    parser.add_argument("--cloud", choices=_CLOUDS, default="aws")
    parser.add_argument(
        "--boot-delay", type=int, default=60, help="seconds, for one more run; 0 leaves it out"
    )
    return variants.run("volume", parser.parse_args(), _measure, _report)


if __name__ == "__main__":
    sys.exit(main())
