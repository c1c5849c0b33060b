# SPDX-License-Identifier: LGPL-2.1-or-later
"""The public calls that make, clone, publish and look up values.

A value is anything picklable, whose arrays and tensors are what is shared. share() packs it and
unpacks it at once (see _pack). publish() and lookup() do the two halves in different processes,
with a name in between.
"""

import math
import operator
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeVar, cast

import numpy as np

from . import _core
from ._arrays import NDARRAY, TENSOR, Framework, build, check_framework, is_tensor, loaded_torch
from ._async import Kept, Stream, retry
from ._checkpoint import to_named
from ._clone import clone as clone
from ._pack import Block, Packer, from_buffer, prepare_block
from ._region import RegionLike, lookup_target, resolve

T = TypeVar("T")
ShapeLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex]


def _flags(shared_writes: bool, pinned: bool) -> int:
    return (_core.SHARED if shared_writes else 0) | (_core.PINNED if pinned else 0)


def _allocate(shape: ShapeLike, dtype: Any, region: RegionLike, flags: int) -> Any:
    try:
        dims: tuple[int, ...] = (operator.index(shape),)  # type: ignore[arg-type]
    except TypeError:
        dims = tuple(map(operator.index, shape))  # type: ignore[arg-type]
    if dims and min(dims) < 0:
        raise ValueError(f"negative dimensions are not allowed: {dims}")
    torch = loaded_torch()
    if torch is not None and isinstance(dtype, torch.dtype):
        role, key = TENSOR, str(dtype).removeprefix("torch.")
    else:
        role, key = NDARRAY, (dtype := np.dtype(dtype))
        if dtype.hasobject:
            raise TypeError(f"{dtype!r} holds Python objects, which cannot be shared")
    size = math.prod(dims) * dtype.itemsize
    if size >> 63:
        raise ValueError(f"an array of shape {dims} is too big")
    buffer = resolve(region).alloc(size, flags)
    prepare_block(buffer)
    return build((role, key, dims, None), buffer, 0)


def empty(
    shape: ShapeLike,
    dtype: Any = float,
    *,
    region: RegionLike = None,
    shared_writes: bool = False,
    pinned: bool = False,
) -> Any:
    """An array in the region, with any contents; a tensor if `dtype` is torch's.

    With `shared_writes`, every process that gets the array sees all writes to it. With `pinned`,
    it comes from the pool that GPU processes page-lock.
    """
    return _allocate(shape, dtype, region, _flags(shared_writes, pinned))


def zeros(
    shape: ShapeLike,
    dtype: Any = float,
    *,
    region: RegionLike = None,
    shared_writes: bool = False,
    pinned: bool = False,
) -> Any:
    """As empty(), but filled with zeros."""
    return _allocate(shape, dtype, region, _flags(shared_writes, pinned) | _core.ZERO)


class _OneRegionPacker(Packer):
    """Leaves nothing in another region."""

    def existing_block(self, start: int, size: int, nbytes: int) -> Block | None:
        block = super().existing_block(start, size, nbytes)
        return block if isinstance(block, _core.Buffer) and self.region.owns(block) else None


def share(
    x: T, *, region: RegionLike = None, shared_writes: bool = False, pinned: bool = False
) -> T:
    """`x` with its arrays in the region, from where they are cloned and sent with no copy.

    `x` is an array, a tensor, or anything picklable that has some. It is left as it is. Arrays
    that are in the region already are cloned lazily, unless they are small views of large ones.
    The keywords are those of empty().
    """
    packer = (Packer if region is None else _OneRegionPacker)(resolve(region))
    packer.keep_pinned = False
    if flags := _flags(shared_writes, pinned):
        packer.flags, packer.inline_max = flags, -1
        packer.lazy = packer.keep_shared = False
    return packer.repack(x)


