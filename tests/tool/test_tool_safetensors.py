# SPDX-License-Identifier: LGPL-2.1-or-later
"""safetensors files and shards, as the safetensors package writes and reads them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import deserialize, safe_open
from safetensors.torch import load_file, save_file

TYPES = """bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64
float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu complex64"""
INDEX = "model.safetensors.index.json"


def model():
    torch.manual_seed(0)
    tensors = {name: (torch.rand(3, 5) * 99).to(getattr(torch, name)) for name in TYPES.split()}
    return tensors | {
        "float4": torch.arange(6, dtype=torch.uint8).view(2, 3).view(torch.float4_e2m1fn_x2),
        "scalar": torch.tensor(1.5),
        "empty": torch.zeros(0, 4),
        'é/"\n': torch.ones(1),
    }


def summary(tensors):
    return {
        name: (tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).tolist())
        for name, tensor in tensors.items()
    }


def test_every_dtype_and_the_metadata_come_back(tool):
    metadata = {"format": "pt", "note": 'say "é"\n'}
    metadata |= {text: text[::-1] for text in ("a\0b", "\0", "\x010", "\x011\\\0", "\\u0000")}
    save_file(model(), "in.safetensors", metadata)
    assert summary(load_file(tool.through("in.safetensors", "out.safetensors"))) == summary(model())
    assert safe_open("out.safetensors", "pt").metadata() == metadata


def test_one_tensor_is_saved_alone_in_either_format(tool):
    save_file(model(), "in.safetensors")
    tool("put", tool.region, "in.safetensors", "--name", "a/b")
    tool("get", tool.region, "a/b/float32", "-o", "one.npy")
    np.testing.assert_array_equal(np.load("one.npy"), model()["float32"].numpy(), strict=True)
    tool("get", tool.region, 'a/b/é/"\n', "-o", "one.safetensors")
    assert summary(load_file("one.safetensors")) == summary({'é/"\n': torch.ones(1)})
    assert "no bfloat16" in tool("get", tool.region, "a/b/bfloat16", "-o", "no.npy", status=1)
    assert 'no tensor "what"' in tool("get", tool.region, "a/b/what", "-o", "no.npy", status=1)
    assert sorted(os.listdir()) == ["in.safetensors", "one.npy", "one.safetensors"]


def test_gpt2_comes_back_identical(tool, gpt2):
    back = safe_open(tool.through(gpt2, "out.safetensors"), "np")
    original = safe_open(gpt2, "np")
    assert back.keys() == original.keys()
    assert back.metadata() == original.metadata()
    for name in original.keys():  # noqa: SIM118
        assert np.array_equal(back.get_tensor(name), original.get_tensor(name))
    os.remove("out.safetensors")


def file_of(header, data=b"", size=0):
    text = (header if isinstance(header, str) else json.dumps(header)).encode().ljust(size)
    return len(text).to_bytes(8, "little") + text + data


def entry(begin, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


@pytest.mark.parametrize("size", [ord("{") + 256, 0x180, 0x8B1F])
def test_unaligned_data_and_any_header_length_load(tool, size):
    header = {"b": entry(1, 9, [1], "F64"), "a": entry(0, 1), "__metadata__": None}
    Path("in").write_bytes(file_of(header, b"\7" + np.float64(0.1).tobytes(), size))
    back = load_file(tool.through("in", "out.safetensors"))
    assert {name: tensor.item() for name, tensor in back.items()} == {"a": 7, "b": 0.1}


def test_packed_numbers_keep_their_shapes_and_compare_exactly(tool):
    header = {"a": entry(0, 12, [2, 8], "F6_E2M3"), "b\1": entry(12, 15, [4], "F6_E3M2")}
    Path("in").write_bytes(file_of(header, bytes(range(200, 215))))
    back = Path(tool.through("in", "out.safetensors")).read_bytes()
    assert dict(deserialize(back)) == dict(deserialize(Path("in").read_bytes()))
    Path("near").write_bytes(file_of(header, bytes([201, *range(201, 215)])))
    assert "[0, 0]: 200 vs 201" in tool("diff", "in", "near", "--tol", "0.5", status=1)


BAD = [
    (file_of({"a": entry(0, 4)}, b"123"), "truncated"),
    (file_of({"a": entry(0, 4)})[:30], "truncated"),
    (file_of({"a": entry(0, 4)}, b"12345"), "1 bytes follow"),
    (file_of({"a": entry(0, 2), "b": entry(1, 3)}, b"123"), '"a" and "b" overlap'),
    (file_of({"a": entry(0, 1), "b": entry(2, 3)}, b"123"), "belong to no tensor"),
    (file_of({"a": entry(0, 4, [5])}, b"1234"), "takes 5 bytes"),
    (file_of({"a": entry(0, 4, [-4])}, b"1234"), "negative"),
    (file_of({"a": entry(0, 4, [4.0])}, b"1234"), "integers"),
    (file_of({"a": entry(0, 0, [2**62, 4])}), "2^63"),
    (file_of({"a": entry(0, 1, [2], "F3")}, b"1"), 'dtype "F3"'),
    (file_of({"a": entry(0, 3, [2, 3], "F4")}, b"123"), "its rows have 3 numbers"),
    (file_of({"a": entry(0, 4, [4], "F6_E2M3")}, b"1234"), "takes 3 bytes"),
    (file_of({"a\0": entry(0, 1)}, b"1"), "U+0000"),
    (file_of({"a": {"dtype": "U8"}}), "needs a dtype, a shape"),
    (file_of({"__metadata__": {"step": 1}}), '"step" is not a string'),
    (file_of('{"a": 1, "a": 2}'), "duplicate"),
    (file_of('{"a": '), "bad JSON"),
    ((10**8 + 1).to_bytes(8, "little") + b"{}", "100 MB"),
    (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    (b"/annex/objects/SHA256E-s5--0.safetensors\n", "git annex get"),
    (b"\n<!DOCTYPE html><title>Sign in</title>", "HTML or XML page"),
    (b"\x80\4K\1.", "a pickle"),
    (b"", "it is empty"),
    (b"\x40\0\0", "truncated, or no"),
    (b"Entry not found", "it is no .npy file"),
]
BAD_INDEXES = [
    (b'{"architectures": []}', "no weight_map"),
    (b'{"weight_map": {"a": "pa', "index is truncated"),
]


@pytest.mark.parametrize(("contents", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_file_is_refused_by_name_and_cause_alone_and_as_a_shard(tool, contents, cause):
    Path("bad.safetensors").write_bytes(contents)
    alone = tool.refuses("bad.safetensors", cause)
    Path(INDEX).write_text('{"weight_map": {"a": "bad.safetensors"}}')
    assert tool.refuses(INDEX, cause) == alone.replace("load ", f"load {INDEX}: shard ")


@pytest.mark.parametrize(("contents", "cause"), BAD_INDEXES + BAD[-7:])
def test_a_folders_bad_index_is_refused_by_name_and_cause(tool, contents, cause):
    Path(INDEX).write_bytes(contents)
    assert INDEX in tool.refuses(".", cause)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b'{"error": "gated"}', "is JSON"),
        (b"\x93NUMPY\1\0", "is a .npy"),
        (b"PK\3\4a/data.pkl", "is a zip"),
    ],
)
def test_a_shard_of_another_format_is_refused(tool, contents, cause):
    Path("part").write_bytes(contents)
    Path(INDEX).write_text('{"weight_map": {"a": "part"}}')
    tool.refuses(INDEX, f"shard part: it {cause}")


def write_shards(changes=(), encoding="utf-8"):
    """As in a download cache, where each file is a link to a blob."""
    os.mkdir("tiny.v1")
    weight_map = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(model())}
    for shard in set(weight_map.values()):
        part = {name: tensor for name, tensor in model().items() if weight_map[name] == shard}
        save_file(part, f"blob-{shard}", {"format": "pt"})
        os.symlink(f"../blob-{shard}", f"tiny.v1/{shard}")
    index = {"metadata": {"total_size": 1}, "weight_map": weight_map | dict(changes)}
    Path("blob").write_text(json.dumps(index, indent=2), encoding, newline="\r\n")
    os.symlink("../blob", f"tiny.v1/{INDEX}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_shards_load_by_their_index_or_their_folder(tool, encoding):
    write_shards(encoding=encoding)
    for source, name in (f"tiny.v1/{INDEX}", "model"), ("tiny.v1/", "tiny.v1"):
        tool("put", tool.region, source)
        tool("get", tool.region, name, "-o", "out.safetensors")
        assert summary(load_file("out.safetensors")) == summary(model())
        assert safe_open("out.safetensors", "pt").metadata() == {"format": "pt"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ghost": "part-0.safetensors"}, 'lacks tensor "ghost"'),
        ({"ghost": "part-9.safetensors"}, "shard part-9.safetensors: cannot open"),
        ({"int16": "part-1.safetensors"}, "which the index puts in part-1"),
        ({"ghost": "../blob-part-0.safetensors"}, "outside"),
        ({"ghost": 3}, "no file name"),
    ],
)
def test_an_index_that_disagrees_with_its_shards_is_refused(tool, changes, cause):
    write_shards(changes)
    tool.refuses(f"tiny.v1/{INDEX}", cause)


def test_shards_are_saved_with_an_index(tool):
    save_file(model(), "in.safetensors")
    tool("put", tool.region, "in.safetensors")
    tool("get", tool.region, "in", "-o", INDEX, "--shard-size", "200")
    index = json.loads(Path(INDEX).read_text())
    shards = {file: load_file(file) for file in set(index["weight_map"].values())}
    assert f"model-00001-of-{len(shards):05}.safetensors" in shards
    assert all(sum(t.nbytes for t in shard.values()) <= 200 for shard in shards.values())
    assert index["metadata"]["total_size"] == sum(t.nbytes for t in model().values())
    back = {name: shards[file][name] for name, file in index["weight_map"].items()}
    assert summary(back) == summary(model())
    tool("diff", INDEX, "in.safetensors")


def test_a_shard_with_no_index_is_not_taken_for_the_folders_checkpoint(tool):
    save_file(model(), "model-00001-of-00002.safetensors")
    tool.refuses(".", "shards, and no index")
