import struct
from contextlib import suppress

import pytest
from gguf import GGUFReader
from hypothesis import given, settings
from hypothesis import strategies as st

from llamalift.errors import BadInput
from llamalift.models.header import read_header, shape_of
from tests.support.models import write_tiny_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("model") / "m.gguf")


def read(content):
    return read_header("m", len(content), lambda offset, size: content[offset : offset + size])


def test_tensor_sizes_agree_with_the_reference_reader(model):
    sizes = {tensor.name: tensor.n_bytes for tensor in GGUFReader(model).tensors}
    header = read(model.read_bytes())
    assert header.tensors == sizes
    shape = shape_of("m", [header])
    assert shape.gpu_bytes == sum(sizes.values()) - sizes["token_embd.weight"]
    assert (shape.kv_values, shape.vocabulary, shape.trained_context) == (256, 259, 4096)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"<!DOCTYPE html>" * 9, "not a GGUF file"),
        (lambda content: b"", "not a GGUF file"),
        (lambda content: content[:900], "cut short"),
        (lambda content: content[:-4000], "cut short"),
        (lambda content: content[:8] + struct.pack("<Q", 1 << 60) + content[16:], "the limit is"),
        (lambda content: content[:24] + struct.pack("<Q", 1 << 60) + content[32:], "over 128 MiB"),
    ],
)
def test_a_damaged_file_is_refused(model, damage, message):
    with pytest.raises(BadInput, match=message):
        read(damage(model.read_bytes()))


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(position=st.integers(0, 8000), byte=st.integers(0, 255))
def test_any_changed_byte_gives_a_shape_or_a_clear_refusal(model, position, byte):
    content = bytearray(model.read_bytes())
    content[position] = byte
    with suppress(BadInput):
        assert shape_of("m", [read(bytes(content))]).tensor_bytes > 0
