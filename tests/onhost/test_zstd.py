import random
import shutil
import subprocess

import pytest

from llamalift.onhost.install.prebuilt import unpack_zstd
from llamalift.onhost.runtime.wire import HostError

pytestmark = pytest.mark.skipif(not shutil.which("zstd"), reason="it needs the program zstd")

# Several chunks of input, and a run that unpacks to many chunks from a few bytes.
CONTENT = random.Random(0).randbytes(3 << 20) + bytes(20 << 20)


def pack(content):
    return subprocess.run(["zstd", "-c"], input=content, capture_output=True, check=True).stdout


@pytest.mark.parametrize("frames", [1, 2])
def test_it_unpacks_what_zstd_packed(tmp_path, frames):
    (tmp_path / "a.zst").write_bytes(pack(CONTENT) * frames)
    unpack_zstd(tmp_path / "a.zst", tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == CONTENT * frames


@pytest.mark.parametrize(
    ("size", "words"), [(-9, "cut short"), (0, "cut short"), (None, "damaged")]
)
def test_a_bad_archive_is_an_error(tmp_path, size, words):
    (tmp_path / "a.zst").write_bytes(b"<html>" if size is None else pack(CONTENT)[:size])
    with pytest.raises(HostError, match=words):
        unpack_zstd(tmp_path / "a.zst", tmp_path / "a")
