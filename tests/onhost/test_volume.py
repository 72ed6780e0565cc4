"""The agent's work on a volume: a folder for what it holds, and a real block device to mount."""

import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from llamalift.onhost.convert.stage import OUTPUT, open_stage
from llamalift.onhost.download.checked_file import CheckedFile, survey_files
from llamalift.onhost.install.engine import mark_complete
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.paths import Paths
from llamalift.onhost.volume.engines import delete_other_engines, pack_engine, unpack_engine
from llamalift.onhost.volume.models import check_models, make_room
from llamalift.onhost.volume.mount import link_volume, mount_disk
from llamalift.onhost.volume.reading import AHEAD_BYTES, hash_on_volume
from llamalift.values.progress import ignore
from tests.standins.volumes import BlockDevice
from tests.support.agents import agent_over_ssh
from tests.support.assets import sha256

ENGINE, NOTES = "engines/abc", {"llama.cpp": "1"}
FOLDER = "/mnt/llamalift"


@pytest.fixture
def root(agent):
    return Path(agent.root)


@pytest.fixture
def volume(root, tmp_path):
    """A volume of 1,000 bytes, linked as on a host."""
    top = tmp_path / "volume"
    for name in ("models", "engines"):
        (top / name).mkdir(parents=True)
    Paths(root).volume_note.write_text(json.dumps({"folder": str(top), "size": 1000}))
    Paths(root).models.symlink_to(top / "models")
    return top


def put_model(root, name, size=100):
    path = root / f"models/{name}/m.gguf"
    path.parent.mkdir()
    path.write_bytes(os.urandom(size))
    file = {"path": f"models/{name}/m.gguf", "size": size, "sha256": sha256(path)}
    CheckedFile.under(root, file).mark_verified()
    return file


