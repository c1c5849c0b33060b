# SPDX-License-Identifier: LGPL-2.1-or-later
"""Page-locked ("pinned") arrays, and arrays on a CUDA device.

Any process can allocate from a region's pinned pool, but page-locking is for each process to do,
and needs CUDA. So a buffer of the pool is locked as it arrives if this process uses CUDA, and
otherwise at its first use of it. A GPU may still be copying from an array that the program drops,
so _drop() has the library keep the buffer until the work that is queued has ended. The
library must know of graph captures for that, and _follow_captures() tells it of torch's.
"""

import atexit
import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from . import _core
from ._arrays import NDARRAY, View, is_plain, is_tensor, loaded_torch

T = TypeVar("T")

# The default stream in __cuda_array_interface__. For torch and the library it is 0.
_LEGACY_STREAM = 1

# The devices that this process has used, or means to use, through the package.
_devices: set[int] = set()
# Dropped buffers that still have to be handed to the devices.
_dropped: list[_core.Buffer] = []
# The ids of torch's graphs that are being captured.
_capturing: set[int] = set()
_finished = _following = False


def _finish() -> None:
    global _finished
    _finished = True


atexit.register(_finish)
os.register_at_fork(after_in_child=_devices.clear)
os.register_at_fork(after_in_child=_capturing.clear)


def _torch_cuda() -> Any:
    """torch.cuda, if it is in use."""
    torch = loaded_torch()
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None


def _active_devices() -> list[int]:
    """Those that have a context. A process that has not used CUDA does not start to."""
    if not _devices and not _torch_cuda():
        return []
    return [device for device in range(_core.gpu_count()) if _core.gpu_active(device)]


def current_device() -> int | None:
    """A device to page-lock through, which then holds for all. None if CUDA is not in use.

    torch's current device will not do: a new thread's is 0, where this rank may have no context.
    """
    return min(_active_devices() or _devices, default=None)


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    """Keep the package from spoiling a CUDA graph capture that other code makes in this block.

    Pinned arrays that any thread drops meanwhile are kept until the end. torch's captures need no
    such block, once the process has made or received a pinned array.
    """
    _core.gpu_capture_begin()
    try:
        yield
    finally:
        _core.gpu_capture_end()


def _follow_captures() -> None:
    """torch's own hooks come too late: they run when the capture has begun."""
    global _following
    if _following or (torch := loaded_torch()) is None:
        return
    _following = True
    graph_type = torch.cuda.CUDAGraph
    begin = graph_type.capture_begin

    def ended(graph: Any) -> None:
        with contextlib.suppress(KeyError):
            _capturing.remove(id(graph))
            _core.gpu_capture_end()

    @functools.wraps(begin)
    def capture_begin(graph: Any, *args: Any, **options: Any) -> Any:
        if id(graph) in _capturing:
            return begin(graph, *args, **options)
        try:
            _capturing.add(id(graph))
            _core.gpu_capture_begin()
            return begin(graph, *args, **options)
        except BaseException:
            ended(graph)
            raise

    def ending(end: Any) -> Any:
        @functools.wraps(end)
        def capture_end(graph: Any, *args: Any, **options: Any) -> Any:
            try:
                return end(graph, *args, **options)
            finally:
                ended(graph)

        return capture_end

    # Later versions also end a capture in two steps.
    for name in {"capture_end", "capture_end_pre"} & vars(graph_type).keys():
        setattr(graph_type, name, ending(getattr(graph_type, name)))
    graph_type.capture_begin = capture_begin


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
    devices = _active_devices()
    cuda = _torch_cuda()
    # A capture on this thread may be older than _follow_captures(). A later drop does the work
    # then. Asking on a device that has no context would make one.
    if cuda and not _capturing and cuda.current_device() in devices:
        _follow_captures()
        if cuda.is_current_stream_capturing():
            return
    with contextlib.suppress(IndexError):
        while True:
            buffer = _dropped.pop()
            try:
                for device in devices:
                    _core.gpu_hold(device, buffer)
            except (OSError, MemoryError):
                _dropped.append(buffer)
                return


def _watch(buffer: _core.Buffer) -> None:
    _follow_captures()
    buffer.watch(_drop)


def _pin(buffer: _core.Buffer, device: int) -> None:
    _watch(buffer)
    buffer.pin(device)
    use(device)


def pin_if_in_use(buffer: _core.Buffer) -> None:
    """Page-lock a buffer of the pinned pool if this process uses CUDA, and if that can be done."""
    # Even with no pin of its own, it may come to lie in a registration and be copied by DMA.
    _watch(buffer)
    # A lazy clone's own address cannot be page-locked.
    if not buffer.lazy and (device := current_device()) is not None:
        with contextlib.suppress(OSError, MemoryError, TypeError, ValueError):
            _pin(buffer, device)


def _first_device() -> int:
    if (device := current_device()) is not None:
        return device
    cuda = _torch_cuda()
    return int(cuda.current_device()) if cuda else 0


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
    if not buffer.lazy:
        with contextlib.suppress(TypeError):
            _pin(buffer, _first_device() if device is None else device)
    if not _core.is_pinned(view.start, 1):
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
        # An array with no elements has no address either.
        device = _core.gpu_device_of(self.address) if all(self.shape) else _first_device()
        self.stream = device, interface.get("stream")


def on_device(x: Any) -> bool:
    return x.is_cuda and is_plain(x) if is_tensor(x) else hasattr(x, "__cuda_array_interface__")


def _side(view: View) -> tuple[Any, int]:
    return view.operand(), _core.ON_DEVICE if isinstance(view, DeviceView) else _core.ON_HOST


def _stream(*views: View) -> tuple[int, int]:
    """A stream of the first device array's device. The work on any other has ended."""
    named = [view.stream for view in views if isinstance(view, DeviceView)]
    device = named[0][0]
    # An array with no stream has no work pending, so any will do for it.
    streams = [(d, 0 if h == _LEGACY_STREAM else h) for d, h in named if h is not None]
    chosen = next((stream for stream in streams if stream[0] == device), (device, 0))
    for stream in set(streams) - {chosen}:
        _core.gpu_wait(stream)
    use(device)
    return chosen


def copy(target: View, source: View, scale: float = 1, non_blocking: bool = False) -> None:
    """One of the two is on a device. A pinned source goes there with no host copy."""
    stream, shape, wait = _stream(target, source), target.shape, not non_blocking
    buffer = None
    if not isinstance(source, DeviceView):
        start, size = source.start, source.end - source.start
        buffer = _core.lockable_at(start, size)
    if buffer is not None and buffer.flags & _core.PINNED:
        pin_if_in_use(buffer)
    if buffer is not None and buffer.pinned and _core.is_pinned(start, 1):
        pinned = source.operand(), _core.ON_PINNED_HOST
        _core.gpu_copy(stream, _side(target), pinned, shape, scale, wait)
    elif buffer is not None and (snapshot := _core.slice_at(start, size)) is not None:
        # A lazy clone: its clean pages are page-locked at another address.
        address, strides, dtype = source.operand()
        _core.gpu_upload(
            stream, _side(target), snapshot, (address - start, strides, dtype), shape, scale, wait
        )
    else:
        _core.gpu_copy(stream, _side(target), _side(source), shape, scale, wait)


def compare(a: View, b: View, tolerance: float, equal_nan: bool) -> Any:
    return _core.gpu_compare(_stream(a, b), _side(a), _side(b), a.shape, tolerance, equal_nan)
