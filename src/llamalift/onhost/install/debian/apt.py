"""apt, as root. It waits for other programs' locks, and never touches a driver."""

import re
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from pathlib import Path

from llamalift.onhost.install.debian import changes
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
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


@operation(as_root=True)
def install(
    operation: Operation, packages: Sequence[str], lock_timeout: float, if_absent: str = ""
) -> None:
    """Update apt's lists and install the packages. `if_absent` is the error for an unknown one."""
    update_lists(operation, lock_timeout)
    if if_absent and not all(map(is_offered, packages)):
        raise HostError(if_absent)
    add_packages(operation, packages, lock_timeout)


def update_lists(operation: Operation, lock_timeout: float) -> str:
    """Run `apt-get update`, and return its output if it fails."""
    # Without --error-on, a bad signature exits 0. A failure is not final, though: it may be some
    # other repository's, and if not, the install says so with this output above it.
    for _ in range(2):
        code, output = _apt_get(operation, ["update", "--error-on=any"], lock_timeout)
        if not code:
            return ""
    return output


def is_offered(package: str) -> bool:
    """Return whether apt could install the package."""
    return bool(re.search(r"Candidate: [^(]", capture(["apt-cache", "policy", package])[1]))


def simulate_install(packages: Sequence[str]) -> list[str]:
    """Return all that apt would install or upgrade for these packages."""
    rehearsal = answer(["apt-get", "--simulate", *_INSTALL, *packages])
    return re.findall(r"(?m)^Inst (\S+)", rehearsal)


def is_driver(package: str) -> bool:
    """Return whether a package is a part of a GPU's driver."""

    def among(patterns: Sequence[str]) -> bool:
        return any(fnmatch(package, pattern) for pattern in patterns)

    return among(DRIVER_PACKAGES) and not among(CONTAINER_PACKAGES)


def add_packages(operation: Operation, packages: Sequence[str], lock_timeout: float) -> None:
    """Install the packages and note the new ones, but refuse if a driver would change."""
    # The rehearsal takes no lock, and would see another apt's half-done work. This waits for it.
    _apt_get(operation, ["check"], lock_timeout)
    code, rehearsal = operation.attempt(["apt-get", "--simulate", *_INSTALL, *packages], _QUIET)
    if code:
        raise HostError(f"apt cannot install {' '.join(packages)}.")
    # "Inst name [old version] (new version ...)" is an upgrade; with no brackets the name is new.
    planned = re.findall(r"(?m)^Inst (\S+) (\[)?", rehearsal)
    drivers = [name for name, _ in planned if is_driver(name)]
    if drivers:
        raise HostError(
            f"apt would change the NVIDIA driver ({', '.join(drivers)}), which breaks the GPU "
            "until a reboot. Nothing was installed.",
            remedy="Install the packages yourself, or use install: conda.",
        )
    changes.note_packages(operation.root, [name for name, upgrade in planned if not upgrade])
    addresses = capture(["apt-get", "--print-uris", *_INSTALL, *packages])[1]
    total = sum(int(size) for size in re.findall(r"(?m)^'\S+' \S+ (\d+)", addresses))

    def report(line: str) -> None:
        if match := re.match(r"dlstatus:\d+:([\d.]+):", line):
            operation.progress("packages", int(total * float(match[1]) / 100), total or None)
        elif match := re.match(r"pmstatus:.*?:[\d.]+:(.*)", line):
            operation.progress(match[1])

    code, _ = _apt_get(operation, [*_INSTALL, *packages], lock_timeout, report)
    if code:
        raise HostError(f"apt failed to install {' '.join(packages)}.")


def list_installed() -> dict[str, str]:
    """Return every installed package, with its version."""
    listing = capture(["dpkg-query", "-W", "-f=${db:Status-Status} ${Package} ${Version}\n"])[1]
    return dict(re.findall(r"(?m)^installed (\S+) (\S+)$", listing))


@call(as_root=True)
def undo_changes(root: Path) -> str | None:
    """Remove the packages that llamalift added and restore its files, or return why they stay."""
    if changes.leave_to_other_stacks(root):
        return "The added packages stay, since another stack on this host may use them."
    ours = sorted(set(changes.list_packages()) & set(list_installed()))
    if "docker.io" in ours and answer(["docker", "ps", "--all", "--quiet"]):
        return "The added packages stay, since Docker holds other containers."
    if ours:
        rehearsal = capture(["apt-get", "--simulate", "purge", *ours])[1]
        if needed_by := set(re.findall(r"(?m)^(?:Purg|Remv) (\S+)", rehearsal)) - set(ours):
            return f"The added packages stay, since {min(needed_by)} needs some of them."
        purge = ["apt-get", "-o", "DPkg::Lock::Timeout=120", "purge", "-y", *ours]
        code, output = capture(purge, timeout=900, env=environment(_QUIET))
        if code:
            raise HostError("apt failed to remove the added packages.", output)
    changes.restore_files()
    return None


def _attempt(
    operation: Operation, arguments: list[str], on_line: Callable[[str], None] | None
) -> tuple[int, str]:
    with operation.fetching() as fetched:

        def watch(line: str) -> None:
            # Once apt unpacks, the bandwidth is free.
            if line.startswith(("pmstatus:", "Fetched ")):
                fetched()
            (on_line or operation.progress)(line)

        program = _REPORTING if on_line else ["apt-get"]
        return operation.attempt([*program, *arguments], _QUIET, watch)


def _apt_get(
    operation: Operation,
    arguments: list[str],
    lock_timeout: float,
    on_line: Callable[[str], None] | None = None,
) -> tuple[int, str]:
    """Run apt-get once its lock is free, and mend a dpkg that was interrupted."""
    deadline = time.monotonic() + lock_timeout
    mended = False
    pause = 0.1
    while True:
        code, output = _attempt(operation, arguments, on_line)
        if code and "dpkg was interrupted" in output and not mended:
            mended = True
            operation.attempt(["dpkg", "--configure", "-a"], _QUIET)
        elif code and _LOCKED.search(output):
            if time.monotonic() > deadline:
                raise HostError(
                    f"Another program has held apt's lock for {lock_timeout:g} s.",
                    remedy="Let it finish, or raise timeouts.apt_lock.",
                )
            operation.say("waiting for another program to release apt's lock")
            pause = min(2 * pause, 2)
            time.sleep(pause)
        else:
            return code, output
