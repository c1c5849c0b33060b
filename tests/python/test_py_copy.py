# SPDX-License-Identifier: LGPL-2.1-or-later
"""copyto() and compare(), against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import cowshm

CUBE = np.arange(24 * 30 * 17).reshape(24, 30, 17) % 200


@pytest.mark.parametrize("dtype", ["u1", "f2", ">i4", "f8", "c16", "S3", ml_dtypes.bfloat16])
def test_every_permutation_lands_between_the_gaps(dtype):
    for axes in itertools.permutations(range(3)):
        source = CUBE.astype(dtype).transpose(axes)[::-1]
        got, wanted = (np.zeros((*source.shape, 2), dtype) for _ in range(2))
        cowshm.copyto(got[..., 1], source)
        wanted[..., 1] = source
        assert got.tobytes() == wanted.tobytes()


@pytest.mark.parametrize(
    ("source", "target"),
    [("u1", "f2"), ("f8", "f4"), ("f4", ml_dtypes.bfloat16), ("i8", "f4"), (">f4", "f4")],
)
def test_conversions_round_as_numpy_does(source, target):
    values = (CUBE * 1.2345).astype(source).T
    got = np.empty(values.shape, target)
    cowshm.copyto(got, values)
    assert got.tobytes() == values.astype(target).tobytes()


def test_sources_broadcast_overlap_and_may_be_fields():
    got = np.zeros((3, 4))
    for source in (2.5, 7, [1.0, 2, 3, 4], np.arange(3.0)[:, None], np.ones((1, 1, 3, 4))):
        cowshm.copyto(got, source)
        assert (got == source).all()
    square = np.arange(400.0).reshape(20, 20)
    cowshm.copyto(square, square.T)
    assert np.array_equal(square, np.arange(400.0).reshape(20, 20).T)
    records = np.zeros(50, [("tag", "u1"), ("value", "f8")])
    for dtype in ("f8", "f4"):
        cowshm.copyto(records["value"], np.arange(50, dtype=dtype))
        assert records["value"].sum() == 1225 and not records["tag"].any()
    assert cowshm.compare(records["value"], np.arange(50.0))


def test_a_bad_copy_is_refused_and_writes_nothing():
    target = np.zeros((3, 4), "i4")
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 4\)"):
        cowshm.copyto(target, np.ones(3, "i4"))
    with pytest.raises(TypeError, match="cast"):
        cowshm.copyto(target, np.ones((3, 4)))
    with pytest.raises(TypeError, match="Python objects"):
        cowshm.copyto(target, np.array(None))
    with pytest.raises(TypeError, match="list"):
        cowshm.copyto([0], [1])
    with pytest.raises(ValueError, match="read-only"):
        cowshm.copyto(np.frombuffer(b"abcd", "u1"), np.ones(4, "u1"))
    assert not target.any()


def test_a_comparison_is_true_when_equal_and_prints_the_worst_pairs():
    a = CUBE.astype("f4")
    b = np.asfortranarray(a)
    assert cowshm.compare(a, b, 0) and cowshm.compare(a, b.astype(">f4"))
    b[1, 2, 3] += 0.5
    b[4, 5, 6] = np.nan
    result = cowshm.compare(a, b, 1e-6)
    assert not result and (result.count, result.failures) == (a.size, 2)
    assert [pair.position for pair in result.worst] == [(4, 5, 6), (1, 2, 3)]
    assert result.worst[1].b == a[1, 2, 3] + 0.5 and "nan" in str(result).lower()
    assert cowshm.compare(a, b, 0.1).failures == 1
    assert cowshm.compare(b, b, equal_nan=True) and not cowshm.compare(b, b)
    assert cowshm.compare([], []) and cowshm.compare([2**63 - 1], [2**63 - 2]).worst[0].a % 2


def test_a_bad_comparison_says_why():
    with pytest.raises(ValueError, match="shapes"):
        cowshm.compare(np.ones(3), np.ones(4))
    with pytest.raises(TypeError, match="float32"):
        cowshm.compare(np.ones(3), np.ones(3, "f4"))
    with pytest.raises(TypeError, match="not supported"):
        cowshm.compare(["a"], ["a"])
    with pytest.raises(ValueError, match="tolerance"):
        cowshm.compare([1.0], [1.0], -1)
    with pytest.raises(ValueError):
        cowshm.set_threads(-1)
