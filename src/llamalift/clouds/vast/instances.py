"""Reading Vast's instances. Only named fields are kept, since others may hold secrets."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode

from llamalift.clouds.answers import Row, UnreadableAnswer, reading, text_of
from llamalift.clouds.protocol import TIME_TAG, ListedMachine, Status
from llamalift.clouds.vast.api import NAME
from llamalift.clouds.vast.offers import describe_machine, disk_price, read_country
from llamalift.debug import suppress
from llamalift.values.machine import Address

TOKEN_TAG = "llamalift-token"
OFFER_TAG = "llamalift-offer"
_SILENT = ("offline", "unknown")
_CANNOT_START = "OCI runtime create failed"
_LONGEST_DETAIL = 200


def write_label(tags: Mapping[str, str]) -> str:
    """Return the tags as one text, since an instance's label is the only mark that it has."""
    return urlencode(tags).replace("&", " ")


def read_status(row: Row) -> Status:
    """Return how an instance is doing."""
    detail = row["actual_status"] or "being made"
    price = row.get("dph_total")
    # After a stop, `actual_status` stays `running` for a while.
    is_halted = all(row.get(key) == "stopped" for key in ("intended_status", "cur_state"))
    if is_halted or detail in ("stopped", "exited"):
        return _read_remnant(row)
    if detail in _SILENT:
        return Status("booting", detail, price=price, fault=f"Vast lists the host as {detail}")
    said = " ".join(str(row.get("status_msg")).split())
    if detail == "created" and _CANNOT_START in said:
        return Status("booting", detail, price=price, fault=said[:_LONGEST_DETAIL])
    mapped = (row.get("ports") or {}).get("22/tcp")
    host = (row.get("public_ipaddr") or "").strip()
    if not (detail in ("running", "frozen") and mapped and host):
        return Status("booting", detail, price=price)
    address = Address(host=host, port=int(mapped[0]["HostPort"]), user="root")
    return Status("running", detail, address, price=price)


def read_listed(row: Row) -> ListedMachine:
    """Return an instance of the account's list, with the tags that its label holds."""
    pairs = parse_qsl("&".join((row["label"] or "").split()))
    tags = {key: value for key, value in pairs if key.startswith("llamalift-")}
    launched = tags.get(TIME_TAG, "")
    status = read_status(row)
    offer = None
    # An instance that is described oddly bills all the same.
    with suppress(UnreadableAnswer), reading(NAME, "record of a machine"):
        offer = describe_machine(row, tags.get(OFFER_TAG, "unknown"), row["disk_space"])
    return ListedMachine(
        id=text_of(row, "id"),
        status=status,
        tags=tags,
        kind=f"{offer.gpus} x {offer.gpu_name}" if offer else None,
        region=read_country(row),
        price=status.price,
        launched_at=int(launched) if launched.isdecimal() else row.get("start_date"),
        offer=offer,
    )


def _read_remnant(row: Row) -> Status:
    """Return the status of a halted instance, which has lost its GPUs and bills for its disk."""
    price = None
    with suppress(KeyError, TypeError):
        price = disk_price(row, row["disk_space"])
    if row["actual_status"] == "exited" and row.get("intended_status") != "stopped":
        return Status("remnant", "exited", price=price, fault="its container has exited")
    return Status("remnant", "outbid or stopped" if row.get("is_bid") else "stopped", price=price)
