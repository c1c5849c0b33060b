# SPDX-License-Identifier: LGPL-2.1-or-later
"""Taking a value apart into a pickle and blocks of memory, and putting it together again.

Every way to clone, send or publish a value goes through a Packer. Its pickle has none of the
arrays' memory (see _pickling). A block is a buffer in a region, or a bytearray if it is small, and
an array's Place says where in which block it lies.

Blocks are chosen after pickling, with all arrays in sight. Those that overlap go in one block, and
so still alias. What is in a region already is "lazy": its block is a copy-on-write slice, unless
that would keep far more memory alive than the value uses. The rest is copied, without its gaps.

For a name or a queue, to_buffer() makes one buffer of it all: a bundle, which holds the blocks'
buffers and has the rest as its bytes, the manifest. Stored manifests name _take and Records in this
module, so those must stay.
"""

import io
import pickle
import threading
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from . import _core, _gpu
from ._arrays import (
    BUFFER,
    NDARRAY,
    Form,
    Framework,
    View,
    build,
    build_described,
    dtype_name,
)
from ._overlap import Box, box_of, by_elements, by_span, span_of
from ._pickling import INLINE_MAX as INLINE_MAX
from ._pickling import Splitter, set_attributes

T = TypeVar("T")
Block: TypeAlias = _core.Buffer | bytearray
# The index of an array's block, its offset in there, whether others are there too, and its form.
Place: TypeAlias = tuple[int, int, bool, Form]

# Below this the library copies instead of sharing, so gaps are not worth keeping.
LAZY_MIN = 64 << 10
# A view that is not copied keeps its whole allocation alive. That may be this many times as large
# as the part of it that the value uses.
BASE_MAX = 4
# More views of one array than this are each tiny, so the array is first shared as a whole.
MANY_VIEWS = 64
ALIGNMENT = 16
SCALARS = frozenset({type(None), bool, int, float, str, bytes})

# Starts a bundle's bytes. The manifest after it is part of the shared format.
_MAGIC = b"cowshm.py2\0"
# The first release's pickles have calls of _take() in place of out-of-band buffers.
_FIRST_MAGIC = b"cowshm.py1\0"
_incoming = threading.local()

# Called for each shared-write array that this process gets.
on_shared_writes: list[Callable[[], None]] = []


class Records(list[bytes]):
    """Stands in for a packed list's buffer where there is no room for one."""

    def string(self, index: int) -> bytes:
        return self[index]

    def string_count(self) -> int:
        return len(self)


def _take(index: int, attributes: dict[str, Any] | None = None) -> Any:
    array = _incoming.arrays[index]
    if attributes:
        set_attributes(array, attributes)
    return array


def _is_pinned(start: int, size: int) -> bool:
    source = _core.lockable_at(start, size)
    return source is not None and bool(source.flags & _core.PINNED)


def _element_bytes(group: list[View]) -> int:
    """At most this much of the group's span is elements. Equal views count once."""
    if len(group) == 1:
        return min(group[0].nbytes, group[0].end - group[0].start)
    sizes = {(v.address, v.shape, v.strides, v.itemsize): v.nbytes for v in group}
    return min(sum(sizes.values()), span_of(group)[1])


