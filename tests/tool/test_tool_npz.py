# SPDX-License-Identifier: LGPL-2.1-or-later
""".npz files as NumPy and other archivers write them."""

import io
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file


def arrays():
    values = np.random.default_rng(0).integers(0, 100, (3, 5, 7))
    found = {kind: values.astype(kind) for kind in ["?", "i1", ">u2", "i8", "f2", ">f8", ">c8"]}
    found |= {"fortran": np.asfortranarray(values), "é/x.npy": np.array(1.5), "": np.zeros((0, 2))}
    return found | {"large": np.arange(100_000) ** 2}


def expect_as_numpy(tool, path):
    ours = load_file(tool.through(path, "out.safetensors"))
    theirs = {name: x for name, x in np.load(path).items() if not name.endswith("/")}
    assert ours.keys() == theirs.keys()
    for name, x in theirs.items():
        np.testing.assert_array_equal(ours[name], x.astype(x.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpys_archives_load_also_with_the_fields_of_large_ones(tool, monkeypatch, save, wide):
    if wide:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    save("in.npz", np.ones(2), **arrays())
    assert (b"PK\6\6" in Path("in.npz").read_bytes()) == wide
    expect_as_numpy(tool, "in.npz")


class Pipe(io.BytesIO):
    """The sizes of a member then follow its data."""

    def seek(self, *args):
        raise OSError


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def archive(members, method=zipfile.ZIP_STORED, kind=io.BytesIO, comment=b""):
    with zipfile.ZipFile(file := kind(), "w", method) as made:
        made.comment = comment
        for name, contents in members.items():
            made.writestr(name, contents)
    return file.getvalue()


A = npy(np.arange(50))
OTHERS = {
    "empty": archive({}),
    "streamed": archive({"a.npy": A, "b.npy": A}, zipfile.ZIP_DEFLATED, Pipe),
    "comment": archive({"a.npy": A}, comment=b"made by hand"),
    "folders": archive({"d/": b"", "d/a.npy": A}),
    "no ending": archive({"a": A, "b.NPY": A + b"and more"}),
    "padded": archive({"a.npy": A}) + bytes(300),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_writers_archives_load(tool, name):
    Path("in.npz").write_bytes(OTHERS[name])
    expect_as_numpy(tool, "in.npz")


@pytest.mark.skipif(
    "COWSHM_TEST_LARGE" not in os.environ, reason="set COWSHM_TEST_LARGE=1: it takes 9 GiB"
)
def test_a_member_over_4_gib_and_more_than_65535_members_load(tool):
    big = np.broadcast_to(np.arange(1024), (530_000, 1024))
    np.savez("in.npz", big=big, **{str(i): np.array(i) for i in range(66_000)})
    tool("put", tool.region, "in.npz")
    tool("get", tool.region, "in/65999", "-o", "last.npy")
    assert np.load("last.npy") == 65_999
    assert tool.json("show", tool.region, "in/big")["mean"] == 511.5
    os.remove("in.npz")


def changed(contents, after, offset, new):
    at = contents.index(after) + offset
    return contents[:at] + new + contents[at + len(new) :]


def from_torch():
    torch.save(torch.ones(2), file := io.BytesIO())
    return file.getvalue()


STORED, DEFLATED = archive({"a.npy": A}), archive({"a.npy": A}, zipfile.ZIP_DEFLATED)
BAD = [
    (STORED[:-30], "truncated: it is a zip archive"),
    (STORED[:100] + STORED[101:], "not where its end says"),
    (changed(STORED, A, 200, b"\xff"), "member a.npy: damaged: its checksum"),
    (changed(DEFLATED, b"a.npy", 5, b"\xff"), "member a.npy: damaged: cannot inflate"),
    (changed(STORED, b"a.npy", 0, b"b"), "disagrees with the directory"),
    (changed(STORED, b"PK\1\2", 8, b"\1"), "encrypted"),
    (changed(DEFLATED, b"PK\1\2", 27, b"\x7f"), "cannot hold"),
    (changed(STORED, b"PK\5\6", 4, b"\1"), "split"),
    (changed(STORED, b"PK\5\6", 10, b"\0"), "more members"),
    (archive({"a.npy": A}, zipfile.ZIP_BZIP2), "method 12"),
    (archive({"a.npy": A[:-1]}), "member a.npy: truncated"),
    (archive({"a.npy": A, "README": b"some text"}), "member README: it is no .npy file"),
    (archive({"a.npy": A, "a": A}), '"a" occurs twice'),
    (archive({"a.npy": A}).replace(b"a.npy", b"\xe9.npy"), "not UTF-8"),
    (archive({"a.npy": npy(np.array([None]))}), "member a.npy: it is an object array"),
    (from_torch(), "torch.save"),
]


@pytest.mark.parametrize(("contents", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_archive_is_refused_by_name_and_cause(tool, contents, cause):
    Path("bad.npz").write_bytes(contents)
    tool.refuses("bad.npz", cause)


def test_no_changed_bit_gives_other_arrays(tool):
    rng = random.Random(1)
    Path("good.npz").write_bytes(DEFLATED)
    statuses = set()
    for at in rng.sample(range(len(DEFLATED)), 60):
        Path("bad.npz").write_bytes(changed(DEFLATED, b"", at, bytes([DEFLATED[at] ^ 1 << at % 8])))
        statuses.add(tool.start("diff", "good.npz", "bad.npz").wait())
    assert statuses == {0, 2}  # the same or trouble, and never different


def test_it_is_not_saved_as_another_format_under_that_ending(tool):
    Path("in.npz").write_bytes(STORED)
    tool("put", tool.region, "in.npz")
    assert "only loaded" in tool("get", tool.region, "in", "-o", "out.npz", status=1)
    assert os.listdir() == ["in.npz"]
