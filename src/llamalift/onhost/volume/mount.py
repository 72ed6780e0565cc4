"""Finding the volume, mounting it, and linking the stack's models to it."""

import json
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from llamalift.files import write_whole
from llamalift.onhost.runtime.calls import call
from llamalift.onhost.runtime.wire import HostError, send
from llamalift.onhost.system.paths import UNITS, Paths
from llamalift.onhost.system.shell import answer, as_root, capture, read_text, require_success
from llamalift.onhost.system.supervisor.systemd import has_systemd

_LABEL = "llamalift"
_BLOCK = 4096
# Where ext4 keeps the first spare copy of its superblock, and where that holds the label.
_SPARE_LABEL_AT = 32768 * _BLOCK + 120
_NOTHING_FOUND = 2
_START_ANEW = "Delete it with `llamalift down --purge`; the next `up` makes another."
_MOUNT_UNIT = """\
[Unit]
Description=The volume of llamalift
[Mount]
What={device}
Where={folder}
Type=ext4
Options=nofail,noatime,nodev,nosuid
[Install]
WantedBy=multi-user.target
"""


@call(as_root=True, counts_as_use=True)
def mount_disk(root: Path, device: str, folder: str, timeout: float) -> bool:
    """Mount a block device at `folder`, now and at each boot. Return whether it was formatted."""
    _await(lambda: Path(device).is_block_device(), f"the volume's device {device}", timeout)
    if _is_mounted_from(device, folder):
        return False
    is_blank = _is_blank(device)
    if is_blank:
        # Few and large files need few inodes, which the kernel would be long in clearing.
        options = ["-q", "-T", "largefile", "-b", str(_BLOCK), "-m", "0", "-L", _LABEL]
        code, said = capture(["mkfs.ext4", *options, device])
        if code:
            raise HostError(
                f"The volume could not be formatted: {said.strip()}",
                remedy="The machine's image needs e2fsprogs. Check machine.image.",
            )
    unit = UNITS / answer(["systemd-escape", "--path", "--suffix=mount", folder])
    write_whole(unit, _MOUNT_UNIT.format(device=device, folder=folder))
    # A reload would read all units again, and the start reads this one anyway.
    require_success(["systemctl", "enable", "--no-reload", unit.name])
    _, said = capture(["systemctl", "start", unit.name])
    if not _is_mounted_from(device, folder):
        raise HostError(f"The volume cannot be mounted at {folder}.", said, remedy=_START_ANEW)
    if not is_blank:
        capture(["resize2fs", device])  # it may have been enlarged at the cloud
    owner = root.stat()
    os.chown(folder, owner.st_uid, owner.st_gid)
    return is_blank


@call(counts_as_use=True)
def link_volume(root: Path, folder: str, size: int | None, timeout: float) -> None:
    """Have the stack keep its files on the volume that is, or soon will be, mounted at `folder`.

    `size` is its bytes, since a network file system may report its whole cluster's.
    """
    paths = Paths(root)
    top = Path(folder)
    _await(lambda: os.path.ismount(top.resolve()), f"the volume mounted at {folder}", timeout)
    try:
        for name in ("models", "engines"):
            (top / name).mkdir(exist_ok=True)
    except OSError as error:
        raise HostError(
            f"The volume at {folder} cannot be written ({error.strerror}).", remedy=_START_ANEW
        ) from None
    # First, since a link to the models without it is the sign of a cluster.
    write_whole(paths.volume_note, json.dumps({"format": 1, "folder": folder, "size": size}))
    if has_systemd():
        _start_server_after(paths, folder)
    if not paths.models.is_symlink():
        shutil.rmtree(paths.models, ignore_errors=True)
        paths.models.symlink_to(top / "models")


def _await(has_come: Callable[[], bool], what: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not has_come():
        if time.monotonic() >= deadline:
            raise HostError(
                f"After {timeout:g} s the host does not have {what}, and its own disk is not used "
                "instead.",
                remedy="Run `llamalift down`, then `up`.",
            )
        send(progress={"text": f"waiting for {what}"})
        time.sleep(0.5)


def _is_mounted_from(device: str, folder: str) -> bool:
    return os.path.isdir(folder) and os.stat(folder).st_dev == os.stat(device).st_rdev


def _is_blank(device: str) -> bool:
    """Return True for a blank device and False for ext4, and raise for anything else.

    Zeros are no test, since a new encrypted disk reads as noise.
    """
    try:
        # blkid also finds nothing on a device that it cannot read.
        with open(device, "rb") as disk:
            disk.read(_BLOCK)
            disk.seek(_SPARE_LABEL_AT)
            was_formatted = disk.read(len(_LABEL)) == _LABEL.encode()
    except OSError as error:
        raise HostError(f"The volume {device} cannot be read ({error.strerror}).") from None
    code, found = capture(["blkid", "--probe", "--output", "export", device])
    if code == 0 and "TYPE=ext4" in found.splitlines():
        return False
    if code == _NOTHING_FOUND and not found.strip() and not was_formatted:
        return True
    raise HostError(
        "The volume is neither blank nor a sound ext4 file system, so it is left as it is.",
        found,
        remedy=_START_ANEW,
    )


def _start_server_after(paths: Paths, folder: str) -> None:
    """Have systemd start the server only once the volume is mounted."""
    addition = Path(f"{paths.server_service.unit}.d", "volume.conf")
    text = f"[Unit]\nRequiresMountsFor={folder}\n"
    if read_text(addition) != text:
        as_root(["mkdir", "-p", str(addition.parent)])
        as_root(["tee", str(addition)], text)