class Packer(Splitter):
    """Takes one value apart. Subclasses choose which arrays to take, and where they go."""

    # Flags for new buffers. With any, all arrays are copied.
    flags = 0
    # Whether to share what is in a region already, and whether to go on sharing its writes.
    lazy = True
    keep_shared = True
    # Whether a pinned array's copy is pinned too. A forked child would have no copy of its own.
    keep_pinned = True
    # Whether BASE_MAX holds.
    copy_small_views = True

    def __init__(self, region: _core.Region) -> None:
        super().__init__()
        self.region = region
        self.blocks: list[Block] = []
        self.places: list[Place] = []
        self._total = 0  # bytes in all of the value's arrays
        self._used: dict[int, int] = {}  # bytes that they use of each allocation

    def new_block(self, size: int, source: int = 0, flags: int = 0) -> Block:
        """A block of `size` bytes, filled from the address `source` unless that is 0."""
        if size > self.inline_max:
            return self.region.alloc(size, self.flags | flags, source, self._total)
        return _core.read(source, size) if source else bytearray(size)

    def existing_block(self, start: int, size: int, nbytes: int) -> Block | None:
        """The span as it is, if it need not be copied. `nbytes` of it are elements."""
        if self.keep_shared and (shared := _core.shared_at(start, size)) is not None:
            return shared
        if not self.lazy or size <= self.inline_max or nbytes < min(size, LAZY_MIN):
            return None
        if (found := _core.base_at(start, size)) is None:
            return None
        base, base_size = found
        if self.copy_small_views and base_size > BASE_MAX * max(self._used.get(base, 0), nbytes):
            return None
        if not self.keep_pinned and _is_pinned(start, size):
            return None
        return _core.slice_at(start, size)

    def copy_flags(self, start: int, size: int) -> int:
        """The flags that a copy from this span gets from it."""
        pinned = self.keep_pinned and size > self.inline_max and _is_pinned(start, size)
        return _core.PINNED if pinned else 0

    def pack(self, value: Any) -> io.BytesIO | None:
        """Fill `blocks` and `places`. Gives the pickle, or None if `value` is just one array."""
        view = self.view_of(value)
        if view is not None:
            self.places += self.place_group([view])
            return None
        if type(value) in SCALARS:
            return io.BytesIO(pickle.dumps(value, 5))
        file = self.split(value)
        if self.items:
            self._place_items()
        return file

    def repack(self, value: T) -> T:
        """`value`, packed and unpacked at once."""
        file = self.pack(value)
        return cast(T, unpack(file and file.getbuffer(), self.blocks, self.places))

    def _place_items(self) -> None:
        views = [item for item in self.items if type(item) is View]
        self._total = sum(view.nbytes for view in views)
        groups = list(by_span(views, self._apart))
        if self.lazy and len(groups) > 1:
            self._add_up_bases(groups)
        places = self.place_groups(groups)
        for item in self.items:
            if type(item) is View:
                self.places.append(places[item])
            else:
                self.places.append((self._add(item), 0, False, (BUFFER, None, (), None)))
        self.items = []

    def place_groups(self, groups: list[list[View]]) -> dict[View, Place]:
        places: dict[View, Place] = {}
        for group in groups:
            places.update(zip(group, self.place_group(group), strict=True))
        return places

    def _add_up_bases(self, groups: list[list[View]]) -> None:
        by_base: dict[int, list[View]] = {}
        for group in groups:
            if len(group) == 1 and group[0].nbytes < LAZY_MIN:
                continue
            if (found := _core.base_at(*span_of(group))) and (base := found[0]):
                self._used[base] = self._used.get(base, 0) + _element_bytes(group)
                by_base.setdefault(base, []).extend(group)
        for base, views in by_base.items():
            # The library copies a tiny slice of an array that has never been shared.
            if len(views) > MANY_VIEWS and self._used[base] >= len(views) * LAZY_MIN:
                self.existing_block(*span_of(views), self._used[base])

    def _apart(self, view: View) -> bool:
        """Whether to spell out its elements, since NumPy has no safe way to write repeated ones."""
        size = view.end - view.start
        if view.role != NDARRAY or view.nbytes <= size:
            return not view.nbytes
        return not self.keep_shared or _core.shared_at(view.start, size) is None

    def _add(self, block: Block) -> int:
        self.blocks.append(block)
        return len(self.blocks) - 1

    def _place_in_box(self, views: list[View], box: Box) -> list[Place]:
        """Copy only their elements."""
        several = len(views) > 1
        flags = self.copy_flags(*span_of(views)) | (_core.ZERO if several else 0)
        block = self.new_block(box.size, 0, flags)
        if box.size:
            address = (
                block.mutable_address()
                if isinstance(block, _core.Buffer)
                else _core.address_of(block)
            )
            for view, offset in zip(views, box.offsets, strict=True):
                view.copy_to(address + offset, box.strides)
        index = self._add(block)
        return [
            (index, offset, several, view.form(box.strides))
            for view, offset in zip(views, box.offsets, strict=True)
        ]

    def place_group(self, group: list[View]) -> list[Place]:
        if len(group) > 1:
            return self._place_several(group, _element_bytes(group))
        view = group[0]
        start, size = view.start, view.end - view.start
        apart = self._apart(view)
        block = None if apart else self.existing_block(start, size, view.nbytes)
        if block is None:
            if apart or view.nbytes < size or start < view.address:
                return self._place_in_box(group, Box(view.nbytes, view.packed_strides(), [0]))
            block = self.new_block(size, start, self.copy_flags(start, size))
        return [(self._add(block), view.address - start, False, view.form(view.strides))]

    def _place_several(self, group: list[View], nbytes: int) -> list[Place]:
        start, size = span_of(group)
        end = start + size
        # Rounding down keeps every array aligned. It stays in the page, if not in a shared buffer.
        if _core.shared_at(start, size) is None:
            start &= -max(min(view.itemsize & -view.itemsize, ALIGNMENT) for view in group)
        size = end - start
        block = self.existing_block(start, size, nbytes)
        if block is None and 2 * nbytes < end - group[0].start:
            # Mostly gaps. If they cannot be left out, the whole span counts as used.
            return self._place_parts(group) or self._place_several(group, size)
        if block is None:
            block = self.new_block(size, start, self.copy_flags(start, size))
        index = self._add(block)
        return [(index, view.address - start, True, view.form(view.strides)) for view in group]

    def _place_parts(self, group: list[View]) -> list[Place] | None:
        """A block for each part that has no element in common with another, if that saves half."""
        parts = [(part, box_of(part), span_of(part)[1]) for part in by_elements(group)]
        if 2 * sum(box.size if box else size for _, box, size in parts) >= span_of(group)[1]:
            return None
        places: dict[View, Place] = {}
        for part, box, size in parts:
            placed = self._place_in_box(part, box) if box else self._place_several(part, size)
            places.update(zip(part, placed, strict=True))
        return [places[view] for view in group]