def from_dlpack(x: Any, *, region: RegionLike = None) -> Any:
    """share() for any object that exports host memory through DLPack.

    The result is a tensor if `x` is one or if NumPy lacks its dtype, else an array.
    """
    if is_tensor(x):
        return share(x.detach(), region=region)
    try:
        array = np.from_dlpack(x)
    except (BufferError, RuntimeError):
        if (torch := loaded_torch()) is None:
            raise
        array = torch.from_dlpack(x)
        if not array.is_cpu:
            raise
    return share(array, region=region)


def publish(name: str, x: object, *, region: RegionLike = None) -> None:
    """Let `name` hold a snapshot of `x`, replacing atomically what it held."""
    to_named(x, resolve(region)).publish(name)


def lookup(
    name: str,
    *,
    region: RegionLike = None,
    timeout: float | None = 0,
    framework: Framework = "numpy",
) -> Any:
    """A private, writable clone of what `name` holds.

    It waits `timeout` seconds for the name, or with None for ever, and then raises KeyError.
    `framework` says what to make of a lone NumPy array and of what C programs published.
    """
    check_framework(framework)
    handle = resolve(region, create=timeout != 0)
    try:
        buffer, _ = handle.lookup(name, 0, timeout, *lookup_target(region))
    except TimeoutError as error:
        if "waiting for" not in str(error):  # another member was in the way: the name may exist
            raise
        raise KeyError(f"region {handle.name!r} has no name {name!r}") from None
    return from_buffer(buffer, framework)


def lookup_newer(
    name: str,
    version: int = 0,
    *,
    region: RegionLike = None,
    timeout: float | None = None,
    framework: Framework = "numpy",
) -> tuple[Any, int]:
    """Wait for a publication later than `version`, and give it with its own version.

    Raises TimeoutError after `timeout` seconds.
    """
    check_framework(framework)
    buffer, version = resolve(region).lookup(name, version, timeout, *lookup_target(region))
    return from_buffer(buffer, framework), version


async def _newer(
    region: _core.Region, name: str, version: int, timeout: float | None, kept: Kept | None = None
) -> tuple[_core.Buffer, int]:
    return await retry(
        lambda: region.lookup(name, version, 0),
        lambda: region.watch(name, version),
        (id(region), name, version) if kept is None else id(kept),
        timeout,
        kept,
    )


async def lookup_newer_async(
    name: str,
    version: int = 0,
    *,
    region: RegionLike = None,
    timeout: float | None = None,
    framework: Framework = "numpy",
) -> tuple[Any, int]:
    """lookup_newer() for asyncio."""
    check_framework(framework)
    buffer, version = await _newer(resolve(region), name, version, timeout)
    return from_buffer(buffer, framework), version


def versions(
    name: str, version: int = 0, *, region: RegionLike = None, framework: Framework = "numpy"
) -> AsyncIterator[tuple[Any, int]]:
    """For `async for`: what lookup_newer() gives, again and again. A slow reader skips versions."""
    check_framework(framework)
    handle = resolve(region)
    kept: Kept = {}

    async def step() -> tuple[Any, int]:
        nonlocal version
        for watch in kept.values():
            watch.seen(version)
        buffer, version = await _newer(handle, name, version, None, kept)
        return from_buffer(buffer, framework), version

    return Stream(step)


def lookup_or_create(
    name: str, create: Callable[[], T], *, region: RegionLike = None, timeout: float | None = None
) -> T:
    """lookup(), but if `name` is missing, exactly one of all callers publishes `create()`.

    If that one raises or dies, a waiter takes over. Raises TimeoutError after `timeout` seconds.
    """
    handle = resolve(region)
    buffer = handle.lookup_or_create(name, lambda: to_named(create(), handle), timeout)
    return cast(T, from_buffer(buffer))


def unpublish(name: str, *, region: RegionLike = None) -> None:
    """Remove a name, or raise KeyError. Values that came from it stay good."""
    handle = resolve(region, create=False)
    try:
        handle.unpublish(name)
    except FileNotFoundError as error:
        raise KeyError(error.strerror) from None
