# SPDX-License-Identifier: LGPL-2.1-or-later
"""install(): sending arrays through multiprocessing without their bytes.

A message is packed (see _pack), and each buffer in it is replaced by a ticket: 64 bytes that keep
the buffer alive until one process redeems them. The message unpickles as a call of receive(),
which does that. Tickets in messages that can no longer be read are cancelled (see _unread).

This replaces ForkingPickler's dump() and dumps() instead of registering reducers. A reducer sees
one array at a time, does not know where the bytes go, and is overwritten when torch is imported.
"""

import copyreg
import errno
import multiprocessing
import os
import pickle
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.context import get_spawning_popen
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeAlias

import numpy as np

from . import _core, _unread
from ._arrays import View, build
from ._pack import SCALARS, Block, Packer, Place, Records, on_shared_writes, unpack
from ._pickling import Call as Call
from ._pickling import Reducers
from ._region import attach, job, reach
from ._unread import MARK, with_tickets

# A block in a message: a ticket with the name of its region, or the bytes themselves.
Sent: TypeAlias = tuple[str, bytes] | bytearray | Records

_original_init = ForkingPickler.__init__
_original_dump = ForkingPickler.dump
_original_dumps = vars(ForkingPickler)["dumps"].__func__
_original_recv_bytes = Connection.recv_bytes
_original_join = BaseProcess.join

# Up to here a single array gets through a pipe sooner than its ticket is issued and redeemed.
SMALL_MESSAGE_MAX = 8 << 10
# So does this much through an empty socket pair, whose buffer it fills less than half.
_IDLE_MESSAGE_MAX = 96 << 10
_STAT_TICKETS = 7
# What a message with tickets has after pickle's own first bytes.
_HEAD, _HEAD_AT = __name__.encode(), slice(13, 13 + len(__name__))

_installed = False
# Called at the first install().
on_install: list[Callable[[], None]] = []


def _is_child() -> bool:
    return multiprocessing.parent_process() is not None and get_spawning_popen() is None


def _parent_is_no_member() -> bool:
    """If so, the region may be gone before the parent reads."""
    return job.creator == os.getpid() and _is_child()


def _contents(buffer: _core.Buffer) -> bytearray | Records:
    if buffer.kind == _core.KIND_BYTES:
        return _core.read(buffer.address(), len(buffer))
    return Records(map(buffer.string, range(buffer.string_count())))


class Sender(Packer):
    """Packs for another process of the job. What has no room in the region goes as bytes."""

    keep_attributes = False

    def wants_tensor(self, tensor: Any) -> bool:
        # torch shares the writes to the first kind, and has an error for the second.
        return super().wants_tensor(tensor) and not tensor.is_shared() and tensor.is_leaf

    def reducers(self) -> Reducers:
        return {**copyreg.dispatch_table, **ForkingPickler._extra_reducers}  # type: ignore[attr-defined]

    def new_block(self, size: int, source: int = 0, flags: int = 0) -> Block:
        try:
            return super().new_block(size, source, flags)
        except MemoryError:
            return _core.read(source, size) if source else bytearray(size)

    def existing_block(self, start: int, size: int, nbytes: int) -> Block | None:
        try:
            return super().existing_block(start, size, nbytes)
        except MemoryError:
            return None

    def _send_block(self, block: Block, scope: int) -> Sent:
        if not isinstance(block, _core.Buffer):
            return block
        shared = block.flags & _core.SHARED
        try:
            if not (shared or scope) and _parent_is_no_member():
                return _contents(block)
            if self.region.owns(block):
                return block.region_name, MARK + block.give(scope)
            if shared or not _is_child():
                name = block.region_name
                with_tickets[name] = reach(name)
                return name, MARK + block.give(0)
            if block.kind == _core.KIND_BYTES:
                return self._send_block(self.region.alloc(len(block), 0, block.address()), scope)
            records = map(block.string, range(block.string_count()))
            return self._send_block(self.region.strings(records), scope)
        except MemoryError:
            if shared:
                raise
            return _contents(block)

    def small_message(self, value: Any) -> Call | None:
        """`value` with its bytes, if it is one small dense array of ordinary memory."""
        if type(value) is np.ndarray and value.nbytes > SMALL_MESSAGE_MAX:
            return None
        view = self.view_of(value)
        if view is None or view.strides or not 0 < view.nbytes <= SMALL_MESSAGE_MAX:
            return None
        if _core.lockable_at(view.start, view.nbytes) is not None:
            return None
        return Call(build, view.form(None), _core.read(view.start, view.nbytes), 0)

    def message(self, file: Any, scope: int = 0) -> Call:
        """What pack() made, as tickets."""
        for name, region in list(with_tickets.items()):
            if not region.stat(_STAT_TICKETS):
                with_tickets.pop(name, None)
        sent: list[Sent] = []
        try:
            for block in self.blocks:
                sent.append(self._send_block(block, scope))
        except BaseException:
            _redeem(sent)
            raise
        return Call(receive, file and file.getvalue(), sent, self.places)


