# SPDX-License-Identifier: LGPL-2.1-or-later
""".npy files as NumPy writes and reads them."""

import io
import os
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def sample(dtype, shape):
    values = np.random.default_rng(0).integers(0, 100, shape)
    return np.asarray(values * (1 + 2j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def expect_back(tool, array):
    native = array.astype(array.dtype.newbyteorder("="), order="C")
    back = np.load(tool.through("in.npy", "out.npy"))
    np.testing.assert_array_equal(back, native, strict=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_dtype_comes_back_from_big_endian_fortran_order(tool, dtype):
    array = np.asfortranarray(sample(">" + dtype, (3, 5, 7)))
    np.save("in.npy", array)
    expect_back(tool, array)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 0, 3), (3, 4), (1,) * 16])
def test_any_shape_comes_back(tool, shape):
    Path("in.npy").write_bytes(saved(sample("f4", shape)))
    back = np.load(tool.through("in.npy", "out.npy"))
    assert saved(back) == Path("in.npy").read_bytes()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_loads(tool, version):
    array = sample("i2", (4, 3))
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    expect_back(tool, array)


@pytest.mark.parametrize("shape", [(1500, 1501), (1500, 1501, 2)])
def test_fortran_order_larger_than_the_staging_loads(tool, shape):
    array = np.asfortranarray(np.arange(np.prod(shape), dtype="i4").reshape(shape))
    np.save("in.npy", array)
    expect_back(tool, array)


def with_header(text, data=b"\1\2\3\4\5\6"):
    header = text.encode()
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + data


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '|u1', 'fortran_order': False, 'shape': (2L, 3L), }\n",
        '{"shape":(2,3,),"fortran_order":False,"descr":"u1"}',
        "{u'descr': u'<u1',\n 'fortran_order': False, 'shape': ( 2 , 3 )}  ",
    ],
)
def test_headers_of_other_writers_load(tool, header):
    Path("in.npy").write_bytes(with_header(header))
    expect_back(tool, np.arange(1, 7, dtype="u1").reshape(2, 3))


GOOD = saved(sample("f4", (4, 4)))
BAD = [
    (saved(np.array([{}], dtype=object)), "object array"),
    (saved(np.zeros(2, "i4,f4")), "structured"),
    (saved(np.array(["a"])), "'<U1'"),
    (saved(np.zeros(2, ml_dtypes.bfloat16)), "as safetensors"),
    (saved(np.zeros((1,) * 17)), "rank is over 16"),
    (GOOD[:-1], "truncated: it has 191 bytes"),
    (GOOD[:50], "truncated"),
    (GOOD[:7], "truncated"),
    (GOOD[:6] + b"\4" + GOOD[7:], "version 4.0"),
    (with_header("{'descr': '|u1', 'shape': (6,)}"), "no 'fortran_order'"),
    (with_header("{'descr': '|u1', 'fortran_order': False, 'shape': (-6,)}"), "an extent"),
    (with_header(f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({2**62},)}}"), "2^63"),
    (with_header(f"{{'descr': '<f8', 'fortran_order': False, 'shape': ({2**50},)}}"), "truncated"),
    (b"", "empty"),
    (b"1,2,3\n4,5,6\n", "no .npy file"),
    (pickle.dumps([1]), "pickle"),
]


@pytest.mark.parametrize(("contents", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_file_is_refused_by_name_and_cause(tool, contents, cause):
    Path("bad.npy").write_bytes(contents)
    tool.refuses("bad.npy", cause)


@pytest.mark.parametrize("rest", [b"\n", bytes(4096), saved(np.ones(3))], ids=len)
def test_bytes_after_the_array_are_left_as_numpy_leaves_them(tool, rest):
    Path("in.npy").write_bytes(GOOD + rest)
    expect_back(tool, np.load("in.npy"))


def test_what_is_no_file_of_tensors_is_refused(tool):
    os.mkfifo("pipe")
    tool.refuses("pipe", "not a regular file")
    tool.refuses("absent.npy", "No such file")
