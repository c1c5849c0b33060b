# SPDX-License-Identifier: LGPL-2.1-or-later
"""Between arrays or tensors and plain memory, so that the other modules treat both alike.

A View says where an array's elements are. A Form is what remains without the address: the type to
build, the dtype, the shape and the strides. build() makes an array from a Form over other memory.
Forms are stored in regions, so their fields never change. torch is used only if the program has
imported it, or a tensor arrives.
"""

import functools
import math
import re
import sys
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _core

Dims: TypeAlias = tuple[int, ...]
Framework: TypeAlias = Literal["numpy", "torch"]
# What to build: the role, the dtype, the shape, and the strides in bytes or None if dense.
Form: TypeAlias = tuple[int, Any, Dims, Dims | None]

# Roles. TENSOR may come with PARAMETER and GRAD. MEMORY is a buffer that pickle was offered.
NDARRAY, BUFFER, TENSOR, PARAMETER, GRAD, MEMORY = 0, 1, 2, 4, 8, 16

# How the names start of the dtypes that NumPy gets from ml_dtypes.
_ML_DTYPES = ("bfloat16", "float8_")

_core.know_arrays(
    np.ndarray,
    np.empty,
    [
        np.dtype(name)
        for name in _core.DTYPES
        if re.fullmatch(r"bool|(u?int|float|complex)\d+", name)
    ],
)


def loaded_torch() -> Any:
    """The torch module if its import has got as far as tensors, else None."""
    return sys.modules["torch"] if "torch.nn" in sys.modules else None


def is_tensor(x: object) -> bool:
    torch = loaded_torch()
    return torch is not None and isinstance(x, torch.Tensor)


def is_plain(tensor: Any) -> bool:
    """Whether a tensor is no more than strided elements."""
    return tensor.layout is sys.modules["torch"].strided and not (
        tensor.is_quantized or tensor.is_nested
    )


@functools.cache
def dtype_name(dtype: Any) -> str | None:
    """The library's name for a NumPy or torch dtype, or None if it has none."""
    if isinstance(dtype, np.dtype):
        name = dtype.name if dtype.isnative else None
    else:
        name = str(dtype).removeprefix("torch.")
    return name if name in _core.DTYPES else None


def dense_strides(shape: Dims, itemsize: int, order: list[int] | None = None) -> Dims:
    """Strides in bytes with no gaps. `order` lists the axes from the innermost."""
    strides = [0] * len(shape)
    for axis in order or reversed(range(len(shape))):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


class View:
    """Where the elements of an array or tensor are. They lie within [start, end).

    One that is `alone` arrives with memory of its own, whatever it overlaps.
    """

    __slots__ = (
        "address",
        "alone",
        "dtype",
        "end",
        "itemsize",
        "nbytes",
        "owner",
        "role",
        "shape",
        "start",
        "strides",
    )

    def __init__(self, x: Any) -> None:
        self.owner = x
        self.alone = False
        self.dtype = x.dtype
        self.strides: Dims | None = None
        if isinstance(x, np.ndarray):
            self.role = NDARRAY
            self.address = _core.address_of(x)
            self.shape: Dims = x.shape
            if not x.flags.c_contiguous:
                self.strides = x.strides
        else:
            self.role = TENSOR
            self.address = x.data_ptr()
            self.shape = tuple(x.shape)
            if not x.is_contiguous():
                self.strides = tuple([stride * x.itemsize for stride in x.stride()])
        self.itemsize: int = x.itemsize
        self.nbytes: int = x.nbytes
        self.start: int = self.address
        self.end: int = self.address + self.nbytes
        if self.strides and self.nbytes:
            steps = [(n - 1) * s for n, s in zip(self.shape, self.strides, strict=True)]
            self.start += sum(step for step in steps if step < 0)
            self.end = self.address + sum(step for step in steps if step > 0) + self.itemsize

    def byte_strides(self) -> Dims:
        return self.strides or dense_strides(self.shape, self.itemsize)

    def packed_strides(self) -> Dims | None:
        """Strides with no gaps that keep the order of the axes in memory; None for C order."""
        strides = self.strides
        if not strides or 0 in strides:
            return None
        order = sorted(reversed(range(len(strides))), key=lambda axis: abs(strides[axis]))
        return dense_strides(self.shape, self.itemsize, order)

    def copy_to(self, address: int, strides: Dims | None) -> None:
        strides = strides or dense_strides(self.shape, self.itemsize)
        _core.copy(address, strides, self.address, self.byte_strides(), self.shape, self.itemsize)

    def operand(self) -> tuple[int, Dims, str]:
        return self.address, self.byte_strides(), dtype_name(self.dtype) or str(self.dtype)

    def form(self, strides: Dims | None) -> Form:
        dtype = self.dtype
        if self.role == NDARRAY:
            # One character is much quicker to pickle.
            return NDARRAY, dtype.char if dtype.isbuiltin == 1 else dtype, self.shape, strides
        if self.role == MEMORY:
            return MEMORY, None, self.shape, None
        role = TENSOR | (GRAD if self.owner.requires_grad else 0)
        if type(self.owner) is sys.modules["torch"].nn.Parameter:
            role |= PARAMETER
        return role, str(dtype)[len("torch.") :], self.shape, strides

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """The same elements as opaque items, for NumPy to reason about."""
        return {
            "version": 3,
            "data": (self.address, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.itemsize}",
        }