class _SharedOnly(Sender):
    """Before install(): takes only the arrays that share their writes."""

    def view_of(self, x: Any, attributes: bool = False) -> View | None:
        view = super().view_of(x, attributes)
        if view is None or _core.shared_at(view.start, view.end - view.start) is None:
            return None
        return view


def _redeem(sent: list[Sent]) -> list[Any]:
    try:
        return [reach(f[0]).redeem(f[1][len(MARK) :]) if type(f) is tuple else f for f in sent]
    except OSError as error:
        if error.errno == errno.ESTALE:
            error.add_note("A message with arrays can be unpickled only once.")
        raise


def receive(payload: bytes | None, sent: list[Sent], places: list[Place]) -> Any:
    return unpack(payload, _redeem(sent), places)


def receive_array(region: str, ticket: bytes) -> Any:
    return _redeem([(region, ticket)])[0].plain_array()


def _start_child(region: str, installed: bool, process: bytes) -> Any:
    """Runs in a spawned child. A fork server's environment can be older than the job's region."""
    if job.name != region:
        job.enter(attach(region))
    if installed:
        install()
    return pickle.loads(process)


def _encode_array(array: Any, duplex: int | None) -> bytes | None:
    """The short way, for a dense array of numbers in ordinary memory."""
    nbytes = array.nbytes
    if nbytes <= SMALL_MESSAGE_MAX or (
        nbytes <= _IDLE_MESSAGE_MAX and duplex is not None and _core.unread(duplex) == 0
    ):
        return _core.pickle_array(array)
    if with_tickets or _parent_is_no_member():
        return None
    try:
        if (copy := job.handle.copy_array(array)) is None:
            return None
        return pickle.dumps(Call(receive_array, job.name, MARK + copy.give(0)), 5)
    except MemoryError:
        return None


def _encode(value: Any, duplex: int | None = None) -> bytes:
    """`duplex` is the descriptor of the socket pair that the message is for, if that is known."""
    kind = type(value)
    if kind in SCALARS:
        return pickle.dumps(value, 5)
    if kind is np.ndarray and _installed and (data := _encode_array(value, duplex)):
        return data
    packer = (Sender if _installed else _SharedOnly)(job.handle)
    if call := packer.small_message(value):
        return pickle.dumps(call, 5)
    file = packer.pack(value)
    if file is not None and not packer.places:
        data = file.getvalue()
    else:
        data = pickle.dumps(packer.message(file), 5)
    if isinstance(value, BaseProcess) and (popen := get_spawning_popen()) is not None:
        _unread.sent_to_child(popen, data)
        return pickle.dumps(Call(_start_child, job.name, _installed, data))
    return data


def _init(self: Any, file: Any, protocol: int | None = None, *rest: Any) -> None:
    _original_init(self, file, protocol, *rest)
    self._cowshm_file = file


