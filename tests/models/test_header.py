import struct
import tracemalloc
from contextlib import suppress

import pytest
from gguf import GGML_QUANT_SIZES, GGUFReader, GGUFWriter
from hypothesis import given, settings
from hypothesis import strategies as st

from llamalift.errors import BadInput
from llamalift.models.gguf import header as limits
from llamalift.models.gguf.header import read_header
from llamalift.models.gguf.shapes import shape_of
from llamalift.values.catalog.builds import TENSOR_TYPES
from llamalift.values.shape import Shape
from tests.support.gguf.models import write_tiny_model

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("model") / "m.gguf")


def read(content, size=None, asked=None):
    """With `size`, the content is followed by zeros."""

    def some(offset, length):
        if asked is not None:
            asked.append(length)
        return content[offset : offset + length].ljust(length if size else 0, b"\0")

    return read_header("m", size or len(content), some)


def text(word):
    return struct.pack("<Q", len(word)) + word


def start(keys=1, tensors=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def strings(key, words):
    return text(key) + struct.pack("<IIQ", 9, 8, len(words)) + b"".join(map(text, words))


def test_tensor_sizes_agree_with_the_reference_reader(model):
    sizes = {tensor.name: tensor.n_bytes for tensor in GGUFReader(model).tensors}
    header = read(model.read_bytes())
    assert header.tensors == sizes
    shape = shape_of("m", [header])
    assert shape.gpu_bytes == sum(sizes.values()) - sizes["token_embd.weight"]
    assert (shape.kv_values, shape.vocabulary, shape.trained_context) == ((128, 128), 259, 4096)
    assert Shape.model_validate_json(shape.model_dump_json()) == shape
    assert shape.plain()["kv_values"] == "2x128"


def test_tensor_types_agree_with_the_reference_table():
    theirs = {int(kind): (kind.name, *sizes) for kind, sizes in GGML_QUANT_SIZES.items()}
    shared = theirs.keys() & TENSOR_TYPES.keys()
    assert len(shared) > 30
    assert {n: TENSOR_TYPES[n] for n in shared} == {n: theirs[n] for n in shared}


def test_a_tensor_of_a_newer_type_is_as_large_as_its_room(model):
    content, tensor = bytearray(model.read_bytes()), GGUFReader(model).tensors[0]
    struct.pack_into("<I", content, content.index(text(b"token_embd.weight")) + 25 + 4 + 16, 77)
    header = read(bytes(content))
    assert header.tensors[tensor.name] == tensor.n_bytes
    assert shape_of("m", [header]).tensor_types == "F32 F16 77"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"<!DOCTYPE html>" * 9, "not a GGUF file"),
        (lambda content: b"", "not a GGUF file"),
        (lambda content: b"GGUF" + struct.pack(">I", 3) + content[8:], "little-endian"),
        (lambda content: content[:900], "cut short"),
        (lambda content: content[:-4000], "cut short"),
        (lambda content: content.replace(b"blk.1.attn_q", b"blk.0.attn_q"), "twice"),
    ],
)
def test_a_damaged_file_is_refused(model, damage, message):
    with pytest.raises(BadInput, match=message):
        read(damage(model.read_bytes()))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (start(tensors=limits.MAX_TENSORS + 1), "65,537 tensors"),
        (start(keys=limits.MAX_KEYS + 1), "4,097 keys"),
        (start() + struct.pack("<Q", limits.MAX_NAME_BYTES + 1), "257 bytes for a name"),
        (start() + text(b"k") + struct.pack("<IQ", 8, 1 << 30), "over 128 MiB"),
        (start() + text(b"k") + struct.pack("<IIQ", 9, 6, 1 << 62), "over 128 MiB"),
        (start() + text(b"k") + struct.pack("<IIQ", 9, 8, limits.MAX_STRINGS + 1), "strings"),
        (start() + text(b"k") + struct.pack("<IIQQ", 9, 8, 1, 1 << 26), "one word"),
        (start() + text(b"k") + struct.pack("<II", 9, 9), "array of unknown type"),
        (start(0, 1) + text(b"t") + struct.pack("<I", 5), "5 dimensions"),
    ],
)
def test_an_absurd_header_of_a_huge_file_is_refused_at_the_first_read(content, message):
    asked = []
    with pytest.raises(BadInput, match=message):
        read(content, 1 << 40, asked)
    assert asked == [1 << 20]


def test_a_header_at_the_limits_is_read_in_little_memory():
    numbers = struct.pack("<IIQ", 9, 10, 1024) + bytes(8192)
    entries = [text(b"%d" % n) + numbers for n in range(limits.MAX_KEYS - 1)]
    entries.append(text(b"long") + struct.pack("<IQ", 8, 90 << 20))
    content = start(limits.MAX_KEYS) + b"".join(entries)
    tracemalloc.start()
    try:
        assert len(read(content, 1 << 40).metadata) == limits.MAX_KEYS
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def test_a_vocabulary_has_one_digest_wherever_the_reads_cut_it():
    words = [b"word %d" % n for n in range(100_000)]
    vocabulary = strings(b"tokenizer.ggml.tokens", words)
    headers = [read(start(2) + strings(b"pad", [b"x" * n]) + vocabulary) for n in range(0, 20, 3)]
    assert list(headers[0].token_digests) == [99840, 99968, 100000]
    assert all(header.token_digests == headers[0].token_digests for header in headers)


@seeded
@given(
    changes=st.lists(st.tuples(st.integers(0, 8000), st.binary(min_size=1, max_size=8)), max_size=4)
)
def test_any_changed_bytes_give_a_shape_or_a_clear_refusal(model, changes):
    content = bytearray(model.read_bytes())
    for position, data in changes:
        content[position : position + len(data)] = data
    with suppress(BadInput):
        assert 0 < shape_of("m", [read(bytes(content))]).tensor_bytes < 1 << 40


@seeded
@given(share=st.floats(0, 0.999))
def test_a_file_cut_anywhere_is_refused(model, share):
    content = model.read_bytes()
    with pytest.raises(BadInput, match=r"cut short|not a GGUF"):
        read(content[: int(len(content) * share**4)])


@settings(seeded, max_examples=40)
@given(
    st.dictionaries(
        st.text("abc.é_", min_size=1),
        st.integers(0, 2**31 - 1)
        | st.text(min_size=1, max_size=60)
        | st.lists(st.integers(0, 999), min_size=1)
        | st.lists(st.text(), min_size=1),
    )
)
def test_what_the_reference_writer_writes_is_read_back(tmp_path_factory, keys):
    path = tmp_path_factory.getbasetemp() / "written.gguf"
    writer = GGUFWriter(path, "x")
    for key, value in keys.items():
        adders = {int: writer.add_uint32, str: writer.add_string, list: writer.add_array}
        adders[type(value)](key, value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    found = read(path.read_bytes()).metadata
    for key, value in keys.items():
        if not isinstance(value, list):
            assert found[key] == value
        else:
            assert list(found[key]) == (
                list(range(len(value))) if isinstance(value[0], str) else value
            )
