"""A machine that is at fault: its GPU, its RAM or its disk."""

from llamalift.proof.known_errors.known_error import KnownError

ERRORS = (
    KnownError(
        r"(?i)uncorrectable (ECC|hardware) error|ECC_UNCORRECTABLE|Xid \(\S+\): (48|64|95|140)\b",
        "The GPU's memory is faulty: it had an error that ECC could not correct.",
        "Take another machine: for a rented one, `llamalift down` and then `llamalift up`.",
        blames="host",
    ),
    KnownError(
        r"fallen off the bus|Xid \(\S+\): 79\b|GPU is lost|lost from bus|"
        r"Unable to determine the device handle",
        "The GPU has fallen off the bus: the card, its power or its slot is faulty.",
        "Take another machine: for a rented one, `llamalift down` and then `llamalift up`. A "
        "reboot may bring it back for a while.",
        blames="host",
    ),
    KnownError(
        r"uncorrectable NVLink error|Xid \(\S+\): 74\b",
        "A link between the GPUs (NVLink) is faulty.",
        "Take another machine: for a rented one, `llamalift down` and then `llamalift up`.",
        blames="host",
    ),
    KnownError(
        r"Xid \(\S+\): (62|119|120)\b|RmInitAdapter failed|GPU requires reset",
        "The GPU's firmware has stopped answering.",
        "Reboot the host. If it happens again, the hardware is faulty: take another machine.",
        blames="host",
    ),
    KnownError(
        r"(read error|failed to open.*|mmap failed)\W+Input/output error",
        "The disk failed while the model was read.",
        "If the model is on a network disk, copy it to a local one. If not, the disk is faulty: "
        "take another machine.",
        blames="host",
    ),
)

FULL_DISK = KnownError(
    r"(?i)No space left on device",
    "The disk is full.",
    "Free some space, or choose a smaller model.",
    blames="host",
)
