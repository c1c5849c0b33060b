# SPDX-License-Identifier: LGPL-2.1-or-later
"""clone(): copy.deepcopy(), but for the memory of arrays.

Most values are packed and unpacked at once, with the objects that deepcopy() does not copy, such as
functions, handed across as they are. A value with a __deepcopy__() method in it, or one that pickle
fails on, goes through deepcopy() itself, which finds clones of its arrays ready in the memo.
"""

import contextlib
import copy
import enum
import gc
import re
import types
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from ._arrays import View, is_tensor
from ._pack import Packer
from ._pickling import Call, arrived, as_subclass, buffer_reducers, loaded_class, set_attributes
from ._region import resolve

T = TypeVar("T")

_NOT_COPIED = (
    type,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.CodeType,
    property,
    weakref.ref,
)
# The packages whose objects hold memory that deepcopy() would copy.
_TABLES = ("pandas", "pyarrow")


class _NeedsDeepcopy(Exception):
    pass


class _Kept:
    """Arrives as the very object that it holds."""

    def __init__(self, item: Any) -> None:
        self.item = item


def _gradient(x: Any) -> Any:
    """What deepcopy() copies of it, which for a Parameter is nothing."""
    if type(x) is np.ndarray:
        return None
    return x.grad if type(x) is loaded_class("torch", "Tensor") and x.is_leaf else None


def _is_of_table(x: Any) -> bool:
    return str(type(x).__module__).partition(".")[0] in _TABLES


def _finalized(array: Any, original: Any) -> Any:
    array.__array_finalize__(original)
    return array


class _Cloner(Packer):
    keep_shared = keep_pinned = copy_small_views = False

    def __init__(self, eager: bool, only_pickle: bool = False) -> None:
        super().__init__(resolve(None))
        self.lazy, self.only_pickle = not eager, only_pickle
        self.pickled: set[type] = set()  # types that pickle and deepcopy() treat alike

    def view_of(self, x: Any, attributes: bool = False) -> View | None:
        view = super().view_of(x, attributes)
        if view is not None and not self.only_pickle and _gradient(x) is not None:
            raise _NeedsDeepcopy
        return view

    def reduce(self, x: Any) -> Any:
        kind = type(x)
        if kind in self.pickled or x is arrived:
            return NotImplemented
        if issubclass(kind, _NOT_COPIED):
            return self.leave_out(x)
        if kind is _Kept:
            return self.leave_out(x.item)
        if kind is types.MethodType:
            return kind, (x.__func__, x.__self__)
        reduced = super().reduce(x)
        if reduced is not NotImplemented or self.open_frames or self.only_pickle:
            return reduced
        if not hasattr(x, "__deepcopy__"):
            if kind in self.ordinary:
                self.pickled.add(kind)
            return NotImplemented
        # deepcopy() refuses a tensor that is not a leaf.
        if _is_of_table(x) or (is_tensor(x) and not x.is_leaf):
            return NotImplemented
        if isinstance(x, enum.Enum | re.Pattern | np.dtype | np.number | np.bool_):
            return self.leave_out(copy.deepcopy(x))
        raise _NeedsDeepcopy

    def reduce_subclass(self, x: Any) -> Any:
        kind, plain = type(x), np.asarray(x)
        if self.view_of(plain) is None:
            return NotImplemented
        if kind is loaded_class("numpy.ma", "MaskedArray"):
            return as_subclass, (kind, plain), vars(x), None, None, set_attributes
        if kind.__deepcopy__ is np.ndarray.__deepcopy__:
            return _finalized, (Call(as_subclass, kind, plain), _Kept(x))
        return NotImplemented


def _holders(value: Any) -> Iterator[Any]:
    """The objects in `value` that may hold an array's memory."""
    seen, todo = set(), [value]
    while todo:
        x = todo.pop()
        kind = type(x)
        if id(x) in seen or issubclass(kind, (*_NOT_COPIED, types.ModuleType, types.FrameType)):
            continue
        seen.add(id(x))
        if is_tensor(x):
            yield x
            todo += vars(x), _gradient(x)
        elif issubclass(kind, np.ndarray) or kind in buffer_reducers or _is_of_table(x):
            yield x
        else:
            todo += gc.get_referents(x)


def _deepcopy(value: T, eager: bool) -> T:
    cloner, memo, arrays = _Cloner(eager, only_pickle=True), dict[int, Any](), []
    cloner.keep_attributes = False
    # Kept to the end, since the memo has only their ids.
    holders = list(_holders(value))
    for x in holders:
        if cloner.view_of(x) is not None:
            arrays.append(x)
        elif not (is_tensor(x) and x.is_leaf or type(x) is np.ndarray):
            with contextlib.suppress(Exception):
                memo[id(x)] = _Cloner(eager).repack(x)
    clones = cloner.repack(arrays)
    memo.update(zip(map(id, arrays), clones, strict=True))
    result = copy.deepcopy(value, memo)
    for x, other in zip(arrays, clones, strict=True):
        if is_tensor(x):
            set_attributes(other, copy.deepcopy(vars(x), memo))
            other.grad = copy.deepcopy(_gradient(x), memo)
    return result


def clone(x: T, eager: bool = False) -> T:
    """A deep copy of `x`, which is anything that copy.deepcopy() or pickle takes.

    Neither sees the other's later writes. Arrays that are in a region cost nothing until written,
    and then page by page. `eager` copies them now, which is quicker in the end if either side is
    about to rewrite most of them. A pinned array is copied now, to an ordinary one that a forked
    child can use.
    """
    try:
        return _Cloner(eager).repack(x)
    except (MemoryError, TimeoutError):
        raise
    except Exception:
        pass  # If the value cannot be copied at all, deepcopy() says why.
    try:
        return _deepcopy(x, eager)
    except Exception:
        with contextlib.suppress(Exception):
            return _Cloner(eager, only_pickle=True).repack(x)
        raise
