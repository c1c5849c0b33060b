# SPDX-License-Identifier: LGPL-2.1-or-later
"""Waiting in an asyncio event loop, on a watch's descriptor.

The waiting task itself makes the call that takes or gives an item, with no await between that and
its return. So a cancellation finds either nothing done, or the wait over.

asyncio is imported late, because it is slow to import and most programs never need it.
"""

import errno
import os
import threading
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from . import _core

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
# The watches that something keeps between its waits, by key.
Kept: TypeAlias = dict[Hashable, _core.Watch]

# In seconds. A task whose calls all succeed at once lets the others run this often.
_TURN = 0.001
# A call that fails this slowly was held up by a stopped member, and so would the next be.
_HELD_UP = 0.015
_REST = 0.05


class _Line:
    """The tasks that wait for one thing. Only the first is at the descriptor."""

    def __init__(self, lock: "asyncio.Lock") -> None:
        self.lock = lock
        self.length = 0
        self.watch: _core.Watch | None = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.lines: dict[Hashable, _Line] = {}
        self.turn_began = 0.0


_thread = _Thread()
os.register_at_fork(after_in_child=lambda: _thread.lines.clear())


def _wake(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


async def _fired(loop: "asyncio.AbstractEventLoop", watch: _core.Watch) -> None:
    future, fd = loop.create_future(), watch.fileno()
    loop.add_reader(fd, _wake, future)
    try:
        await future
    finally:
        loop.remove_reader(fd)
    _thread.turn_began = time.monotonic()


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout >= 0:
        raise ValueError("timeout must be a non-negative number")


async def unhindered(call: Callable[[], T], deadline: float) -> T:
    """Make a call that waits for nothing but a stopped member, and let the loop run if it does."""
    import asyncio

    while True:
        outer = _core.set_deadline(time.monotonic())
        try:
            return call()
        except TimeoutError as error:
            if error.errno != errno.ETIMEDOUT or time.monotonic() >= deadline:
                raise
        finally:
            _core.set_deadline(outer)
        await asyncio.sleep(min(_REST, deadline - time.monotonic()))


async def retry(
    attempt: Callable[[], T],
    watch: Callable[[], _core.Watch],
    key: Hashable,
    timeout: float | None = None,
    kept: Kept | None = None,
) -> T:
    """Call `attempt` until it stops raising TimeoutError, or `timeout` has passed.

    Tasks with equal keys share one watch, and are served in order.
    """
    import asyncio

    check_timeout(timeout)
    loop, lines = asyncio.get_running_loop(), _thread.lines
    line = lines.get((loop, key))
    if line is None:
        if time.monotonic() - _thread.turn_began < _TURN:
            try:
                return attempt()
            except TimeoutError:
                if timeout == 0:
                    raise
        line = lines[loop, key] = _Line(asyncio.Lock())
        line.watch = kept.pop(key, None) if kept else None
    line.length += 1
    try:
        if timeout is None:
            return await _stand_in(line, loop, attempt, watch)
        async with asyncio.timeout(timeout):
            return await _stand_in(line, loop, attempt, watch)
    except TimeoutError:
        return attempt()
    finally:
        line.length -= 1
        if not line.length:
            lines.pop((loop, key), None)
            if kept is not None and line.watch is not None:
                kept[key] = line.watch
            line.watch = None  # a traceback may keep the line


async def _stand_in(
    line: _Line,
    loop: "asyncio.AbstractEventLoop",
    attempt: Callable[[], T],
    watch: Callable[[], _core.Watch],
) -> T:
    import asyncio

    async with line.lock:
        # In line, so that no later task overtakes this one.
        if time.monotonic() - _thread.turn_began >= _TURN:
            await asyncio.sleep(0)
            _thread.turn_began = time.monotonic()
        while True:
            try:
                return attempt()
            except TimeoutError:
                pass
            if time.monotonic() - _thread.turn_began > _HELD_UP:
                await asyncio.sleep(_REST)
            if line.watch is None or not line.watch.arm():
                line.watch = watch()
            await _fired(loop, line.watch)


class Stream(Generic[T]):
    """An asynchronous iterator. Unlike a generator, it goes on after a step has been cancelled."""

    def __init__(self, step: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._step = step

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, T]:
        return self._step()
