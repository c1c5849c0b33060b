# SPDX-License-Identifier: LGPL-2.1-or-later
"""copyto() and compare(), for arrays and tensors with any strides, in a region or not.

Both take Views of their arguments and call the library's kernels, or those in _gpu if one side is
on a device. A conversion that the library lacks is left to NumPy or torch.
"""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _core, _gpu
from ._arrays import Dims, View, dtype_name, is_plain, is_tensor


def view_of(x: Any, what: str) -> View:
    """The elements of a tensor, or of anything that NumPy makes an array of."""
    if _gpu.on_device(x):
        return _gpu.DeviceView(x.resolve_conj().resolve_neg() if is_tensor(x) else x)
    if not is_tensor(x):
        x = np.asarray(x)
        if x.dtype.hasobject:
            raise TypeError(f"{what} holds Python objects")
        return View(x)
    if not is_plain(x) or not x.is_cpu:
        raise TypeError(f"{what} must be a strided tensor on the CPU or a CUDA device")
    return View(x.resolve_conj().resolve_neg())


def _broadcast(source: View, shape: Dims) -> None:
    if source.shape == shape:
        return
    extra = len(shape) - len(source.shape)
    axes = [(1, 0)] * extra + list(zip(source.shape, source.byte_strides(), strict=True))
    surplus, axes = axes[: max(-extra, 0)], axes[max(-extra, 0) :]
    if any(n != 1 for n, _ in surplus) or any(
        n not in (1, wanted) for (n, _), wanted in zip(axes, shape, strict=True)
    ):
        raise ValueError(f"cannot broadcast a source of shape {source.shape} to shape {shape}")
    source.shape, source.strides = shape, tuple(0 if n == 1 else stride for n, stride in axes)


def _same_dtype(a: View, b: View) -> bool:
    if a.role == b.role:
        return bool(a.dtype == b.dtype)
    return dtype_name(a.dtype) is not None and dtype_name(a.dtype) == dtype_name(b.dtype)


def _whole_strides(view: View) -> bool:
    return not any(stride % view.itemsize for stride in view.strides or ())


def _convert(target: View, source: View) -> bool:
    """False if the library has no such conversion."""
    if not all(dtype_name(view.dtype) and _whole_strides(view) for view in (target, source)):
        return False
    return _core.convert(target.operand(), source.operand(), target.shape)


def _writable(x: Any) -> bool:
    if is_tensor(x):
        return not (x.is_conj() or x.is_neg())
    return bool(x.flags.writeable if isinstance(x, np.ndarray) else _gpu.DeviceView(x).writable)


def _any_on_device(*views: View) -> bool:
    return any(isinstance(view, _gpu.DeviceView) for view in views)


def copyto(dst: Any, src: Any) -> None:
    """Write the elements of `src` over those of `dst`, broadcasting and converting as NumPy does.

    Each is an array or a tensor, with any strides, and they may overlap. Either may be on a
    CUDA device, where only uint8 and floats are converted. The call returns when the copy has
    ended. Autograd does not record it.
    """
    tensor = is_tensor(dst)
    if not (tensor or isinstance(dst, np.ndarray) or _gpu.on_device(dst)):
        raise TypeError(f"the destination must be an array or a tensor, not {type(dst).__name__}")
    if not _writable(dst):
        raise ValueError("the destination is read-only, or a conjugate or negative view")
    target, source = view_of(dst, "the destination"), view_of(src, "the source")
    _broadcast(source, target.shape)
    if _any_on_device(target, source):
        _gpu.copy(target, source)
    elif _same_dtype(target, source):
        source.copy_to(target.address, target.byte_strides())
    elif not _convert(target, source):
        if not tensor:
            np.copyto(dst, src.numpy(force=True) if is_tensor(src) else src)
            return
        torch = sys.modules["torch"]
        other = src if is_tensor(src) else torch.from_numpy(np.array(src, order="C"))
        if not torch.can_cast(other.dtype, dst.dtype):
            raise TypeError(f"cannot cast {other.dtype} to {dst.dtype} without changing its kind")
        with torch.no_grad():
            dst.copy_(other.to(dst.dtype))
    if tensor:
        sys.modules["torch"].autograd.graph.increment_version(dst)


class Mismatch(NamedTuple):
    """A pair that failed."""

    position: Dims
    a: Any
    b: Any
    error: float


@dataclass(frozen=True, repr=False)
class Comparison:
    """True if all pairs passed. It prints as a summary and the worst pairs."""

    count: int
    failures: int
    worst: list[Mismatch]
    message: str

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        return self.message


def _comparable(x: Any, what: str) -> View:
    view = view_of(x, what)
    if isinstance(view.owner, np.ndarray) and not (view.dtype.isnative and _whole_strides(view)):
        return View(view.owner.astype(view.dtype.newbyteorder("=")))
    return view


def compare(a: Any, b: Any, tol: float = 0.0, *, equal_nan: bool = False) -> Comparison:
    """Compare arrays or tensors of one shape and dtype.

    A pair passes if |a - b| <= tol * (max(|a|, |b|) + 1). An infinity passes only against the same
    one, and a NaN only against another with `equal_nan`.
    """
    first, second = _comparable(a, "a"), _comparable(b, "b")
    if first.shape != second.shape:
        raise ValueError(f"cannot compare shapes {first.shape} and {second.shape}")
    if not _same_dtype(first, second):
        raise TypeError(f"cannot compare dtypes {first.dtype} and {second.dtype}")
    if _any_on_device(first, second):
        result = _gpu.compare(first, second, tol, equal_nan)
    else:
        result = _core.compare(first.operand(), second.operand(), first.shape, tol, equal_nan)
    count, failures, worst, message = result
    pairs = [
        Mismatch(tuple(map(int, np.unravel_index(index, first.shape))), x, y, error)
        for index, x, y, error in worst
    ]
    return Comparison(count, failures, pairs, message)


def set_threads(count: int) -> None:
    """Set how many threads may work on one large copy or comparison; 0 restores the default."""
    _core.set_threads(count)
