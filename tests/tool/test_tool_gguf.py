# SPDX-License-Identifier: LGPL-2.1-or-later
"""GGUF files as the gguf package writes and reads them."""

import json
import math
import os
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from safetensors import safe_open

PLAIN = {
    kind: np.arange(30).reshape(2, 3, 5).astype(kind) for kind in "f2 f4 f8 i1 i2 i4 i8".split()
}


def write(path, tensors, fill=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    fill(writer)
    for name, array in tensors.items():
        writer.add_tensor(name, array, raw_dtype=Type.__members__.get(name))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def blocks(kind):
    return np.random.default_rng(0).integers(0, 256, (3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), "u1")


def test_every_quantized_type_loads_as_its_bytes(tool):
    kinds = [kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind <= Type.Q1_0]
    write("in.gguf", {kind.name: blocks(kind) for kind in kinds if kind != Type.Q8_1})
    tool("put", tool.region, "in.gguf")
    for tensor in gguf.GGUFReader("in.gguf").tensors:
        shown = tool.json("show", tool.region, f"in/{tensor.name}")
        assert (shown["dtype"], shown["max"]) == (tensor.name.lower(), tensor.data.max())
        tool("get", tool.region, f"in/{tensor.name}", "-o", "out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), np.asarray(tensor.data), strict=True)
    assert "has no q4_0" in tool("get", tool.region, "in", "-o", "out.safetensors", status=1)


def add_metadata(writer):
    writer.add_custom_alignment(256)
    writer.add_string("text", 'say "é"\0\n')
    writer.add_int8("small", -3)
    writer.add_uint64("large", 2**64 - 1)
    writer.add_float32("narrow", 1e-5)
    writer.add_float64("wide", 0.1)
    writer.add_bool("flag", True)
    writer.add_array("tokens", ['"', "\\", "\0\n", "é"])
    writer.add_array("nested", [[1.5, -math.inf], [2.0]])


@pytest.mark.parametrize("order", gguf.GGUFEndian)
def test_numbers_and_metadata_load_in_either_byte_order(tool, order):
    write("in.gguf", {name: x.copy() for name, x in PLAIN.items()}, add_metadata, endianess=order)
    back = safe_open(tool.through("in.gguf", "out.safetensors"), "np")
    for name, array in PLAIN.items():
        np.testing.assert_array_equal(back.get_tensor(name), array, strict=True)
    metadata = back.metadata()
    assert (metadata.pop("text"), metadata.pop("general.architecture")) == ('say "é"\0\n', "test")
    assert np.float32(metadata.pop("narrow")) == np.float32(1e-5)
    assert {key: json.loads(value) for key, value in metadata.items()} == {
        "general.alignment": 256,
        "small": -3,
        "large": 2**64 - 1,
        "wide": 0.1,
        "flag": True,
        "tokens": ['"', "\\", "\0\n", "é"],
        "nested": [[1.5, -math.inf], [2.0]],
    }


def test_a_split_model_loads_whole_or_not_at_all(tool):
    write("whole.gguf", PLAIN)
    write("m.gguf", PLAIN, split_max_tensors=3)
    first, second, third = (f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3))
    tool("diff", first, "whole.gguf")
    tool.refuses(second, "part 2 of a split model: name the first")
    os.link(first, "renamed.gguf")
    tool.refuses("renamed.gguf", "first of 3 parts")
    os.rename(third, second)
    tool.refuses(first, "part 2: it is part 3")
    os.remove(second)
    tool.refuses(first, "part 2: cannot open")


def text(value):
    return struct.pack("<Q", len(value)) + value


def tensor(name=b"a", shape=(8,), kind=0, at=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, at)


def file_of(tensors=(), pairs=(), version=3, data=64):
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(pairs))
    header += b"".join([*pairs, *tensors])
    return header + bytes(-len(header) % 32 + data)


def pair(key, kind, value):
    return text(key) + struct.pack("<I", kind) + value


BAD = [
    (file_of([tensor()], data=31), "truncated: it has"),
    (file_of([tensor()])[:40], "truncated or damaged"),
    (b"GGUF\3\0\0\0" + b"\xff" * 16, "goes past its end"),
    (file_of(version=1), "version 1 is not"),
    (file_of([tensor(kind=4)]), 'tensor "a": its type 4'),
    (file_of([tensor(kind=9)]), "Q8_1"),
    (file_of([tensor(kind=2)]), "q4_0 packs 32"),
    (file_of([tensor(shape=(1,) * 17)]), "rank is over 16"),
    (file_of([tensor(shape=(2**62, 4))]), "2^63"),
    (file_of([tensor(at=4)]), "unaligned"),
    (file_of([tensor(), tensor(b"b")]), '"a" and "b" overlap'),
    (file_of([tensor(), tensor(at=32)]), '"a" occurs twice'),
    (file_of([tensor(b"\xff")]), "not UTF-8"),
    (file_of(pairs=[pair(b"k", 13, b"")]), 'metadata "k": 13 is no type'),
    (file_of(pairs=[pair(b"k", 9, struct.pack("<IQ", 9, 1) * 20)]), "nested"),
    (file_of(pairs=[pair(b"general.alignment", 4, bytes(4))]), "no power of two"),
    (b"tjgg\3\0\0\0" + b"\1" * 30, "before GGUF"),
]


@pytest.mark.parametrize(("contents", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_file_is_refused_by_name_and_cause(tool, contents, cause):
    Path("bad.gguf").write_bytes(contents)
    tool.refuses("bad.gguf", cause)
