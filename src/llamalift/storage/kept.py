"""Kept folders in the team's bucket, as this computer sees them. It does all the signing."""

from llamalift.onhost.work import keep_bucket
from llamalift.onhost.work.file_list import FileEntry
from llamalift.onhost.work.keep_timer import KeepSettings
from llamalift.plan.work import KeepPlan
from llamalift.storage.bucket import LONGEST_SIGNATURE, Item


def sign_host_settings(keeping: KeepPlan, stall: float) -> KeepSettings:
    """Return the settings with which a host copies its kept folders to the bucket.

    They let it write under its stack's prefix, read the manifest, and no more.
    """
    form = Item(f"{keeping.place}/").sign_form()
    manifest_url = Item(f"{keeping.place}/{keep_bucket.MANIFEST}").sign_download(LONGEST_SIGNATURE)
    return {
        "folders": list(keeping.folders),
        "seconds": keeping.seconds,
        "shelf": {
            "url": form["url"],
            "fields": form["fields"],
            "prefix": form["prefix"],
            "manifest_url": manifest_url,
            "stall": stall,
        },
    }


def read_manifest(keeping: KeepPlan) -> keep_bucket.Folders:
    """Return what the bucket holds of each kept folder."""
    item = Item(f"{keeping.place}/{keep_bucket.MANIFEST}")
    stored = item.stat()
    return keep_bucket.read_manifest(item.read(0, stored.size)) if stored else {}


def list_entries(folders: keep_bucket.Folders, folder: str) -> list[FileEntry]:
    """List a kept folder's entries, parents first.

    What lay in a folder that has since become a file or a link is left out.
    """
    entries = []
    real_folders = set()
    for path, entry in sorted(folders.get(folder, {}).items()):
        if not path or path.rpartition("/")[0] in real_folders:
            entries.append(entry)
            if entry["kind"] == "folder":
                real_folders.add(path)
    return entries


def sign_entries(keeping: KeepPlan, folder: str, entries: list[FileEntry]) -> list[FileEntry]:
    """Return the entries, each file with the addresses from which it is downloaded."""

    def urls(entry: FileEntry) -> list[str]:
        return [
            Item(f"{keeping.place}/{key}").sign_download()
            for key in keep_bucket.keys_of(folder, entry)
        ]

    return [{**each, "urls": urls(each)} if each["kind"] == "file" else each for each in entries]
