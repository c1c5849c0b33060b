# SPDX-License-Identifier: LGPL-2.1-or-later
"""Topics: streams of values that every subscriber gets, each as a lazy clone of its own."""

import operator
from typing import Any, NoReturn, Self

from . import _core
from ._arrays import Framework, check_framework
from ._region import RegionLike, fresh_name, reach, resolve
from ._sync import _live_lock, _Named, _Receiver, _Sender

# Of a subscription that names none. Each item that waits takes its memory.
_DEPTH = 16


def _count(what: str, value: int, least: int) -> int:
    if (number := operator.index(value)) < least:
        raise ValueError(f"{what} must be at least {least}, not {number}")
    return number


class Topic(_Sender[_core.Topic]):
    """A stream of any picklable values. Each is stored once, and every subscriber gets a clone.

    With a `name` it is opened, or created with this `capacity`: the greatest depth and history.
    Otherwise it gets a fresh name. `history` sets how many items it keeps for late subscribers.
    A handle is a publisher from its first publish() until it is closed. `framework` is as for
    lookup().
    """

    def __init__(
        self,
        name: str | None = None,
        capacity: int = 1024,
        *,
        history: int | None = None,
        region: RegionLike = None,
        framework: Framework = "numpy",
    ) -> None:
        capacity = _count("capacity", capacity, 1)
        if history is not None and _count("history", history, 0) > capacity:
            raise ValueError(f"a history of {history} is past the capacity, {capacity}")
        check_framework(framework)
        handle, anonymous = resolve(region), name is None
        name = fresh_name("topic-") if name is None else name
        super().__init__(handle, name, _core.Topic(handle, name, capacity), anonymous)
        self._framework = framework
        if history is not None:
            self._open().set_history(operator.index(history))

    def _reopen(self) -> _core.Topic:
        return _core.Topic(self._region, self.name, 0)

    def _outlet(self) -> _core.Topic:
        handle = self._open()
        if not handle.publishes:
            with _live_lock:
                handle = self._open()
                if not handle.publishes:
                    handle = self._handle = handle.publisher()
        return handle

    def publisher(self) -> "Topic":
        """Another handle, which is a publisher at once. While it is open the stream has no end."""
        other = _topic_of(self._region, self.name, self._open(), self._framework)
        self._expose()
        other._outlet()
        return other

    def publish(self, obj: object, block: bool = True, timeout: float | None = None) -> None:
        """Send a snapshot of `obj`, taken before this returns, to all subscribers.

        It waits for any that is as far behind as its depth and does not drop. Raises queue.Full in
        the end.
        """
        self._send(obj, timeout if block else 0)

    async def publish_async(self, obj: object, timeout: float | None = None) -> None:
        """publish() for asyncio. If it is cancelled, it has published nothing."""
        await self._send_async(obj, timeout)

    def subscribe(
        self, depth: int | None = None, *, drop: bool = False, last: int = 0
    ) -> "Subscription":
        """Get every item from now on, beginning with up to `last` of the topic's history.

        At most `depth` items wait for the subscriber: by default 16, or `last` if that is more.
        Past that, publishers wait, or with `drop` it loses the oldest. A depth of 1 with `drop`
        gives always the latest.
        """
        last = _count("last", last, 0)
        if depth is None:
            depth = max(min(_DEPTH, self.stats()["capacity"]), last)
        handle = self._open().subscribe(_count("depth", depth, 1), drop, last)
        return Subscription(handle, self.name, self._framework)

    def stats(self) -> dict[str, int]:
        """capacity, history, published, kept (items that it holds), publishers and subscribers."""
        return self._open().stat()

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_topic, (*self._expose(), self._framework)


def _topic_of(region: _core.Region, name: str, handle: _core.Topic, framework: Framework) -> Topic:
    self = Topic.__new__(Topic)
    _Named.__init__(self, region, name, handle, False)
    self._framework = framework
    return self


def _open_topic(region: str, name: str, framework: Framework) -> Topic:
    handle = reach(region)
    return _topic_of(handle, name, _core.Topic(handle, name, 0), framework)


class Subscription(_Receiver):
    """One subscriber's place in a Topic, from Topic.subscribe(). It belongs to its process.

    It is told once of each end, when the last publisher has gone. Getting or iterating again waits
    for a new one.
    """

    def __init__(self, handle: _core.Subscription, topic: str, framework: Framework) -> None:
        self._handle: _core.Subscription | None = handle
        self._topic, self._framework, self._watches = topic, framework, {}

    def _open(self) -> _core.Subscription:
        if (handle := self._handle) is None:
            raise ValueError(f"{self!r} is closed")
        return handle

    def stats(self) -> dict[str, int]:
        """depth, lag (items that wait), dropped, and position (of its last item, from 1)."""
        return self._open().stat()

    def close(self) -> None:
        """End the subscription. The values that it has got stay good."""
        self._handle, self._watches = None, {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a subscription stays in its process: send the Topic, and subscribe there")

    def __repr__(self) -> str:
        return f"<cowshm.Subscription to {self._topic!r}>"
