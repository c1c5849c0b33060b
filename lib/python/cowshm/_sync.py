# SPDX-License-Identifier: LGPL-2.1-or-later
"""Queues and pending counts: objects that live in a region, and that processes open by name."""

import array
import atexit
import collections
import contextlib
import enum
import math
import opcode
import operator
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from . import _core
from ._arrays import Framework, check_framework
from ._async import Kept, Stream, check_timeout, retry, unhindered
from ._pack import from_buffer, to_buffer
from ._region import RegionLike, fresh_name, reach, resolve, tidying

H = TypeVar("H")
S = TypeVar("S", _core.Queue, _core.Topic)

_ROLES = {
    None: _core.PRODUCER | _core.CONSUMER,
    "producer": _core.PRODUCER,
    "consumer": _core.CONSUMER,
}

_live: "weakref.WeakSet[_Named[Any]]" = weakref.WeakSet()
_live_lock = threading.RLock()


def _unlink(region: _core.Region, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        region.unpublish(name)


def _forget(region: _core.Region, name: str) -> None:
    with tidying():
        _unlink(region, name)


class _Named(Generic[H]):
    """Something that other processes open by name. A forked child opens it anew at first use."""

    def __init__(self, region: _core.Region, name: str, handle: H, anonymous: bool) -> None:
        self.name = name
        self._region = region
        self._handle: H | None = handle
        self._closed = False
        self._watches: Kept = {}
        # An anonymous one goes with this object, unless another process may have learnt of it.
        self._cleanup = weakref.finalize(self, _forget, region, name) if anonymous else None
        self._own_name = anonymous
        with _live_lock:
            _live.add(self)

    def _reopen(self) -> H:
        raise NotImplementedError

    def _open(self) -> H:
        handle = self._handle
        if handle is None:
            if self._closed:
                raise ValueError(f"{self!r} is closed")
            with _live_lock:
                handle = self._handle = self._reopen() if self._handle is None else self._handle
        return handle

    def _expose(self) -> tuple[str, str]:
        if self._cleanup:
            self._cleanup.detach()
        return self._region.name, self.name

    def close(self) -> None:
        """Give up this handle. Others go on."""
        self._closed, self._handle, self._watches = True, None, {}
        if self._cleanup:
            self._cleanup()

    def unlink(self) -> None:
        """Take away the name. Open handles go on working, and the memory goes with the last."""
        _unlink(self._region, self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._own_name:
            self.unlink()
        self.close()

    def __repr__(self) -> str:
        return f"<cowshm.{type(self).__name__} {self.name!r}>"


def _before_fork() -> None:
    _live_lock.acquire()
    for named in _live:
        named._expose()


def _after_fork_in_child() -> None:
    for named in _live:
        named._handle, named._own_name = None, False
    _live_lock.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=_live_lock.release, after_in_child=_after_fork_in_child
)


class ProducerDiedError(EOFError):
    """A queue or a topic has ended, and one of its senders died, raised or aborted."""


def _dropped_by_failure() -> bool:
    """In a __del__: whether an exception has ended the function that had the object.

    Its variables then last as long as the traceback, which goes with the end of the except clause.
    """
    caller = sys._getframe(1).f_back
    return (
        caller is not None and caller.f_code.co_code[caller.f_lasti] == opcode.opmap["POP_EXCEPT"]
    )


@atexit.register
def _fail_with_the_script() -> None:
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        for named in list(_live):
            if isinstance(named, _Sender):
                named._fail()


class _Sender(_Named[S]):
    """What a queue's producer and a topic's publisher do alike."""

    def _outlet(self) -> S:
        """The handle to send through."""
        return self._open()

    def _send(self, obj: object, timeout: float | None) -> None:
        try:
            if timeout is None or not timeout >= 0:
                self._outlet().push(to_buffer(obj, self._region), timeout)
                return
            # Packing allocates, which a stopped member can hold up.
            deadline = time.monotonic() + timeout
            outer = _core.set_deadline(deadline)
            try:
                handle, buffer = self._outlet(), to_buffer(obj, self._region)
            finally:
                _core.set_deadline(outer)
            handle.push(buffer, max(deadline - time.monotonic(), 0))
        except TimeoutError as error:
            raise queue.Full(error.strerror) from None

    async def _send_async(self, obj: object, timeout: float | None) -> None:
        check_timeout(timeout)
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        try:
            buffer = await unhindered(lambda: to_buffer(obj, self._region), deadline)
            await retry(
                lambda: self._outlet().push(buffer, 0),
                lambda: self._outlet().watch_room(),
                (id(self), "room"),
                None if timeout is None else max(deadline - time.monotonic(), 0),
                self._watches,
            )
        except TimeoutError as error:
            raise queue.Full(error.strerror) from None

    def _fail(self) -> None:
        handle = getattr(self, "_handle", None)  # __init__ may have raised
        if handle is not None:
            handle.fail()

    def abort(self) -> None:
        """close(), for a sender that has failed: its receivers get ProducerDiedError."""
        self._fail()
        self.close()

    def __exit__(self, *exception: object) -> None:
        error = exception[1] if exception else None
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self._fail()
        super().__exit__()

    def __del__(self) -> None:
        if _dropped_by_failure():
            self._fail()


class _Receiver:
    """What a queue's consumer and a topic's subscriber do alike."""

    _framework: Framework
    _watches: Kept

    def _open(self) -> _core.Queue | _core.Subscription:
        raise NotImplementedError

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        """Take the oldest item. Raises queue.Empty in the end, or EOFError at the stream's end."""
        # No variable has the handle, which a traceback would keep open after close().
        try:
            buffer = self._open().pop(timeout if block else 0)
        except TimeoutError as error:
            raise queue.Empty(error.strerror) from None
        except BrokenPipeError as error:
            raise self._ended(error) from None
        return from_buffer(buffer, self._framework)

    def _ended(self, error: BrokenPipeError) -> EOFError:
        return (ProducerDiedError if self._open().lost() else EOFError)(error.strerror)

    async def get_async(self, timeout: float | None = None) -> Any:
        """get() for asyncio. If it is cancelled, it has taken no item."""
        try:
            buffer = await retry(
                lambda: self._open().pop(0),
                lambda: self._open().watch_item(),
                (id(self), "item"),
                timeout,
                self._watches,
            )
        except TimeoutError as error:
            raise queue.Empty(error.strerror) from None
        except BrokenPipeError as error:
            raise self._ended(error) from None
        return from_buffer(buffer, self._framework)

    async def _next(self) -> Any:
        try:
            return await self.get_async()
        except ProducerDiedError:
            raise
        except EOFError:
            raise StopAsyncIteration from None

    def __aiter__(self) -> AsyncIterator[Any]:
        return Stream(self._next)

    def get_nowait(self) -> Any:
        return self.get(False)

    def __iter__(self) -> Iterator[Any]:
        """The items until the stream's end. Raises ProducerDiedError there if it came early."""
        while True:
            try:
                item = self.get()
            except ProducerDiedError:
                raise
            except EOFError:
                return
            yield item


class Queue(_Sender[_core.Queue], _Receiver):
    """A bounded queue of any picklable values, whose arrays are not copied if they are in a region.

    With a `name` it is opened, or created with room for `maxsize` items. Otherwise it gets a fresh
    name. A handle whose `role` is "consumer" sees the end of the queue, once it is empty and all
    handles that can put have gone. `framework` is as for lookup().
    """

    def __init__(
        self,
        name: str | int | None = None,
        maxsize: int = 1024,
        *,
        role: Literal["producer", "consumer"] | None = None,
        region: RegionLike = None,
        framework: Framework = "numpy",
    ) -> None:
        if isinstance(name, int):  # as for multiprocessing.Queue(maxsize)
            maxsize = name
            name = None
        if role not in _ROLES:
            raise ValueError(f"role must be 'producer', 'consumer' or None, not {role!r}")
        if operator.index(maxsize) < 1:
            raise ValueError(f"a queue is bounded, so maxsize must be positive, not {maxsize}")
        check_framework(framework)
        handle, anonymous = resolve(region), name is None
        name = fresh_name("queue-") if name is None else name
        opened = _core.Queue(handle, name, operator.index(maxsize), _ROLES[role])
        super().__init__(handle, name, opened, anonymous)
        self._role, self._framework = role, framework

    def _reopen(self) -> _core.Queue:
        return _core.Queue(self._region, self.name, 0, _ROLES[self._role])

    def producer(self) -> "Queue":
        """Another handle, which only puts. Closing it says that it has finished."""
        return _open_queue(*self._expose(), "producer", self._framework)

    def consumer(self) -> "Queue":
        """Another handle, which only gets."""
        return _open_queue(*self._expose(), "consumer", self._framework)

    def put(self, obj: object, block: bool = True, timeout: float | None = None) -> None:
        """Append a snapshot of `obj`, taken before this returns. Raises queue.Full in the end."""
        self._send(obj, timeout if block else 0)

    async def put_async(self, obj: object, timeout: float | None = None) -> None:
        """put() for asyncio. If it is cancelled, it has put nothing."""
        await self._send_async(obj, timeout)

    def put_nowait(self, obj: object) -> None:
        self.put(obj, False)

    def stats(self) -> dict[str, int]:
        """capacity, depth, pushed, producers, consumers, and producers finished and died."""
        return self._open().stat()

    def qsize(self) -> int:
        return self.stats()["depth"]

    def empty(self) -> bool:
        return not self.qsize()

    def full(self) -> bool:
        stats = self.stats()
        return stats["depth"] >= stats["capacity"]

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_queue, (*self._expose(), self._role, self._framework)


def _open_queue(
    region: str, name: str, role: Literal["producer", "consumer"] | None, framework: Framework
) -> Queue:
    self, handle = Queue.__new__(Queue), reach(region)
    _Named.__init__(self, handle, name, _core.Queue(handle, name, 0, _ROLES[role]), False)
    self._role, self._framework = role, framework
    return self


class NodeState(enum.IntEnum):
    NOT_READY = 0
    READY = 1
    STARTED = 2
    COMPLETED = 3


class InputState(enum.IntEnum):
    OPEN = 0
    CLAIMED = 1
    DELIVERED = 2
    DEAD = 3


class Node(NamedTuple):
    """A node's largest counts. The inputs of a claimable one are numbered, and can be claimed."""

    pending: int
    dead: int | None = None  # by default as many as are pending
    claimable: bool = False


class Counts(NamedTuple):
    """A node at one instant. `became_ready` is true for the call that counted its last input."""

    pending: int
    dead: int
    state: NodeState
    became_ready: bool


def _counts(call: Callable[..., tuple[int, int, int, bool]], *args: Any) -> Counts:
    pending, dead, state, became_ready = call(*args)
    return Counts(pending, dead, NodeState(state), became_ready)


class PendingCounts(_Named[_core.Pending]):
    """For each node of a graph, how many inputs it still waits for, and how many came dead.

    `nodes` gives a Node, or just a number of inputs, for each. Every call is atomic across threads
    and processes. One that a count does not allow raises ValueError, and one that the node's state
    does not allow PermissionError; neither changes anything.
    """

    def __init__(
        self, nodes: Iterable[int | Node], name: str | None = None, *, region: RegionLike = None
    ) -> None:
        given = [node if isinstance(node, Node) else Node(node) for node in nodes]
        layout = [(n.pending, n.pending if n.dead is None else n.dead, n.claimable) for n in given]
        self._create(resolve(region), name, layout)

    def _create(
        self,
        region: _core.Region,
        name: str | None,
        source: list[tuple[int, int, bool]] | _core.Pending,
    ) -> None:
        chosen = fresh_name("counts-") if name is None else name
        super().__init__(region, chosen, _core.Pending(region, chosen, source), name is None)

    @staticmethod
    def open(name: str, *, region: RegionLike = None) -> "PendingCounts":
        """Open a set by name, or raise FileNotFoundError."""
        return _open_counts(resolve(region, create=False).name, name)

    def _reopen(self) -> _core.Pending:
        return _core.Pending(self._region, self.name)

    def clone(self, name: str | None = None) -> "PendingCounts":
        """An independent set with the same counts, and none of the claims."""
        other = PendingCounts.__new__(PendingCounts)
        other._create(self._region, name, self._open())
        return other

    def __len__(self) -> int:
        return len(self._open())

    def get(self, node: int = 0) -> Counts:
        """Read a node. The claims of processes that have died are counted first."""
        return _counts(self._open().get, node)

    def set(self, node: int, pending: int) -> None:
        """Start a node afresh, from any state."""
        self._open().set(node, pending)

    def decrement(self, node: int = 0, by: int = 1) -> Counts:
        return _counts(self._open().decrement, node, by)

    def increment_dead(self, node: int = 0) -> Counts:
        """Add one to the dead count, if the node is not ready yet."""
        return _counts(self._open().increment_dead, node)

    def mark_live(self, node: int = 0) -> Counts:
        """Clear the lowest bit of the pending count, if it is above 0."""
        return _counts(self._open().mark_live, node)

    def activate(self, node: int = 0, dead: bool = False) -> Counts:
        """In one step, add one to dead if `dead`, and take one from pending."""
        return _counts(self._open().activate, node, bool(dead))

    def start(self, node: int = 0) -> None:
        """Move a node from ready to started. Of many callers, exactly one succeeds."""
        self._open().start(node)

    def complete(self, node: int = 0) -> None:
        self._open().complete(node)

    def wait(
        self, node: int = 0, timeout: float | None = None, *, state: NodeState = NodeState.READY
    ) -> Counts:
        """Wait until a node is in `state` or a later one, or raise TimeoutError.

        A wait for READY counts the input of a dead claimer within 100 ms. A wait for a later state
        does not, so that `became_ready` goes to a caller that can start the node.
        """
        return _counts(self._open().wait, node, state, timeout)

    async def wait_async(
        self, node: int = 0, timeout: float | None = None, *, state: NodeState = NodeState.READY
    ) -> Counts:
        """wait() for asyncio."""
        return await retry(
            lambda: self.wait(node, 0, state=state),
            lambda: self._open().watch(array.array("I", [node]), state),
            (id(self), node, state),
            timeout,
        )

    def as_reached(
        self, nodes: Iterable[int] | None = None, *, state: NodeState = NodeState.READY
    ) -> AsyncIterator[tuple[int, Counts]]:
        """For `async for`: each of `nodes`, by default all, with its counts, once it is in `state`.

        It takes one descriptor, however many nodes there are.
        """
        left = collections.deque(range(len(self)) if nodes is None else dict.fromkeys(nodes))

        def attempt() -> tuple[int, Counts]:
            for _ in range(len(left)):
                try:
                    counts = self.wait(left[0], 0, state=state)
                except TimeoutError:
                    left.rotate(-1)
                else:
                    return left.popleft(), counts
            raise TimeoutError if left else StopAsyncIteration

        def watch() -> _core.Watch:
            return self._open().watch(array.array("I", left), state)

        # The key is new at each step, because a watch is for the nodes that were left.
        return Stream(lambda: retry(attempt, watch, object()))

    def claim(self, node: int, input: int) -> None:
        """Promise to deliver an input. If this process ends first, the input counts as dead."""
        self._open().claim(node, input)

    def deliver(self, node: int, input: int, dead: bool = False) -> Counts:
        """activate() for an input that is open or this process's claim."""
        return _counts(self._open().deliver, node, input, bool(dead))

    def input(self, node: int, input: int) -> InputState:
        """Read an input. A dead process's claim becomes DEAD in get(), or in wait() for READY."""
        return InputState(self._open().input(node, input))

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_counts, self._expose()


def _open_counts(region: str, name: str) -> PendingCounts:
    self, handle = PendingCounts.__new__(PendingCounts), reach(region)
    _Named.__init__(self, handle, name, _core.Pending(handle, name), False)
    return self
