# SPDX-License-Identifier: LGPL-2.1-or-later
"""Rounding and decoding agree with NumPy, PyTorch and ml_dtypes, on every instruction set."""

import ctypes
import os
import pathlib
import shutil

import ml_dtypes
import numpy as np
import pytest
import torch

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
NARROW += [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz, ml_dtypes.float8_e8m0fnu]
INTEGERS = [np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Mismatch(ctypes.Structure):
    _fields_ = (("index", ctypes.c_uint64), ("error", ctypes.c_double), ("ab", ctypes.c_double * 4))


class Comparison(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_uint64),
        ("failures", ctypes.c_uint64),
        ("tolerance", ctypes.c_double),
        ("dtype", ctypes.c_int),
        ("ndim", ctypes.c_int),
        ("shape", ctypes.c_int64 * 16),
        ("nworst", ctypes.c_int),
        ("worst", Mismatch * 8),
    )


@pytest.fixture(scope="module", params=["", "avx512", "avx512,avx2"])
def lib(request, tmp_path_factory):
    """A copy of the library of its own, since the choice is made once, at the first call."""
    built = pathlib.Path(os.environ["builddir"], ".libs/libcowshm.so")
    library = ctypes.CDLL(shutil.copy(built, tmp_path_factory.mktemp("lib")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COWSHM_DISABLE", request.param)
        convert(library, np.zeros(1), np.float32)
    return library


def code(lib, array):
    found = ctypes.c_int()
    assert lib.cow_dtype_from_name(array.dtype.name.encode(), ctypes.byref(found)) == 0
    lib.cow_dtype_size.restype = ctypes.c_size_t
    assert lib.cow_dtype_size(found) == array.itemsize
    return found


def convert(lib, src, dtype, scale=1):
    dst = np.empty(src.size, dtype)
    one, size = (ctypes.byref(ctypes.c_int64(n)) for n in (1, src.size))
    operands = (dst.ctypes, one, code(lib, dst), src.ctypes, one, code(lib, src))
    assert lib.cow_convert_strided(*operands, size, 1, ctypes.c_double(scale)) == 0
    return dst


def samples(dtype):
    """All values of a narrow type. Of a wide one: the narrow types' ties, and their neighbours."""
    size = np.dtype(dtype).itemsize
    if size <= 2:
        return np.arange(256**size, dtype=f"u{size}").view(dtype)
    parts = [np.random.default_rng(1).integers(0, 256, 80000, np.uint8).view(dtype)]
    parts.append(np.array([65520, np.nextafter(dtype(65520), dtype(0)), np.inf, -np.inf], dtype))
    for narrow in FLOATS[:2]:
        values = samples(narrow).astype(np.float64)
        ties = ((values[1:] + values[:-1]) / 2).astype(dtype)
        parts += [ties, np.nextafter(ties, dtype(np.inf)), np.nextafter(ties, dtype(-np.inf))]
    return np.concatenate(parts)


def assert_same(got, expected):
    bits = f"u{got.itemsize}"
    assert got.dtype == expected.dtype
    assert ((got.view(bits) == expected.view(bits)) | (np.isnan(got) & np.isnan(expected))).all()


def through_torch(src, dtype):
    tensor = torch.from_numpy(src.view(np.uint8)).view(getattr(torch, src.dtype.name))
    return tensor.to(getattr(torch, np.dtype(dtype).name)).view(torch.uint8).numpy().view(dtype)


@pytest.mark.parametrize("to", FLOATS)
@pytest.mark.parametrize("of", [np.uint8, *FLOATS])
def test_conversion_rounds_as_numpy_and_torch_do(lib, of, to):
    src = samples(of)
    got = convert(lib, src, to)
    assert_same(got, src.astype(np.float64).astype(to))
    assert_same(got, through_torch(src, to))


@pytest.mark.parametrize("to", FLOATS)
@pytest.mark.parametrize("of", [np.uint8, *FLOATS])
def test_scale_multiplies_in_float32_unless_a_type_is_wider(lib, of, to):
    src = samples(of)
    product = src.astype(np.float64 if np.float64 in (of, to) else np.float32) * (1 / 255)
    assert_same(convert(lib, src, to, 1 / 255), convert(lib, product, to))


@pytest.mark.parametrize("dtype", [*NARROW, *FLOATS[2:], *INTEGERS, np.complex64])
def test_comparison_finds_the_pairs_that_the_formula_does(lib, dtype):
    rng = np.random.default_rng(2)
    a, b = (rng.integers(0, 256, 80000, np.uint8).view(dtype) for _ in range(2))
    wide = np.complex128 if dtype is np.complex64 else np.float64
    finite = (np.abs(a.astype(wide)) < 1e300) & (np.abs(b.astype(wide)) < 1e300)
    a, b = a[finite], b[finite]
    x, y = a.astype(wide), b.astype(wide)
    gap = np.abs(a.astype(object) - b.astype(object) if dtype in INTEGERS else x - y).astype(float)
    scale = np.maximum(np.abs(x), np.abs(y)) + 1
    result = Comparison()
    operands = (a.ctypes, b.ctypes, ctypes.c_size_t(a.size), code(lib, a))
    assert lib.cow_compare(*operands, ctypes.c_double(0.3), 0, ctypes.byref(result)) == 0
    assert result.failures == (gap > 0.3 * scale).sum()
    errors = gap / scale
    assert [pair.error for pair in result.worst] == pytest.approx(np.sort(errors)[:-9:-1], 1e-14)
    assert all(pair.error == pytest.approx(errors[pair.index], 1e-14) for pair in result.worst)
