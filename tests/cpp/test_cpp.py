# SPDX-License-Identifier: LGPL-2.1-or-later
"""<cowshm.hpp> under each compiler and standard, and its DLPack against NumPy and PyTorch."""

import ctypes
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).resolve().parent
TOP = HERE.parent.parent
LIBS = Path(os.environ.get("builddir", "build")).resolve() / ".libs"
WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion -Wold-style-cast"
STRICT = [*WARNINGS.split(), "-Wcast-qual", "-Wundef", "-Werror", f"-I{TOP}/include"]
INT32, Q4_0 = 4, 66

capsules = ctypes.PyDLL(None)
capsules.PyCapsule_New.restype = ctypes.py_object
capsules.PyCapsule_GetPointer.restype = ctypes.c_void_p
NAMES = {False: (b"dltensor", b"used_dltensor")}
NAMES[True] = (b"dltensor_versioned", b"used_dltensor_versioned")


@pytest.fixture(scope="module")
def dlpack_h():
    if not (torch := find_spec("torch")):
        pytest.skip("needs PyTorch's dlpack.h")
    header = Path(torch.origin).parent / "include/ATen/dlpack.h"
    if "DLManagedTensorVersioned" not in header.read_text():
        pytest.skip("this PyTorch's dlpack.h is from before 1.0")
    return header


def test_no_compiler_or_standard_warns(dlpack_h):
    """make builds cpp.cpp with g++ as C++17, and the fixture below exchange.cpp."""
    # Here the user's dlpack.h comes first.
    user = [*STRICT, f'-DDLPACK_H="{dlpack_h}"', "-include", dlpack_h, HERE / "exchange.cpp"]
    tests = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers", HERE / "cpp.cpp"]
    tests += [f"-I{TOP}/include", f"-I{TOP}/tests"]
    runs = [
        subprocess.Popen([compiler, f"-std=c++{standard}", "-fsyntax-only", *rest])
        for compiler, standard, rest in [
            ("clang++", 17, user),
            ("clang++", 20, tests),
            ("g++", 20, tests),
        ]
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]


