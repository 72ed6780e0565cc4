"""Fetching llama.cpp's prebuilt program."""

import ctypes
from pathlib import Path

from llamalift.files import CHUNK, read_chunks
from llamalift.onhost.download.checked_file import CorruptFile, read_verified_sha256
from llamalift.onhost.download.downloader import Download, download_all
from llamalift.onhost.download.http import HttpRefused, WebFile
from llamalift.onhost.download.pages import ask_size
from llamalift.onhost.install.engine import is_complete, mark_complete
from llamalift.onhost.runtime.wire import HostError
from llamalift.onhost.system.operations import Operation, operation
from llamalift.onhost.system.shared_files import lock_path


class _ZstdBuffer(ctypes.Structure):
    """ZSTD_inBuffer, and ZSTD_outBuffer."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


@operation
def install(
    operation: Operation, folder: str, bucket: str, path: str, sha256: str | None, stall: float
) -> None:
    """Download the bucket's `path`, unpack it as `llama`, and note its SHA-256."""
    engine = (operation.root / folder).resolve()
    with lock_path(operation.root, engine, operation.say):
        if is_complete(engine):
            return
        archive = engine / "llama-app.zst"
        url = f"{bucket}/{path}"
        try:
            size = ask_size(WebFile(url, path, stall))
            file: Download = {"path": str(archive), "url": url, "size": size, "sha256": sha256}
            download_all(operation, [file], stall)
        except HttpRefused as refusal:
            raise HostError(f"{path} is not published ({refusal.status}).") from None
        except CorruptFile as error:
            if sha256 is None:
                raise
            raise HostError(
                f"{path} has changed since it was locked, and was not run. {error}",
                remedy="If you trust the new file, run `llamalift lock`.",
            ) from None
        fetched = read_verified_sha256(archive)
        operation.say("unpacking")
        try:
            unpack_zstd(archive, engine / "llama")
        finally:
            archive.unlink()
        (engine / "llama").chmod(0o755)
        mark_complete(engine, {path: fetched})


def unpack_zstd(archive: Path, target: Path) -> None:
    """Write what the archive holds to `target`.

    A host may lack the program zstd, and root to install it. But apt and systemd need libzstd.
    """
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_createDStream.restype = ctypes.c_void_p
    zstd.ZSTD_decompressStream.restype = ctypes.c_ssize_t
    stream = ctypes.c_void_p(zstd.ZSTD_createDStream())
    output = ctypes.create_string_buffer(CHUNK)
    # Zero at the end of a frame, and negative for an error.
    wanted = 1
    with target.open("wb") as file:
        for chunk in read_chunks(archive):
            packed = _ZstdBuffer(chunk, len(chunk), 0)
            # libzstd holds a frame's last byte back until it has given all of the output.
            while packed.position < packed.size:
                plain = _ZstdBuffer(ctypes.addressof(output), CHUNK, 0)
                wanted = zstd.ZSTD_decompressStream(
                    stream, ctypes.byref(plain), ctypes.byref(packed)
                )
                if wanted < 0:
                    raise HostError(f"{archive.name} is damaged, or is not packed with zstd.")
                file.write(memoryview(output)[: plain.position])
    zstd.ZSTD_freeDStream(stream)
    if wanted:
        raise HostError(f"{archive.name} is cut short.")