def _dump(self: Any, value: Any) -> None:
    # A subclass has ways of its own, and perhaps another destination.
    if type(self) is not ForkingPickler or "_cowshm_file" not in vars(self):
        _original_dump(self, value)
    else:
        vars(self)["_cowshm_file"].write(_encode(value))


class _OriginalPickler(ForkingPickler):
    pass


def _dumps(cls: type, value: Any, protocol: int | None = None) -> Any:
    if cls is ForkingPickler:
        return memoryview(_encode(value))
    return _original_dumps(cls, value, protocol)


def _send(self: Any, obj: Any) -> None:
    """Send a (picklable) object"""
    if self._handle is None or not self._writable:
        self._check_closed()
        self._check_writable()
    if self._cowshm_local is None:
        # Managers, Listener and Client use sockets with an address, perhaps on another host.
        self._cowshm_local = _core.is_pipe(self._handle)
    if self._cowshm_local:
        self._send_bytes(_encode(obj, self._handle if self._readable else None))
    else:
        self._send_bytes(_OriginalPickler.dumps(obj))


def _send_bytes(self: Any, message: Any) -> None:
    if message[_HEAD_AT] != _HEAD:
        return _core.write_message(self, message)
    fd, broken = self._handle, True
    try:
        _core.write_message(self, message)
        broken = False
    finally:
        if self._handle is not None:
            _unread.sent(fd, message, broken)


def _recv_bytes(self: Any, maxlength: int | None = None) -> bytes:
    """Receive bytes data as a bytes object."""
    if maxlength is not None or self._handle is None or not self._readable:
        message = _original_recv_bytes(self, maxlength)
    else:
        message = _core.read_message(self)
    return _unread.renewed(message) if message[_HEAD_AT] == _HEAD else message


def _recv(self: Any) -> Any:
    """Receive a (picklable) object"""
    if self._handle is None or not self._readable:
        self._check_closed()
        self._check_readable()
    message = _core.read_message(self)
    array = _core.unpickle_array(message)
    return ForkingPickler.loads(message) if array is None else array


def _close(
    self: Any,
    close: Any = _unread.close,
    is_finalizing: Any = sys.is_finalizing,
    close_end: Any = _core.close_end,
) -> None:
    # At exit, modules may have lost their globals.
    (close_end if is_finalizing() else close)(self._handle)


def _join(self: Any, timeout: float | None = None) -> None:
    """Wait until child process terminates"""
    _original_join(self, timeout)
    _unread.sweep()


def patch_multiprocessing() -> None:
    """Let shared lists and shared-write arrays travel as tickets, as they always must."""
    ForkingPickler.__init__ = _init  # type: ignore[method-assign]
    ForkingPickler.dump = _dump  # type: ignore[method-assign]
    ForkingPickler.dumps = classmethod(_dumps)  # type: ignore[method-assign, assignment]
    Connection.send = _send  # type: ignore[method-assign]
    Connection._send_bytes = _send_bytes  # type: ignore[attr-defined]
    Connection._cowshm_local = None  # type: ignore[attr-defined]
    Connection.recv = _recv  # type: ignore[method-assign]
    Connection.recv_bytes = _recv_bytes  # type: ignore[method-assign]
    Connection._close = _close  # type: ignore[attr-defined]
    BaseProcess.join = _join  # type: ignore[method-assign]


# Pickled like any other array, a shared-write one would quietly stop sharing its writes.
on_shared_writes.append(patch_multiprocessing)


def install() -> None:
    """From now on, send arrays and CPU tensors through multiprocessing and joblib as tickets.

    It holds in this process and in the children that it starts afterwards, by any start method.
    The receiver gets a private, writable clone, as of when the message was pickled.
    """
    global _installed
    _installed = True
    patch_multiprocessing()
    while on_install:
        on_install.pop()()