@pytest.fixture(scope="module")
def library(dlpack_h, tmp_path_factory):
    made = tmp_path_factory.mktemp("cpp") / "exchange.so"
    command = ["g++", "-std=c++17", *STRICT, f'-DDLPACK_H="{dlpack_h}"', "-shared", "-fPIC"]
    link = [f"-L{LIBS}", f"-Wl,-rpath,{LIBS}", "-lcowshm"]
    subprocess.run([*command, HERE / "exchange.cpp", "-o", made, *link], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("COWSHM_REGION", raising=False)
        loaded = ctypes.PyDLL(made)
    loaded.take.restype = loaded.give.restype = loaded.redescribe.restype = ctypes.c_char_p
    loaded.used.restype = ctypes.c_uint64
    return loaded


class Held:
    """The C++ side's tensor."""

    def __init__(self, library, versioned):
        self.library, self.versioned = library, versioned

    def call(self, function, *arguments):
        if failure := getattr(self.library, function)(*arguments):
            raise BufferError(failure.decode())

    def take(self, source, edit=None):
        options = {"max_version": (1, 0)} if self.versioned else {}
        capsule = ctypes.py_object(source.__dlpack__(**options))
        name, used = NAMES[self.versioned]
        managed = capsules.PyCapsule_GetPointer(capsule, name)
        capsules.PyCapsule_SetName(capsule, used)
        if edit:
            edit(managed)
        self.call("take", ctypes.c_void_p(managed), self.versioned)
        return self

    def redescribe(self, dtype, *numbers):
        self.call("redescribe", dtype, *map(ctypes.c_int64, numbers))
        return self

    def __dlpack__(self, **_):
        managed = ctypes.c_void_p()
        self.call("give", ctypes.byref(managed), self.versioned)
        return capsules.PyCapsule_New(managed, NAMES[self.versioned][0], None)

    def __dlpack_device__(self):
        return 1, 0


@pytest.fixture(params=[True, False], ids=["versioned", "legacy"])
def held(library, request):
    if request.param and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        pytest.skip("NumPy has versioned DLPack from 2.1")
    yield Held(library, request.param)
    library.drop()
    assert library.used() == 0


def test_numpy_arrays_of_any_type_and_strides_come_back_equal(held):
    base = np.arange(24).reshape(2, 3, 4)
    for dtype in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split():
        array = base.astype(dtype)
        for view in array, array.T, array[::-1, 1:, ::-2], array[1, 2, 3, ...], array[:, :0]:
            back = np.from_dlpack(held.take(view))
            assert back.dtype == view.dtype and np.array_equal(back, view)


def test_torch_types_come_back_equal(held):
    import torch

    eights = "e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()
    for name in ["bool", "bfloat16", "complex64", *(f"float8_{kind}" for kind in eights)]:
        source = torch.arange(1, 7).reshape(2, 3).to(getattr(torch, name))
        back = torch.from_dlpack(held.take(source.T))
        assert back.dtype == source.dtype and back.T.tolist() == source.tolist()


@pytest.mark.parametrize("size", [100, 1 << 20])
def test_neither_side_sees_the_others_writes(held, size):
    import torch

    source = np.full(size, 1, "u1")
    held.take(source)
    source[:] = 2
    first, second = torch.from_dlpack(held), torch.from_dlpack(held)
    first[:] = 3
    held.library.clear_first_byte()
    assert (first == 3).all() and (second == 1).all() and (source == 2).all()
    assert np.from_dlpack(held)[:2].tolist() == [0, 1]
    held.take(first)
    first[:] = 4
    assert (np.from_dlpack(held) == 3).all()


def test_a_round_trip_through_torch_copies_nothing(held):
    import torch

    held.take(np.arange(1 << 20, dtype="i4"))
    before = held.library.used()
    theirs = torch.from_dlpack(held)
    held.take(theirs[1000:])
    assert held.library.used() == before >= 4 << 20
    theirs[:] = 0
    assert np.array_equal(np.from_dlpack(held), np.arange(1000, 1 << 20))


@pytest.mark.parametrize("offset, stride", [(12, -1), (4, 0), (4, 2), (1, 1)])
def test_torch_can_write_each_element_of_any_layout(held, offset, stride):
    import torch

    data = np.arange(32, dtype="u1")
    expected = np.ndarray(3, "i4", data, offset, [4 * stride]).tolist()
    theirs = torch.from_dlpack(held.take(data).redescribe(INT32, offset, 3, stride))
    theirs[0] = -1
    assert theirs.tolist() == [-1, *expected[1:]] and theirs.data_ptr() % 4 == 0


def test_the_deleter_runs_once_whether_or_not_the_tensor_is_refused(held):
    def store(offset, value):
        return lambda managed: ctypes.memset(managed + offset, value, 1)

    source = np.zeros(4, "f4")
    references = sys.getrefcount(source)
    tensor = 32 if held.versioned else 0
    refusals = [(tensor + 8, 2, "device type 2"), (tensor + 16, 17, "17")]
    refusals += [(tensor + 20, 3, "code 3"), (tensor + 22, 4, "4 lanes")]
    refusals += [(0, 2, "major version is 2")] * held.versioned
    for offset, value, words in refusals:
        with pytest.raises(BufferError, match=words):
            held.take(source, store(offset, value))
    held.take(source)
    assert sys.getrefcount(source) == references


def test_null_strides_mean_c_order_and_the_byte_offset_counts(held):
    def edit(managed):
        fields = (ctypes.c_uint64 * 6).from_address(managed + (32 if held.versioned else 0))
        fields[0] -= 8
        fields[4:] = 0, 8

    source = np.arange(6).reshape(2, 3)
    assert np.array_equal(np.from_dlpack(held.take(source, edit)), source)


def test_a_packed_type_is_refused(held):
    with pytest.raises(BufferError, match="q4_0"):
        np.from_dlpack(held.take(np.zeros(18, "u1")).redescribe(Q4_0, 0, 18, 1))
