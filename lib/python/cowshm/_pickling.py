# SPDX-License-Identifier: LGPL-2.1-or-later
"""Pickling a value without its memory.

All memory leaves the pickle as out-of-band buffers of protocol 5, so any type that offers pickle a
buffer takes part. NumPy offers only some arrays and torch none, and a buffer has no strides to show
which arrays alias. So an array leaves a placeholder, and the unpickler is given the finished array
in that buffer's place. Stored pickles name this module's functions, so those must stay.
"""

import copyreg
import io
import operator
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._arrays import MEMORY, View, is_plain, loaded_torch

Reducers: TypeAlias = dict[type, Callable[[Any], Any]]

# Up to here the bytes are cheaper to carry along than a buffer is.
INLINE_MAX = 1024

_PLACEHOLDER = pickle.PickleBuffer(bytearray())
_PICKLING = operator.attrgetter("__reduce_ex__", "__reduce__", "__setstate__")

# Types that hold a _core.Buffer, and how to reduce them to it.
buffer_reducers: Reducers = {}


class Call:
    """Pickles as a call, and so arrives as its result."""

    __slots__ = ("call",)

    def __init__(self, function: Any, *args: Any) -> None:
        self.call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def arrived(item: Any) -> Any:
    return item


def set_attributes(x: Any, attributes: dict[str, Any]) -> None:
    vars(x).update(attributes)


def as_subclass(kind: type[np.ndarray], array: Any) -> Any:
    """Unlike array.view(kind), this shows `kind` no array to take attributes from."""
    offset = _core.address_of(array) - _core.address_of(array.base)
    strides = None if array.flags.c_contiguous else array.strides
    return np.ndarray.__new__(kind, array.shape, array.dtype, array.base, offset, strides)


def masked(data: Any, mask: Any, fill_value: Any) -> Any:
    array = np.ma.MaskedArray(data, mask)
    array.fill_value = fill_value
    return array


def loaded_class(module: str, name: str) -> Any:
    """For isinstance(): the class if the program has imported it, and else no class."""
    return getattr(sys.modules.get(module), name, ())


def _reduce_column(x: Any) -> Any:
    """pandas would copy it first, because a slice of Arrow's pickles all of its base."""
    column = x.__arrow_array__()
    if 2 * column.nbytes < sum(chunk.get_total_buffer_size() for chunk in column.chunks):
        return NotImplemented
    return object.__new__, (type(x),), vars(x) | {"_cache": {}}, None, None, set_attributes


class _Pickler(pickle.Pickler):
    reducer_override: Callable[[Any], Any]


class _EndOfFrame:
    """Is pickled after all that a pandas object holds."""


class Splitter:
    """Splits one value into a pickle and `items`, one for each of its out-of-band buffers.

    An item is the View of some memory, or an object that the unpickler is to get as it is.
    """

    inline_max = INLINE_MAX
    keep_attributes = True
    buffer_reducers = buffer_reducers

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.open_frames = 0

    def wants_array(self, array: Any) -> bool:
        return not array.dtype.hasobject and array.ndim < _core.MAX_DIMS

    def wants_tensor(self, tensor: Any) -> bool:
        if not (tensor.is_cpu and is_plain(tensor) and tensor.ndim < _core.MAX_DIMS):
            return False
        # Sharding wrappers free a tensor's storage and keep its shape.
        return bool(tensor.untyped_storage().nbytes() or not tensor.numel())

    def reducers(self) -> Reducers:
        """The table for everything else."""
        return copyreg.dispatch_table

    def new_pickler(self, file: io.BytesIO) -> pickle.Pickler:
        pickler = _Pickler(file, 5, buffer_callback=self.take_buffer)
        pickler.reducer_override = self.reduce
        return pickler

    def split(self, value: Any) -> io.BytesIO:
        self._table = self.reducers()
        self.ordinary: set[type] = {type, types.FunctionType}
        file = io.BytesIO()
        self.new_pickler(file).dump(value)
        return file

    def view_of(self, x: Any, attributes: bool = False) -> View | None:
        """If `x` is an array to take. Unless `attributes`, it must have none to keep."""
        kind = type(x)
        if kind is np.ndarray:
            return View(x) if self.wants_array(x) else None
        torch = loaded_torch()
        if torch is None or (kind is not torch.Tensor and kind is not torch.nn.Parameter):
            return None
        if not self.wants_tensor(x) or (self.keep_attributes and not attributes and vars(x)):
            return None
        if not (x.is_conj() or x.is_neg()):
            return View(x)
        return View(x.detach().resolve_conj().resolve_neg().requires_grad_(x.requires_grad))

    def take_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        """Gives whether the buffer stays in the pickle."""
        if buffer is _PLACEHOLDER:
            return False
        view = self.view_of(np.frombuffer(buffer.raw(), np.uint8))
        if view is None:
            return True
        if view.nbytes <= self.inline_max and _core.shared_at(view.start, view.nbytes) is None:
            return True
        # Its owner, such as an Arrow array, may count on nothing else writing to it.
        view.role, view.alone = MEMORY, True
        self.items.append(view)
        return False

    def leave_out(self, item: Any) -> tuple[Any, ...]:
        """How to reduce an object that arrives as `item`."""
        self.items.append(item)
        return arrived, (_PLACEHOLDER,)

    def reduce(self, x: Any) -> Any:
        """Is called for nearly every object, so it looks at each type only once."""
        kind = type(x)
        if kind in self.ordinary:
            return NotImplemented
        if (view := self.view_of(x, True)) is not None:
            view.alone = self.open_frames > 0
            if kind is not np.ndarray and self.keep_attributes and vars(x):
                return *self.leave_out(view), vars(x), None, None, set_attributes
            return self.leave_out(view)
        if reducer := self.buffer_reducers.get(kind) or self._table.get(kind):
            return reducer(x)
        if kind is _core.Buffer:
            return self.leave_out(x.clone())
        if kind is _EndOfFrame:
            self.open_frames -= 1
            return tuple, ()
        if kind is np.ndarray:
            # Under protocol 5, one that is read-only would arrive so.
            return x.__reduce_ex__(5 if x.flags.writeable else 4)
        if issubclass(kind, np.ndarray):
            return self.reduce_subclass(x)
        if issubclass(kind, loaded_class("pandas.core.generic", "NDFrame")):
            return self._reduce_frame(x)
        if issubclass(kind, column := loaded_class("pandas.arrays", "ArrowExtensionArray")):
            return _reduce_column(x) if kind.__getstate__ is column.__getstate__ else NotImplemented
        if not issubclass(kind, loaded_class("torch", "Tensor")):
            self.ordinary.add(kind)
        return NotImplemented

    def reduce_subclass(self, x: Any) -> Any:
        """NumPy would put its bytes in the pickle, also under protocol 5."""
        kind, plain = type(x), np.asarray(x)
        if self.view_of(plain) is None:
            return NotImplemented
        if kind is loaded_class("numpy.ma", "MaskedArray"):
            return masked, (x.data, np.ma.getmaskarray(x), x._fill_value)
        if _PICKLING(kind) == _PICKLING(np.ndarray):
            return as_subclass, (kind, plain)
        return NotImplemented

    def _reduce_frame(self, x: Any) -> Any:
        """pandas copies on write, and unpickled frames do not know whom they share memory with."""
        reduced = x.__reduce_ex__(5)
        if isinstance(reduced, str) or len(reduced) < 3 or reduced[2] is None:
            return reduced
        self.open_frames += 1
        return *reduced[:2], Call(operator.getitem, (reduced[2], _EndOfFrame()), 0), *reduced[3:]