def prepare_block(block: Block) -> None:
    """Before arrays are built over a block: page-lock it, or see that its writes stay shared."""
    if type(block) is not _core.Buffer or not block.flags:
        return
    if block.flags & _core.SHARED:
        for call in on_shared_writes:
            call()
    if block.flags & _core.PINNED:
        memoryview(block).release()  # mapped first, to pin the memory that it ends up with
        _gpu.pin_if_in_use(block)


def _build_all(blocks: list[Any], places: list[Place]) -> list[Any]:
    storages: dict[int, Any] = {}
    for block in blocks:
        prepare_block(block)
    return [
        build(form, blocks[index], offset, storages if several else None)
        for index, offset, several, form in places
    ]


def unpack(payload: Any, blocks: list[Block], places: list[Place]) -> Any:
    """The value that a Packer took apart."""
    items = _build_all(blocks, places)
    return items[0] if payload is None else pickle.loads(payload, buffers=items)


def dump_manifest(file: io.BytesIO | None, packer: Packer) -> tuple[bytes, list[_core.Buffer]]:
    """All that a Packer made: its buffers, and the rest as bytes."""
    inline = [None if isinstance(block, _core.Buffer) else block for block in packer.blocks]
    buffers = [block for block in packer.blocks if isinstance(block, _core.Buffer)]
    return _MAGIC + pickle.dumps((file and file.getvalue(), inline, packer.places), 5), buffers


def load_manifest(manifest: bytes, buffers: list[_core.Buffer]) -> Any:
    """A block in it is None for the next buffer, or a slice for that part of the only one."""
    if not manifest.startswith((_MAGIC, _FIRST_MAGIC)):
        raise TypeError("the bundle was not made by this release of the Python package")
    payload, inline, places = pickle.loads(memoryview(manifest)[len(_MAGIC) :])
    rest = iter(buffers)
    blocks = [next(rest) if block is None else block for block in inline]
    blocks = [memoryview(buffers[0])[b] if type(b) is slice else b for b in blocks]
    if payload is None or manifest.startswith(_MAGIC):
        return unpack(payload, blocks, places)
    outer = getattr(_incoming, "arrays", None)
    _incoming.arrays = _build_all(blocks, places)
    try:
        return pickle.loads(payload)
    finally:
        _incoming.arrays = outer


def to_buffer(value: Any, region: _core.Region) -> _core.Buffer:
    """A snapshot of `value` in one buffer of `region`, which is not mapped.

    A dense NumPy array becomes a tensor that C programs and the tool can read.
    """
    if (copy := region.copy_array(value)) is not None:
        return copy
    packer = Packer(region)
    if type(value) is np.ndarray and value.flags.c_contiguous and packer.wants_array(value):
        name = dtype_name(value.dtype)
        if name and not value.dtype.metadata:
            address, size = _core.address_of(value), value.nbytes
            block = packer.existing_block(address, size, size) if size else None
            if block is None:
                block = region.alloc(size, packer.copy_flags(address, size), address)
            elif not isinstance(block, _core.Buffer) or not region.owns(block):
                _check_reach(block, region)
                block = region.alloc(size, 0, address)
            block.describe(name, value.shape)
            return block
    return bundle(packer.pack(value), packer)


def bundle(file: io.BytesIO | None, packer: Packer) -> _core.Buffer:
    manifest, buffers = dump_manifest(file, packer)
    for buffer in buffers:
        _check_reach(buffer, packer.region)
    return packer.region.bundle(manifest, buffers)


def _check_reach(block: Block | None, region: _core.Region) -> None:
    if isinstance(block, _core.Buffer) and block.flags & _core.SHARED and not region.owns(block):
        raise ValueError(
            f"a shared-write array of region {block.region_name!r} cannot share its writes "
            f"through region {region.name!r}: clone it first"
        )


def from_buffer(buffer: _core.Buffer, framework: Framework = "numpy") -> Any:
    """The value in a buffer, which this takes over. `framework` is for those that C describes."""
    if framework == "numpy" and (array := buffer.plain_array()) is not None:
        return array
    kind = buffer.kind
    if kind != _core.KIND_BUNDLE:
        prepare_block(buffer)
    if kind == _core.KIND_TENSOR:
        return build_described(buffer, buffer.layout(), framework)
    if kind == _core.KIND_BUNDLE:
        return load_manifest(*buffer.unbundle())
    if kind == _core.KIND_CHECKPOINT and (extra := buffer.extra()) is not None:
        if extra.kind == _core.KIND_BUNDLE and (manifest := extra.unbundle()[0]).startswith(_MAGIC):
            return load_manifest(manifest, [buffer])
    if kind == _core.KIND_CHECKPOINT:
        return {name: build_described(buffer, at, framework) for name, at in buffer.entries()}
    if kind == _core.KIND_BYTES:
        return build_described(buffer, ("uint8", (len(buffer),), None, 0), framework)
    raise TypeError("the buffer was described by a later release of cowshm")
