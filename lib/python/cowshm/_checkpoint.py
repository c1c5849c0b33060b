# SPDX-License-Identifier: LGPL-2.1-or-later
"""Publishing a dict of arrays so that C programs and the tool can read it.

A checkpoint is one buffer. So the dict becomes one if its arrays have to be copied anyway, or lie
in one buffer already. Otherwise it stays a bundle, whose tensors get labels. Either way Python gets
the value from the manifest, which knows its types and aliases. A checkpoint has that as its extra.
"""

import itertools
import re
from typing import Any

from . import _core
from ._arrays import MEMORY, Dims, View, dense_strides, dtype_name
from ._overlap import span_of
from ._pack import LAZY_MIN, Packer, Place, bundle, dump_manifest, to_buffer

_ALIGNMENT = 64
_ZEROS = bytes(_ALIGNMENT)
# What C cannot have in a name.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def _fill(address: int, source: int, size: int) -> None:
    _core.copy(address, (1,), source, (1,), (size,), 1)


def _dense_size(group: list[View]) -> int:
    return span_of(group)[1] if len(group) > 1 else group[0].nbytes


def _can_join(group: list[View]) -> bool:
    """Whether its arrays stay what they are when dense, in C order, aligned and in plain memory."""
    first = group[0]
    # The taker of a buffer may use the whole object that its memoryview is of.
    if first.role == MEMORY or _core.lockable_at(*span_of(group)) is not None:
        return False
    if len(group) == 1 and first.strides:
        return first.packed_strides() == dense_strides(first.shape, first.itemsize)
    return not any(view.strides or (view.start - first.start) % _ALIGNMENT for view in group)


class _DictPacker(Packer):
    """If `whole` is set, each block is a slice of that."""

    # C finds nothing inside the manifest.
    inline_max = -1

    def __init__(self, region: _core.Region) -> None:
        super().__init__(region)
        self.whole: _core.Buffer | None = None
        self.indices: dict[int, int] = {}  # of an array's place, by its id

    def reduce(self, x: Any) -> Any:
        index = len(self.items)
        reduced = super().reduce(x)
        if len(self.items) > index:
            self.indices[id(x)] = index
        return reduced

    def place_groups(self, groups: list[list[View]]) -> dict[View, Place]:
        views = [view for group in groups for view in group]
        starts = self._join(groups) if len(views) == len(self.items) and views else None
        if starts is None:
            return super().place_groups(groups)
        places = {}
        for group, at in zip(groups, starts, strict=True):
            for view in group:
                offset = view.start - group[0].start
                places[view] = len(self.blocks), offset, len(group) > 1, view.form(None)
            self.blocks.append(slice(at, at + _dense_size(group)))  # type: ignore[arg-type]
        return places

    def _join(self, groups: list[list[View]]) -> list[int] | None:
        """Set `whole` and give where each group starts in it, unless that would lose something."""
        if not all(map(_can_join, groups)):
            return None
        dense = not any(group[0].strides for group in groups)
        return (dense and self._in_place(list(map(span_of, groups)))) or self._copied(groups)

    def _lazy_block(self, start: int, size: int, nbytes: int) -> _core.Buffer | None:
        block = self.existing_block(start, size, nbytes) if nbytes >= LAZY_MIN else None
        return block if isinstance(block, _core.Buffer) and self.region.owns(block) else None

    def _in_place(self, spans: list[tuple[int, int]]) -> list[int] | None:
        filled = [(start, size) for start, size in spans if size]
        if not filled or any(start % _ALIGNMENT for start, _ in filled):
            return None
        if any(a + size > b for (a, size), (b, _) in itertools.pairwise(filled)):
            return None
        first, nbytes = filled[0][0], sum(size for _, size in filled)
        self.whole = self._lazy_block(first, sum(filled[-1]) - first, nbytes)
        if self.whole is None:
            return None
        return [start - first if size else 0 for start, size in spans]

    def _copied(self, groups: list[list[View]]) -> list[int] | None:
        sizes = list(map(_dense_size, groups))
        for group, size in zip(groups, sizes, strict=True):
            if self._lazy_block(*span_of(group), size) is not None:
                return None
        rooms = [size + -size % _ALIGNMENT for size in sizes]
        *starts, total = itertools.accumulate(rooms, initial=0)
        self.whole = self.region.alloc(total, 0)
        address = self.whole.mutable_address()
        for group, size, room, at in zip(groups, sizes, rooms, starts, strict=True):
            if group[0].strides:
                group[0].copy_to(address + at, None)
            else:
                _fill(address + at, group[0].start, size)
            _fill(address + at + size, _core.address_of(_ZEROS), room - size)
        return starts

    def label(self, name: str, x: Any) -> tuple[str, int, str, Dims, Dims, int] | None:
        if id(x) not in self.indices:
            return None
        item, offset, _, (_, _, shape, strides) = self.places[self.indices[id(x)]]
        strides = strides or dense_strides(shape, x.itemsize)
        if any(stride % x.itemsize for stride in strides):
            return None
        if isinstance(block := self.blocks[item], slice):
            item, offset = 0, offset + block.start
        steps = tuple(stride // x.itemsize for stride in strides)
        return name, item, str(dtype_name(x.dtype)), shape, steps, offset

    def is_entry(self, name: Any, x: Any) -> bool:
        if not isinstance(name, str) or _NOT_TEXT.search(name):
            return False
        return self.view_of(x, attributes=True) is not None and dtype_name(x.dtype) is not None


def to_named(value: Any, region: _core.Region) -> _core.Buffer:
    """to_buffer(), for what is to be published."""
    if not isinstance(value, dict) or not value:
        return to_buffer(value, region)
    packer, entries = _DictPacker(region), list(value.items())
    if not all(itertools.starmap(packer.is_entry, entries)):
        return to_buffer(value, region)
    file = packer.pack(value)
    labels = [label for name, x in entries if (label := packer.label(name, x))]
    if len(labels) < len(entries):
        return to_buffer(value, region)
    if packer.whole is not None:
        packer.whole.label(labels, region.bundle(dump_manifest(file, packer)[0], []))
        return packer.whole
    made = bundle(file, packer)
    made.label(labels)
    return made
