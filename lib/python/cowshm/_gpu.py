# SPDX-License-Identifier: LGPL-2.1-or-later
"""Page-locked ("pinned") arrays, and arrays on a CUDA device.

Any process can allocate from a region's pinned pool, but page-locking is for each process to do,
and needs CUDA. So a buffer of the pool is locked as it arrives if this process uses CUDA, and
otherwise at its first use of it. A GPU may still be copying from an array that the program drops,
so _drop() has the library keep the buffer until the work that is queued has ended.
"""

import atexit
import contextlib
import os
from typing import Any, TypeVar

import numpy as np

from . import _core
from ._arrays import NDARRAY, View, is_plain, is_tensor, loaded_torch

T = TypeVar("T")

# The default stream in __cuda_array_interface__. For torch and the library it is 0.
_LEGACY_STREAM = 1

# The devices that this process has used through the package.
_devices: set[int] = set()
# Dropped buffers that still have to be handed to the devices.
_dropped: list[_core.Buffer] = []
_finished = False


def _finish() -> None:
    global _finished
    _finished = True


atexit.register(_finish)
os.register_at_fork(after_in_child=_devices.clear)


def _torch_cuda() -> Any:
    """torch.cuda, if it is in use."""
    torch = loaded_torch()
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None


def current_device() -> int | None:
    """None if this process has not used CUDA, so that a worker never starts to."""
    cuda = _torch_cuda()
    return cuda.current_device() if cuda else min(_devices, default=None)


def use(device: int) -> None:
    first = not _devices
    _devices.add(device)
    if first:
        # A registration for another array could take in an earlier one, or only a part of it.
        for buffer in _core.watched():
            pin_if_in_use(buffer)


def _drop(buffer: _core.Buffer) -> None:
    """Nobody knows which streams still copy from a pinned array, so it is kept for them all."""
    if _finished:
        return
    _dropped.append(buffer)
    devices = set(_devices)
    if cuda := _torch_cuda():
        # Marking a context's work would spoil the capture. A later drop does it.
        if cuda.is_current_stream_capturing():
            return
        devices.update(
            filter(loaded_torch()._C._cuda_hasPrimaryContext, range(cuda.device_count()))
        )
    # torch, or an array's interface, can name a device that the library does not have.
    devices = {device for device in devices if 0 <= device < _core.gpu_count()}
    with contextlib.suppress(IndexError):
        while True:
            buffer = _dropped.pop()
            try:
                for device in devices:
                    _core.gpu_hold(device, buffer)
            except (OSError, MemoryError):
                # While another thread captures, the library cannot wait instead either.
                _dropped.append(buffer)
                return


def _pin(buffer: _core.Buffer, device: int) -> None:
    buffer.watch(_drop)
    buffer.pin(device)
    use(device)


def pin_if_in_use(buffer: _core.Buffer) -> None:
    """Page-lock a buffer of the pinned pool if this process uses CUDA, and if that can be done."""
    # Even with no pin of its own, it may come to lie in a registration and be copied by DMA.
    buffer.watch(_drop)
    if (device := current_device()) is not None:
        with contextlib.suppress(OSError, MemoryError, TypeError, ValueError):
            _pin(buffer, device)


def pin(x: T, device: int | None = None) -> T:
    """Page-lock, in this process and in place, an array made with `pinned` or `shared_writes`.

    Pinned arrays that are made or received once the process uses CUDA need no call. Gives `x`.
    """
    view = View(x)
    if not view.nbytes:
        return x
    buffer = _core.lockable_at(view.start, view.end - view.start)
    if buffer is None:
        raise ValueError("only an array made with pinned=True or shared_writes=True can be pinned")
    with contextlib.suppress(TypeError):
        _pin(buffer, current_device() or 0 if device is None else device)
    if not is_pinned(x):
        raise ValueError("a lazy clone cannot be pinned: use share(x, pinned=True) for a copy")
    return x


def is_pinned(x: Any) -> bool:
    """Whether the package has page-locked the elements of `x` in this process."""
    view = View(x)
    return _core.is_pinned(view.start, view.end - view.start)


class DeviceView(View):
    """A CUDA tensor, or any object with __cuda_array_interface__."""

    __slots__ = ("stream", "writable")

    def __init__(self, x: Any) -> None:
        if is_tensor(x):
            super().__init__(x)
            handle = loaded_torch().cuda.current_stream(x.device).cuda_stream
            self.stream: tuple[int, int | None] = x.device.index, handle
            self.writable = True
            return
        interface = x.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError("masked device arrays are not supported")
        self.owner, self.role, self.dtype = x, NDARRAY, np.dtype(interface["typestr"])
        self.address, self.writable = interface["data"][0], not interface["data"][1]
        self.shape, self.itemsize = tuple(interface["shape"]), self.dtype.itemsize
        self.strides = tuple(interface.get("strides") or ()) or None
        device = getattr(getattr(x, "device", None), "id", current_device() or 0)
        self.stream = device, interface.get("stream")


def on_device(x: Any) -> bool:
    return x.is_cuda and is_plain(x) if is_tensor(x) else hasattr(x, "__cuda_array_interface__")


def _side(view: View) -> tuple[Any, int]:
    return view.operand(), _core.ON_DEVICE if isinstance(view, DeviceView) else _core.ON_HOST


def _stream(*views: View) -> tuple[int, int]:
    streams = [view.stream for view in views if isinstance(view, DeviceView)]
    device = streams[0][0]
    # An array with no stream has no work pending, so any will do for it.
    handles = {0 if h == _LEGACY_STREAM else h for _, h in streams if h is not None}
    if streams[-1][0] != device or len(handles) > 1:
        raise ValueError("the two arrays are on different devices or streams")
    use(device)
    return device, min(handles, default=0)


def copy(target: View, source: View, scale: float = 1, non_blocking: bool = False) -> None:
    """One of the two is on a device. A pinned source goes there with no host copy."""
    stream, shape = _stream(target, source), target.shape
    buffer = None
    if not isinstance(source, DeviceView):
        start, size = source.start, source.end - source.start
        buffer = _core.lockable_at(start, size)
    if buffer is not None and buffer.flags & _core.PINNED:
        pin_if_in_use(buffer)
    if buffer is not None and buffer.pinned and _core.is_pinned(start, size):
        pinned = source.operand(), _core.ON_PINNED_HOST
        _core.gpu_copy(stream, _side(target), pinned, shape, scale, not non_blocking)
    elif buffer is not None and (snapshot := _core.slice_at(start, size)) is not None:
        # A lazy clone: its clean pages are page-locked at another address.
        address, strides, dtype = source.operand()
        _core.gpu_upload(
            stream, _side(target), snapshot, (address - start, strides, dtype), shape, scale
        )
    else:
        _core.gpu_copy(stream, _side(target), _side(source), shape, scale, False)


def compare(a: View, b: View, tolerance: float, equal_nan: bool) -> Any:
    return _core.gpu_compare(_stream(a, b), _side(a), _side(b), a.shape, tolerance, equal_nan)
