"""Kept folders in the team's bucket, as this computer sees them. It does all the signing."""

from typing import Any

from llamalift.onhost.work import keep_bucket
from llamalift.onhost.work.file_list import Entry
from llamalift.plan.work import Keeping
from llamalift.storage.bucket import LONGEST_SIGNATURE, Item


def host_settings(keeping: Keeping, stall: float) -> dict[str, Any]:
    """With these a host can write under its stack's prefix, read the manifest, and no more."""
    form = Item(f"{keeping.place}/").signed_form()
    manifest = Item(f"{keeping.place}/{keep_bucket.MANIFEST}").signed(LONGEST_SIGNATURE)
    return {
        "folders": keeping.folders,
        "seconds": keeping.seconds,
        "shelf": {**form, "manifest_url": manifest, "stall": stall},
    }


def manifest(keeping: Keeping) -> keep_bucket.Folders:
    item = Item(f"{keeping.place}/{keep_bucket.MANIFEST}")
    stored = item.stored()
    return keep_bucket.read_manifest(item.read(0, stored.size)) if stored else {}


def listed(folders: keep_bucket.Folders, folder: str) -> list[Entry]:
    """Parents first, and without what lay in a folder that has since become a file or a link."""
    entries, real = [], set()
    for path, entry in sorted(folders.get(folder, {}).items()):
        if not path or path.rpartition("/")[0] in real:
            entries.append(entry)
            real |= {path} if entry["kind"] == "folder" else set()
    return entries


def signed(keeping: Keeping, folder: str, entries: list[Entry]) -> list[Entry]:
    def urls(entry: Entry) -> list[str]:
        return [
            Item(f"{keeping.place}/{key}").signed() for key in keep_bucket.keys_of(folder, entry)
        ]

    return [{**e, "urls": urls(e)} if e["kind"] == "file" else e for e in entries]
