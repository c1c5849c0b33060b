# SPDX-License-Identifier: LGPL-2.1-or-later
"""SharedList: a list that workers can read without each getting a copy.

Reading a Python list writes to its items' reference counts, so a forked worker ends up copying all
of it. Here the items are pickled into one buffer, which is only read. Stored pickles name
SharedList, _from_buffer and _from_records in this module, so those must stay.
"""

import operator
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, TypeVar, cast, overload

from . import _core, _multiprocessing
from ._pack import Records
from ._pickling import buffer_reducers
from ._region import RegionLike, resolve

T = TypeVar("T")


class SharedList(Sequence[T]):
    """An immutable list of picklable records, packed into one buffer.

    Reading unpickles a fresh record and writes nothing shared. The list travels as a ticket through
    multiprocessing, with or without install(), and through publish() and Queue.
    """

    __slots__ = ("_buffer", "_length")

    def __init__(self, items: Iterable[T] = (), *, region: RegionLike = None) -> None:
        self._adopt(resolve(region).strings(pickle.dumps(item, 5) for item in items))

    def _adopt(self, buffer: _core.Buffer | Records) -> None:
        self._buffer = buffer
        self._length = buffer.string_count()
        _multiprocessing.patch_multiprocessing()

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> list[T]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> T | list[T]:
        if isinstance(index, slice):
            return [self[i] for i in range(*index.indices(self._length))]
        position = operator.index(index)
        if not -self._length <= position < self._length:
            raise IndexError("SharedList index out of range")
        return cast(T, pickle.loads(self._buffer.string(position % self._length)))

    def __iter__(self) -> Iterator[T]:
        return map(pickle.loads, self._records())

    def _records(self) -> Iterator[bytes]:
        return map(self._buffer.string, range(self._length))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_records, (list(self._records()), type(self)), getattr(self, "__dict__", None)

    def __repr__(self) -> str:
        return f"<cowshm.SharedList of {self._length} records>"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        buffer_reducers[cls] = _reduce


def _from_records(records: list[bytes], cls: type[SharedList[T]]) -> SharedList[T]:
    try:
        return _from_buffer(resolve(None).strings(records), cls)
    except MemoryError:
        return _from_buffer(Records(records), cls)


def _from_buffer(buffer: _core.Buffer | Records, cls: type[SharedList[T]]) -> SharedList[T]:
    self = cls.__new__(cls)
    self._adopt(buffer)
    return self


def _reduce(self: SharedList[Any]) -> tuple[Any, ...]:
    return _from_buffer, (self._buffer, type(self)), getattr(self, "__dict__", None)


buffer_reducers[SharedList] = _reduce
