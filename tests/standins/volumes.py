"""What a cloud's volume holds: a folder that its hosts share, or a real block device."""

import os
import shutil
import stat
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support.assets import CACHE, run

_UBUNTU = 1000
# A cloud's image has e2fsprogs. The lab's lacks it, and borrows this machine's.
_BORROWED = """\
#!/bin/sh
libraries=/opt/outer/lib/$(uname -m)-linux-gnu
exec $libraries/ld-linux*.so.? --library-path $libraries /opt/outer/sbin/${0##*/} "$@"
"""


@dataclass(eq=False)
class _Volume:
    id: str
    name: str
    region: str
    account: str

    @cached_property
    def folder(self):
        (CACHE / "disks").mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=CACHE / "disks"))

    def delete(self):
        shutil.rmtree(self.folder)


class SharedFolder(_Volume):
    """A network file system, which comes mounted and belongs to the login user."""

    def used(self):
        return sum(path.lstat().st_size for path in self.folder.rglob("*") if path.is_file())

    def share_with(self, host, target):
        if hasattr(host, "shares"):
            os.chown(self.folder, _UBUNTU, _UBUNTU)
            self.folder.chmod(0o755)
            host.shares.append(f"{self.folder}:{target}:rw")


class BlockDevice(_Volume):
    """An EBS volume: a loop device, which a host finds under the name that udev would give it."""

    holder = request = _device = None

    @property
    def file(self):
        return self.folder / "blocks"

    @property
    def device_name(self):
        return f"nvme-Amazon_Elastic_Block_Store_{self.id.replace('-', '')}"

    @staticmethod
    def make_room_in(host):
        """Give a host that has yet to boot a /dev/disk/by-id that outlasts its reboots."""
        if hasattr(host, "shares"):
            (host.disk / "by-id").mkdir()
            host.shares.append(f"{host.disk}/by-id:/dev/disk/by-id:rw")
            host.shares.append("/usr:/opt/outer:ro")
            programs = host.disk / "upper/usr/local/sbin"
            programs.mkdir(parents=True, exist_ok=True)
            for name in ("mkfs.ext4", "resize2fs"):
                (programs / name).write_text(_BORROWED)
                (programs / name).chmod(0o755)

    def attach(self, rental):
        self.holder = rental
        if not hasattr(rental.host, "shares"):
            return
        with self.file.open("ab") as file:
            file.truncate(int(self.request["Size"]) << 30)
        path = run("losetup", "--find", "--show", self.file).strip()
        self._device = os.open(path, os.O_RDONLY)
        # That takes effect with its last close, so also if the tests are killed.
        run("losetup", "--detach", path)
        number = os.fstat(self._device).st_rdev
        os.mknod(rental.host.disk / "by-id" / self.device_name, stat.S_IFBLK | 0o660, number)

    def detach(self):
        if self._device is not None:
            os.close(self._device)
        self.holder = self._device = None
