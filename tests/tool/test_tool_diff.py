# SPDX-License-Identifier: LGPL-2.1-or-later
"""cowshm diff on files, names and versions that share pages."""

import ctypes
import os

import numpy as np
from safetensors.numpy import save_file


def test_it_lists_missing_tensors_shapes_dtypes_and_worst_pairs(tool):
    base = {name: np.zeros((2, 3), "f4") for name in ("same", "shape", "dtype", "values", "old")}
    save_file(base, "a")
    base["new"] = base.pop("old")
    base |= {"shape": np.zeros(6, "f4"), "dtype": np.zeros((2, 3), "f2")}
    save_file(base | {"values": np.array([[0, 1, 0], [0, np.nan, 3]], "f4")}, "b")
    report = tool.json("diff", "a", "b", status=1)
    assert (report["equal"], report["tensors"], report["differing"]) == (False, 6, 5)
    assert {found.pop("tensor"): found for found in report["differences"]} == {
        "old": {"kind": "missing", "only_in": "a"},
        "new": {"kind": "missing", "only_in": "b"},
        "shape": {"kind": "shape", "a": [2, 3], "b": [6]},
        "dtype": {"kind": "dtype", "a": "float32", "b": "float16"},
        "values": {
            "kind": "values",
            "count": 6,
            "failures": 3,
            "worst": [
                {"index": [1, 1], "a": 0, "b": "nan", "error": "nan"},
                {"index": [1, 2], "a": 0, "b": 3, "error": 0.75},
                {"index": [0, 1], "a": 0, "b": 1, "error": 0.5},
            ],
        },
    }
    text = tool("diff", "a", "b", status=1)
    for line in "old: only in a", "shape: shape [2, 3] against [6]", "5 of 6 tensors differ":
        assert line in text.splitlines()


def test_tolerance_and_nan_decide_the_exit_status(tool):
    np.save("a.npy", [1.0, np.nan])
    np.save("b.npy", [1.001, np.nan])
    tool("diff", "a.npy", "a.npy", status=1)
    assert tool("diff", "a.npy", "a.npy", "--equal-nan") == ""
    tool("diff", "a.npy", "b.npy", "--equal-nan", "--tol", "4e-4", status=1)
    tool("diff", "a.npy", "b.npy", "--equal-nan", "--tol", "5e-4")
    for text in "0,5", "-1", "nan", "":
        assert "--tol" in tool("diff", "a.npy", "b.npy", "--tol", text, status=2)


def test_integers_and_complex_numbers_are_reported_exactly(tool):
    for values, shown in (np.uint64([2**64 - 1]), str(2**64 - 1)), (np.array([1 + 2j]), [1, 2]):
        np.save("a.npy", values)
        np.save("b.npy", values * 0)
        (found,) = tool.json("diff", "a.npy", "b.npy", status=1)["differences"]
        assert found["worst"][0]["a"] == shown


def test_operands_are_files_or_names_even_with_colons(tool):
    np.save("a:b.npy", np.arange(3))
    save_file({"w": np.arange(3), "v": np.arange(2)}, "m")
    tool("put", tool.region, "m", "--name", "run:1")
    tool("diff", "m", f"{tool.region}:run:1")
    tool("diff", "a:b.npy", f"{tool.region}:run:1/w")
    assert "checkpoint of 2" in tool("diff", "a:b.npy", "m", status=2)
    assert "absent" in tool("diff", "m", "absent", status=2)
    assert "absent" in tool("diff", "m", f"{tool.region}:absent", status=2)
    assert "neither a file nor" in tool("diff", "m", f"{tool.name}:x", status=2)


def test_versions_that_share_pages_give_the_report_of_a_full_comparison(tool):
    random = np.random.default_rng(0)
    save_file({name: random.random(300_001, "f4") for name in "abc"}, "old")
    tool("put", tool.region, "old")

    library = ctypes.CDLL(os.path.join(tool.path.parent, ".libs/libcowshm.so"))
    region, buf, data = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.POINTER(ctypes.c_float)()
    assert not library.cow_region_open(tool.region.encode(), None, 0, ctypes.byref(region))
    assert not library.cow_lookup(region, b"old", ctypes.byref(buf))
    assert not library.cow_map(buf, ctypes.byref(data))
    for index in [0, 300_000, 300_016, *random.integers(0, 500_000, 40)]:
        data[index] = random.choice([2, 3, np.inf, np.nan])
    assert not library.cow_publish(buf, b"new")
    library.cow_release(buf)
    library.cow_region_close(region)

    tool("get", tool.region, "new", "-o", "new")
    shared = tool.json("diff", f"{tool.region}:old", f"{tool.region}:new", "--equal-nan", status=1)
    assert shared == tool.json("diff", "old", "new", status=1)
    assert shared["differing"] == 2
