"""apt, as root: patient with locks, and never near a driver."""

import re
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path

from llamalift.onhost.install import changes as ledger
from llamalift.onhost.runtime.operations import Job
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.shell import answer, capture, environment

DRIVER_PACKAGES = (
    "*nvidia*",
    "amdgpu-dkms*",
    "cuda-drivers*",
    "cuda-compat*",
    "dkms",
    "libcuda1*",
    "libcudadebugger*",
    "libnvcuvid*",
    "libnvoptix*",
    "libxnvctrl*",
)
CONTAINER_PACKAGES = ("nvidia-container*", "libnvidia-container*")
"""Named like the driver's, and no part of it."""

_QUIET = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
_LOCKED = re.compile(r"Could not get lock|Unable to (acquire|lock)")
# apt closes its status descriptor for the packages' scripts, so that cannot be standard output.
_REPORTING = ["sh", "-c", 'exec apt-get -o APT::Status-Fd=3 -o Dpkg::Use-Pty=0 "$@" 3>&1', "sh"]
_INSTALL = ["install", "-y", "--no-install-recommends", "--no-remove"]


def install(job: Job, packages: list[str], lock_timeout: float, if_absent: str = "") -> None:
    """`if_absent` is the error for when apt knows no such package."""
    update(job, lock_timeout)
    if if_absent and not all(map(offers, packages)):
        raise HostError(if_absent)
    add(job, packages, lock_timeout)


def update(job: Job, lock_timeout: float) -> str:
    """Returns apt's complaints."""
    # Without --error-on, a bad signature exits 0. A failure is not final, though: it may be some
    # other repository's, and if it is ours the install says so with this output above it.
    for _ in range(2):
        code, output = _apt_get(job, ["update", "--error-on=any"], lock_timeout)
        if not code:
            return ""
    return output


def offers(package: str) -> bool:
    return bool(re.search(r"Candidate: [^(]", capture(["apt-cache", "policy", package])[1]))


def would_add(packages: Sequence[str]) -> list[str]:
    rehearsal = answer(["apt-get", "--simulate", *_INSTALL, *packages])
    return re.findall(r"(?m)^Inst (\S+)", rehearsal)


def is_driver(package: str) -> bool:
    def among(patterns: Sequence[str]) -> bool:
        return any(fnmatch(package, pattern) for pattern in patterns)

    return among(DRIVER_PACKAGES) and not among(CONTAINER_PACKAGES)


def add(job: Job, packages: Sequence[str], lock_timeout: float) -> None:
    # The rehearsal takes no lock, and would see another apt's half-done work. This waits for it.
    _apt_get(job, ["check"], lock_timeout)
    code, rehearsal = job.attempt(["apt-get", "--simulate", *_INSTALL, *packages], _QUIET)
    if code:
        raise HostError(f"apt cannot install {' '.join(packages)}.")
    # "Inst name [old version] (new version ...)" is an upgrade; with no brackets the name is new.
    changes = re.findall(r"(?m)^Inst (\S+) (\[)?", rehearsal)
    drivers = [name for name, _ in changes if is_driver(name)]
    if drivers:
        raise HostError(
            f"apt would change the NVIDIA driver ({', '.join(drivers)}), which breaks the GPU "
            "until a reboot. Nothing was installed. Install the packages yourself, or use "
            "install: conda."
        )
    ledger.note(job.root, packages=[name for name, upgrade in changes if not upgrade])
    addresses = capture(["apt-get", "--print-uris", *_INSTALL, *packages])[1]
    total = sum(int(size) for size in re.findall(r"(?m)^'\S+' \S+ (\d+)", addresses))

    def report(line: str) -> None:
        if match := re.match(r"dlstatus:\d+:([\d.]+):", line):
            job.progress("packages", int(total * float(match[1]) / 100), total or None)
        elif match := re.match(r"pmstatus:.*?:[\d.]+:(.*)", line):
            job.progress(match[1])

    if _apt_get(job, [*_INSTALL, *packages], lock_timeout, report)[0]:
        raise HostError(f"apt failed to install {' '.join(packages)}.")


def versions() -> dict[str, str]:
    """Every installed package."""
    listing = capture(["dpkg-query", "-W", "-f=${db:Status-Status} ${Package} ${Version}\n"])[1]
    return dict(re.findall(r"(?m)^installed (\S+) (\S+)$", listing))


def undo(root: Path) -> str | None:
    """Remove what the ledger lists. Returns the reason when some of it has to stay."""
    if ledger.pass_on(root):
        return "The packages we installed stay, since another stack on this host may use them."
    ours = sorted(set(ledger.packages()) & set(versions()))
    if "docker.io" in ours and answer(["docker", "ps", "--all", "--quiet"]):
        return "The packages we installed stay, since Docker holds containers that are not ours."
    if ours:
        rehearsal = capture(["apt-get", "--simulate", "purge", *ours])[1]
        if needed_by := set(re.findall(r"(?m)^(?:Purg|Remv) (\S+)", rehearsal)) - set(ours):
            return f"The packages we installed stay, since {min(needed_by)} needs some of them."
        purge = ["apt-get", "-o", "DPkg::Lock::Timeout=120", "purge", "-y", *ours]
        code, output = capture(purge, timeout=900, env=environment(_QUIET))
        if code:
            raise HostError("apt failed to remove the packages we installed.", output)
    ledger.restore_files()
    return None


def _attempt(
    job: Job, arguments: list[str], on_line: Callable[[str], None] | None
) -> tuple[int, str]:
    with job.fetching() as fetched:

        def watch(line: str) -> None:
            # Once apt unpacks, the link is free.
            if line.startswith(("pmstatus:", "Fetched ")):
                fetched()
            (on_line or job.progress)(line)

        return job.attempt([*(_REPORTING if on_line else ["apt-get"]), *arguments], _QUIET, watch)


def _apt_get(
    job: Job,
    arguments: list[str],
    lock_timeout: float,
    on_line: Callable[[str], None] | None = None,
) -> tuple[int, str]:
    deadline = time.monotonic() + lock_timeout
    mended, pause = False, 0.1
    while True:
        code, output = _attempt(job, arguments, on_line)
        if code and "dpkg was interrupted" in output and not mended:
            mended = True
            job.attempt(["dpkg", "--configure", "-a"], _QUIET)
        elif code and _LOCKED.search(output):
            if time.monotonic() > deadline:
                raise HostError(
                    f"Another program has held apt's lock for {lock_timeout:g} s. Let it finish, "
                    "or raise timeouts.apt_lock."
                )
            job.say("waiting for another program to release apt's lock")
            time.sleep(pause := min(2 * pause, 2))
        else:
            return code, output
