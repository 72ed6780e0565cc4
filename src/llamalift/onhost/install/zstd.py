"""Unpacking zstd through libzstd. apt and systemd need it, so a host has it without the program."""

import ctypes
from pathlib import Path

from llamalift.files import CHUNK, read_chunks
from llamalift.onhost.runtime.wire import HostError


class _Buffer(ctypes.Structure):
    """ZSTD_inBuffer, and ZSTD_outBuffer."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


def unpack(archive: Path, target: Path) -> None:
    """Write what the archive holds to `target`."""
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_createDStream.restype = ctypes.c_void_p
    zstd.ZSTD_decompressStream.restype = ctypes.c_ssize_t
    stream, room = ctypes.c_void_p(zstd.ZSTD_createDStream()), ctypes.create_string_buffer(CHUNK)
    # Zero at the end of a frame, and negative for an error.
    wanted = 1
    with target.open("wb") as file:
        for chunk in read_chunks(archive):
            packed = _Buffer(chunk, len(chunk), 0)
            # libzstd holds a frame's last byte back until it has given all of the output.
            while packed.position < packed.size:
                plain = _Buffer(ctypes.addressof(room), CHUNK, 0)
                wanted = zstd.ZSTD_decompressStream(
                    stream, ctypes.byref(plain), ctypes.byref(packed)
                )
                if wanted < 0:
                    raise HostError(f"{archive.name} is damaged, or is not packed with zstd.")
                file.write(memoryview(room)[: plain.position])
    zstd.ZSTD_freeDStream(stream)
    if wanted:
        raise HostError(f"{archive.name} is cut short.")
