# SPDX-License-Identifier: LGPL-2.1-or-later
"""Cancelling the tickets in messages that nobody can read any more.

Whoever closes the last reader of a pipe or a socket pair gets the bytes that are lost with it. A
killed reader closes nothing, so a sender also keeps the tickets that may still be on their way, and
sweep() looks whether they have a reader. That runs when the sender sends, joins a process, or asks
for the region's figures.
"""

import collections
import contextlib
import errno
import itertools
import os
import re
import socket
import stat
import struct
import time
import weakref
from collections.abc import Iterable
from typing import Any

from . import _core
from ._region import before_figures, job, tidying

# Goes before each ticket, so that they can be found in messages that will never be unpickled.
MARK = b"\xffcowshm\xff"
_TICKET_SIZE = 64
_MARKED = re.compile(re.escape(MARK) + b"(.{%d})" % _TICKET_SIZE, re.DOTALL)
_SWEEP_SECONDS = 0.25
_NO_READER = -1

# Regions other than the job's in which this process has tickets out. They would go with it.
with_tickets: dict[str, _core.Region] = {}


def _cancel(tickets: list[bytes]) -> None:
    if not tickets:
        return
    with tidying():
        for ticket, region in itertools.product(tickets, (job.handle, *with_tickets.values())):
            with contextlib.suppress(OSError, ValueError):
                region.redeem(ticket)


def _ask_about_socket(inode: int) -> tuple[int, int] | None:
    """The inode of a Unix socket's peer and the bytes that it has to read; None if it is gone."""
    sock_diag, by_family, error, peer, queued = 4, 20, 2, 2, 4
    show, any_one = 1 << peer | 1 << queued, 0xFFFFFFFF
    request = struct.pack("=IHH8xB3x", 40, by_family, 1, socket.AF_UNIX)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, sock_diag) as kernel:
        kernel.send(request + struct.pack("=5I", any_one, inode, show, any_one, any_one))
        reply = kernel.recv(1024)
    _, kind, status = struct.unpack_from("=IH10xi", reply)
    if kind == error and status == -errno.ENOENT:
        return None
    if kind == error:
        raise OSError(-status, os.strerror(-status))
    found, at = {}, 32
    while at + 8 <= len(reply):
        size, key, value = struct.unpack_from("=HHI", reply, at)
        found[key] = value
        at += max(size + -size % 4, 4)
    return found.get(peer, 0), found.get(queued, 0)


class _Route:
    """The tickets that went one way, from the oldest."""

    def __init__(self, tickets: Iterable[bytes] = ()) -> None:
        self.tickets = collections.deque(tickets)

    def unread(self) -> int | None:
        """No fewer bytes than are on their way; _NO_READER; or None if there is no telling."""
        raise NotImplementedError

    def settle(self) -> bool:
        """Cancel or forget the tickets that are not on their way. Gives whether some are."""
        count = len(self.tickets)
        try:
            unread = self.unread() or 0
        except OSError:
            unread = 0
        if unread == _NO_READER:
            _cancel(list(self.tickets.copy()))
        with contextlib.suppress(IndexError):
            for _ in range(count - max(unread, 0) // _TICKET_SIZE):
                self.tickets.popleft()
        return bool(self.tickets)


class _OpenEnd(_Route):
    def __init__(self, fd: int) -> None:
        super().__init__()
        self.fd, self.file = fd, os.fstat(fd)

    def unread(self) -> int | None:
        unread = _core.unread(self.fd)
        # The number may have passed to another file.
        return unread if os.path.samestat(os.fstat(self.fd), self.file) else None

    def outliving(self) -> _Route | None:
        """The same route for when this end is closed, without keeping it open."""
        if stat.S_ISFIFO(self.file.st_mode):
            return _ClosedPipe(self.tickets, self.fd)
        found = _ask_about_socket(self.file.st_ino)
        return _ClosedSocket(self.tickets, found[0]) if found and found[0] else None


class _ClosedPipe(_Route):
    def __init__(self, tickets: Iterable[bytes], fd: int) -> None:
        super().__init__(tickets)
        self.fd = os.open(f"/proc/thread-self/fd/{fd}", os.O_PATH)
        weakref.finalize(self, os.close, self.fd)

    def unread(self) -> int | None:
        return _core.unread(self.fd)


class _ClosedSocket(_Route):
    def __init__(self, tickets: Iterable[bytes], peer: int) -> None:
        super().__init__(tickets)
        self.peer = peer

    def unread(self) -> int | None:
        found = _ask_about_socket(self.peer)
        return _NO_READER if found is None else found[1]


class _Start(_Route):
    """The arguments of a spawned process, which may end before it has read them."""

    def __init__(self, tickets: Iterable[bytes], popen: Any) -> None:
        super().__init__(tickets)
        self.popen = weakref.ref(popen)

    def unread(self) -> int | None:
        if (popen := self.popen()) is None:
            return None
        return len(self.tickets) * _TICKET_SIZE if popen.returncode is None else _NO_READER


# An open end is found by its descriptor, and any other route by itself.
_routes: dict[int | _Route, _Route] = {}
_next_sweep = 0.0
os.register_at_fork(after_in_child=_routes.clear)


def sweep() -> None:
    global _next_sweep
    _next_sweep = time.monotonic() + _SWEEP_SECONDS
    for key, route in _routes.copy().items():
        if not route.settle() and key is route:
            _routes.pop(key, None)


before_figures.append(sweep)


def sent(fd: int, message: Any, broken: bool) -> None:
    """A message with tickets was written to `fd`, or was to be."""
    if (route := _routes.get(fd)) is None:
        route = _routes[fd] = _OpenEnd(fd)
    route.tickets += _MARKED.findall(message)
    if broken or time.monotonic() > _next_sweep:
        sweep()


def sent_to_child(popen: Any, message: Any) -> None:
    if tickets := _MARKED.findall(message):
        route = _Start(tickets, popen)
        _routes[route] = route


def renewed(message: bytes) -> bytes:
    """The message with tickets that its sender does not know, for a reader that may close first."""

    def renew(match: re.Match[bytes]) -> bytes:
        try:
            return MARK + job.handle.redeem(match[1]).give(0)
        except (OSError, ValueError):
            return match[0]

    return _MARKED.sub(renew, message)


def close(fd: int) -> None:
    try:
        route = _routes.pop(fd, None)
        if isinstance(route, _OpenEnd) and route.settle():
            with contextlib.suppress(OSError):
                if (rest := route.outliving()) is not None:
                    _routes[rest] = rest
    finally:
        lost = _core.close_end(fd)
    _cancel(_MARKED.findall(lost))
