# SPDX-License-Identifier: LGPL-2.1-or-later
"""cowshm show against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

TYPES = [*"? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()]
TYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
TYPES += [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float8_e8m0fnu]


def corners(array):
    for axis, extent in enumerate(array.shape):
        if extent > 6:
            array = array.take([0, 1, 2, -3, -2, -1], axis)
    return array


def agree(shown, array):
    kind = array.dtype.kind
    exact = array.astype({"b": "u8", "u": "u8", "i": "i8"}.get(kind, "f8"))
    number = int if kind in "bui" else float
    assert (number(shown["min"]), number(shown["max"])) == (np.nanmin(exact), np.nanmax(exact))
    assert shown["nans"] == np.isnan(exact).sum()
    assert shown["infinities"] == np.isinf(exact).sum()
    assert float(shown["mean"]) == pytest.approx(np.nanmean(exact.astype("g")), nan_ok=True)
    values = np.vectorize(number, [exact.dtype])(np.array(shown["corners"], object))
    np.testing.assert_array_equal(values, corners(exact))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_bits_of_every_real_type_agree_with_numpy(tool):
    chance, arrays = np.random.default_rng(1), {}
    for dtype in map(np.dtype, TYPES):
        noise = np.frombuffer(chance.bytes(300 * 250 * dtype.itemsize), "u1")
        arrays[f"a/{dtype}"] = (noise & 1 if dtype == "?" else noise).view(dtype).reshape(300, 250)
    save_file(arrays, "m.safetensors")
    tool("put", tool.region, "m.safetensors")
    for name, array in arrays.items():
        agree(tool.json("show", tool.region, f"m/{name}"), array)
    assert "name one of its tensors" in tool("show", tool.region, "m", status=1)
    assert 'no tensor "b"' in tool("show", tool.region, "m/b", status=1)
    assert "'x/y'" in tool("show", tool.region, "x/y", status=1)


def shown(tool, array, *options):
    np.save("x.npy", array)
    tool("put", tool.region, "x.npy")
    return tool("show", tool.region, "x", *options)


def test_the_text_is_laid_out_as_numpy_does(tool):
    array = np.arange(2 * 7 * 8, dtype="i4").reshape(2, 7, 8)
    assert shown(tool, array).splitlines()[1:] == [
        *np.array2string(array, threshold=1).splitlines(),
        "min 0   max 111   mean 55.5   NaN 0   infinite 0",
    ]


def test_scalars_empty_tensors_nan_and_complex_numbers(tool):
    assert "\n2.5\nmin 2.5 " in shown(tool, np.float32(2.5))
    assert shown(tool, np.zeros((3, 0))).endswith("\n[]\nNaN 0   infinite 0\n")
    assert '"mean": null' in shown(tool, np.full(3, np.nan), "--json")
    for dtype in "c8", "c16":
        text = shown(tool, np.array([3 - 4j, 1j, complex("nan")], dtype))
        assert "[  3-4j   0+1j nan+0j]\nmagnitude: min 1   max 5   mean 3   NaN 1" in text


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [(0, (900, 1000), (1, 1024)), (4000000, (100, 50), (-9000, 3)), (8, (40, 70000), (0, 2))],
)
def test_strided_views_of_a_snapshot_agree_with_numpy(tool, offset, shape, strides):
    member = tool.member("b = alloc(4 * MIB); write(b, 0, 2 * MIB, 1); c = make('clone', b)")
    member("[write(b, at, 5000, at % 101) for at in range(0, 4000000, 199999)]")
    member(f"describe(b, 4, {offset}, {shape}, {strides}); call('publish', b, b'x')")
    assert "base" in tool.json("stat", tool.region, "x")
    tool("get", tool.region, "x", "-o", "x.npy")
    agree(tool.json("show", tool.region, "x"), np.load("x.npy"))
