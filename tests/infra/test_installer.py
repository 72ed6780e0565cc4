"""Finding and fetching Pulumi."""

import io
import os
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from llamalift.errors import LlamaliftError
from llamalift.folders import cache_folder
from llamalift.infra.driver.install import download
from llamalift.infra.driver.install.installer import find_pulumi
from llamalift.values.progress import ignore
from tests.standins import pulumi
from tests.standins.files import Files
from tests.support import assets
from tests.support.user import path_without_pulumi

KEPT = ["pulumi", "pulumi-language-python", "pulumi-language-python-exec"]


@pytest.fixture
def release(tmp_path, monkeypatch):
    """The server of the release's files, for a computer that has no Pulumi."""
    monkeypatch.setenv("PATH", path_without_pulumi(os.environ))
    with Files("127.0.0.1", {"release": tmp_path}) as files:
        monkeypatch.setenv(download.MIRROR_VARIABLE, f"{files.url}/release/")
        yield files


@pytest.fixture
def computer(monkeypatch):
    def become(system, processor):
        monkeypatch.setattr(download, "sys", SimpleNamespace(platform=system))
        monkeypatch.setattr(download, "platform", SimpleNamespace(machine=lambda: processor))

    return become


def publish(folder, system):
    """Write an archive with the release's name and layout, and return its SHA-256."""
    path = folder / f"pulumi-v3.125.0-{system}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for name in (*KEPT, "pulumi-language-go"):
            script = f"#!/bin/sh\necho {system}\n".encode()
            member = tarfile.TarInfo(f"pulumi/{name}")
            member.size, member.mode = len(script), 0o755
            archive.addfile(member, io.BytesIO(script))
    return assets.sha256(path)


@pytest.mark.parametrize(
    ("system", "processor", "build"),
    [
        ("darwin", "arm64", "darwin-arm64"),
        ("darwin", "x86_64", "darwin-x64"),
        ("linux", "aarch64", "linux-arm64"),
        ("linux", "x86_64", "linux-x64"),
    ],
)
def test_each_computer_gets_its_archive_when_conda_has_none(
    release, computer, tmp_path, monkeypatch, system, processor, build
):
    computer(system, processor)
    assert build in download.ARCHIVE_SHA256
    monkeypatch.setitem(download.ARCHIVE_SHA256, build, publish(tmp_path, build))
    program = find_pulumi(f"{release.url}/no-conda", ignore).program
    assert assets.run(program) == f"{build}\n"
    assert sorted(os.listdir(program.parent)) == KEPT


def test_an_archive_with_another_checksum_is_never_unpacked(release, computer, tmp_path):
    computer("darwin", "arm64")
    found = publish(tmp_path, "darwin-arm64")
    with pytest.raises(LlamaliftError, match=f"has the SHA-256 {found}, not e641d07d"):
        find_pulumi(None, ignore)
    assert list(cache_folder().glob("pulumi-*")) == []


def test_a_failed_fetch_names_each_source_and_no_password(release, computer, monkeypatch):
    computer("linux", "x86_64")
    monkeypatch.setenv(download.MIRROR_VARIABLE, release.url.replace("//", "//me:hush@"))
    with pytest.raises(LlamaliftError, match=r"(?s)conda-forge failed.*HTTP 404.*on PATH") as error:
        find_pulumi(f"{release.url}/no-conda", ignore)
    assert "hush" not in str(error.value)


def test_a_computer_with_no_build_is_told_so(release, computer):
    computer("freebsd14", "amd64")
    with pytest.raises(LlamaliftError, match="not released for freebsd14-amd64"):
        find_pulumi(None, ignore)


def test_the_copy_that_the_first_release_fetched_is_used(release):
    prefix = cache_folder() / "pulumi-3.125.0"
    prefix.mkdir(parents=True)
    (prefix / ".complete").touch()
    assert find_pulumi(f"{release.url}/no-conda", ignore).program == prefix / "bin/pulumi"
    assert release.seen == []


def test_a_pulumi_that_is_too_old_is_refused_until_it_is_upgraded(release):
    pulumi.put_on_path(os.environ, "3.99.0")
    with pytest.raises(LlamaliftError, match=r"is Pulumi 3\.99\.0, and llamalift needs 3\.125\.0"):
        find_pulumi(None, ignore)
    pulumi.put_on_path(os.environ, "3.259.0-alpha.x1")
    assert find_pulumi(None, ignore).version == "3.259.0"


def test_the_real_pulumi_is_asked_for_its_version_once(release, monkeypatch):
    monkeypatch.setenv("PATH", str(assets.pulumi()))
    assert find_pulumi(None, ignore).version == "3.125.0"
    monkeypatch.delattr("subprocess.run")
    assert find_pulumi(None, ignore).program == Path(shutil.which("pulumi"))