def spoil(path):
    """Change a byte, and leave the size and the time as they were."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_new_machine_hashes_each_model_once_and_drops_a_damaged_one(agent, root, volume):
    sound, damaged = put_model(root, "a"), put_model(root, "b")
    os.utime(root / sound["path"], (0, 0))
    spoil(root / damaged["path"])
    check = agent.start(check_models, name="check", report=ignore)
    assert check(["models/a", "models/b"]) == {sound["path"]: True, damaged["path"]: False}
    assert agent.call(survey_files, [sound, damaged])["missing"] == {damaged["path"]: 0}
    assert check(["models/a", "models/b"]) == {}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hosts have volumes")
def test_the_disk_is_asked_to_read_far_ahead_of_the_hash(tmp_path, monkeypatch):
    path = tmp_path / "m.gguf"
    path.write_bytes(os.urandom(3_000_000))
    ends, leads = [], []
    monkeypatch.setattr(os, "posix_fadvise", lambda _, start, size, __: ends.append(start + size))
    assert hash_on_volume(path, lambda done, _: leads.append(max(ends) - done)) == sha256(path)
    assert min(leads) >= AHEAD_BYTES


@pytest.mark.parametrize(
    ("size", "serving", "lacking", "kept"),
    [
        (100, False, 0, True),
        (900, False, 0, False),
        (1200, False, 200, False),
        (1000, True, 600, True),
    ],
)
def test_room_is_by_the_volumes_size_and_is_made_only_at_need(
    agent, root, volume, size, serving, lacking, kept
):
    (volume / "models/old").mkdir()
    (volume / "models/old/m.gguf").write_bytes(bytes(600))
    if serving:
        Paths(root).server.mkdir()
        Paths(root).last_good.write_text("{}")
    assert agent.call(make_room, {"models/new": size}) == lacking
    assert (volume / "models/old").exists() == kept


@pytest.fixture
def archive(agent, root, volume):
    """An engine that an earlier machine has packed."""
    (root / ENGINE / "bin").mkdir(parents=True)
    (root / ENGINE / "bin/server").write_text("program")
    (root / ENGINE / "bin/server").chmod(0o755)
    (root / ENGINE / "link").symlink_to("bin/server")
    mark_complete(root / ENGINE, NOTES)
    assert agent.start(pack_engine, name="volume", report=ignore)(ENGINE)
    shutil.rmtree(root / ENGINE)
    return volume / f"{ENGINE}.tar"


def test_an_engine_comes_back_with_its_modes_and_links_and_is_packed_once(agent, root, archive):
    assert agent.call(unpack_engine, ENGINE, NOTES)
    assert os.access(root / ENGINE / "link", os.X_OK)
    assert agent.start(pack_engine, name="volume", report=ignore)(ENGINE) == 0


@pytest.mark.parametrize("flaw", ["damaged", "half written", "other packages", "other system"])
def test_an_engine_with_a_flaw_is_not_used(agent, root, archive, flaw):
    manifest = archive.with_suffix(".json")
    if flaw == "damaged":
        spoil(archive)
    if flaw == "half written":
        manifest.unlink()
    if flaw == "other system":
        manifest.write_text(manifest.read_text().replace(os.uname().machine, "sparc"))
    wanted = {"llama.cpp": "2"} if flaw == "other packages" else NOTES
    assert not agent.call(unpack_engine, ENGINE, wanted)
    assert list((root / ENGINE).parent.iterdir()) == []


def test_only_the_engines_that_the_host_lacks_are_pruned(root, archive):
    (root / ENGINE).mkdir()
    delete_other_engines(root)
    assert archive.exists()
    (root / ENGINE).rmdir()
    delete_other_engines(root)
    assert list(archive.parent.iterdir()) == []


def test_a_folder_that_is_no_mount_is_refused(agent, root, tmp_path):
    with pytest.raises(HostError, match="its own disk is not used"):
        agent.call(link_volume, str(tmp_path), None, 0)
    assert not Paths(root).models.exists()


@pytest.fixture
def ebs(lab, user):
    """A host with a disk that reads as noise, as a new encrypted one does."""
    disk = BlockDevice("vol-1", "", "", "")
    disk.request = {"Size": 1}
    disk.file.write_bytes(os.urandom(1 << 20))
    host = lab.host([user.ssh_key()])
    disk.make_room_in(host)
    try:
        disk.attach(SimpleNamespace(host=host))
        with agent_over_ssh(host.boot().await_ssh(), user) as agent:
            device = f"/dev/disk/by-id/{disk.device_name}"
            yield SimpleNamespace(
                host=host, device=device, mount=lambda: agent.call(mount_disk, device, FOLDER, 5)
            )
    finally:
        host.delete()
        disk.detach()
        disk.delete()


@pytest.mark.exhaustive
def test_a_disk_is_formatted_once_and_is_back_after_a_reboot(ebs):
    assert ebs.mount()
    ebs.host.sh(f"runuser -u ubuntu touch {FOLDER}/kept; umount {FOLDER}")
    assert not ebs.mount()
    ebs.host.power_off()
    assert "kept" in ebs.host.boot().await_ssh().sh(f"ls {FOLDER}")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "script",
    [
        "mkswap {}",
        "mkfs.ext4 -q -b 4096 -L llamalift {0}; dd if=/dev/zero of={0} bs=4096 count=1",
    ],
    ids=["another use", "a lost superblock"],
)
def test_a_disk_that_is_not_blank_is_left_alone(ebs, script):
    ebs.host.sh(f"PATH=$PATH:/usr/local/sbin; {script.format(ebs.device)}")
    before = ebs.host.sh(f"head -c 1M {ebs.device} | sha256sum")
    with pytest.raises(HostError, match="left as it is"):
        ebs.mount()
    assert ebs.host.sh(f"head -c 1M {ebs.device} | sha256sum") == before


def test_a_tool_runs_on_a_volume_that_has_no_owners_or_modes(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    monkeypatch.setattr(Path, "chmod", refuse)
    monkeypatch.setattr(os, "chown", refuse)
    with open_stage(SimpleNamespace(root=tmp_path, say=ignore), tmp_path, "m") as stage:
        stage.run("touch", "making", ["touch", OUTPUT], {"PATH": os.defpath})
        assert (stage.folder / OUTPUT).exists()