def build(form: Form, memory: Any, offset: int, storages: dict[int, Any] | None = None) -> Any:
    """An array over `memory`. Tensors built with the same `storages` share one for each memory."""
    role, dtype, shape, strides = form
    if role == NDARRAY:
        return np.ndarray(shape, dtype, memory, offset, strides)
    if role == BUFFER:
        return memory
    if role == MEMORY:
        return memoryview(memory)[offset : offset + shape[0]]
    import torch

    dtype = getattr(torch, dtype)
    size = dtype.itemsize
    count = math.prod(shape)
    steps = strides and [stride // size for stride in strides]
    if not count:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
    elif storages is not None and not offset % size:
        if id(memory) not in storages:
            storages[id(memory)] = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
        tensor = torch.empty(0, dtype=dtype, device="cpu")
        tensor.set_(storages[id(memory)], offset // size, shape, steps or dense_strides(shape, 1))
    elif steps:
        count = 1 + sum((n - 1) * step for n, step in zip(shape, steps, strict=True))
        tensor = torch.frombuffer(memory, dtype=dtype, count=count, offset=offset)
        tensor.as_strided_(shape, steps)
    else:
        tensor = torch.frombuffer(memory, dtype=dtype, count=count, offset=offset)
        if len(shape) != 1:
            # In place, so that the result is not a view of anything.
            tensor.resize_(shape)
    if role & PARAMETER:
        return torch.nn.Parameter(tensor, requires_grad=bool(role & GRAD))
    return tensor.requires_grad_() if role & GRAD else tensor


def build_described(memory: Any, layout: "_core.Layout", framework: Framework) -> Any:
    """An array for one of the library's own descriptions. A packed dtype gives labelled bytes."""
    name, shape, strides, offset = layout
    if framework == "torch":
        if strides and min(strides) < 0:
            raise TypeError("torch cannot hold a tensor with negative strides")
        import torch

        if hasattr(torch, name):
            return build((TENSOR, name, shape, strides), memory, offset)
        if name in _core.DTYPES:
            raise TypeError(f"torch {torch.__version__} has no {name}: pass framework='numpy'")
        tensor = build((TENSOR, "uint8", shape, strides), memory, offset)
        tensor.packed = name
        return tensor
    if name not in _core.DTYPES:
        return np.ndarray(shape, np.dtype("u1", metadata={"packed": name}), memory, offset, strides)
    if name.startswith(_ML_DTYPES):
        try:
            import ml_dtypes  # noqa: F401 (it teaches NumPy these names)
        except ImportError:
            raise TypeError(
                f"NumPy has no {name}: install ml_dtypes, or pass framework='torch'"
            ) from None
    return np.ndarray(shape, name, memory, offset, strides)


def check_framework(framework: str) -> None:
    if framework not in ("numpy", "torch"):
        raise ValueError(f"framework must be 'numpy' or 'torch', not {framework!r}")
