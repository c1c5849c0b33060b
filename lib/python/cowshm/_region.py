# SPDX-License-Identifier: LGPL-2.1-or-later
"""Regions of shared memory, and how a `region=` argument finds one.

A job is a process with all its descendants. Its first process makes a region at import and names
it in COWSHM_REGION, where the others find it. That is the default for every call. Stored pickles
name attach() in this module, so it must stay.
"""

import contextlib
import errno
import grp
import operator
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeAlias

from . import _core

# In the order of enum cow_stat.
_STATS = (
    "buffers",
    "used",
    "committed",
    "members",
    "limit",
    "warm",
    "names",
    "tickets",
    "pinned",
    "copied",
    "reaped",
    "repairs",
    "largest_free",
)

# The library's own fresh names start so too.
JOB_PREFIX = "job-"

# Each lets go of memory that this process need not keep.
before_figures: list[Callable[[], None]] = []


def fresh_name(prefix: str) -> str:
    return f"{prefix}{os.getpid()}-{os.urandom(8).hex()}"


# The groups that paths were opened with. Tickets and `region=` name only the path.
_groups: dict[str, tuple[int, ...]] = {}


def _access(group: int | str | None, mode: int | None) -> tuple[int, ...]:
    if group is None:
        if mode is not None:
            raise ValueError("a region's mode needs a group")
        return ()
    try:
        number = grp.getgrnam(group).gr_gid if isinstance(group, str) else operator.index(group)
    except KeyError:
        raise ValueError(f"there is no group named {group!r}") from None
    if not 0 <= number < 0xFFFFFFFF:
        raise ValueError(f"{number} is not the number of a group")
    if mode not in (None, 0o660, 0o640, 0o600):
        raise ValueError(f"a region's mode must be 0o660, 0o640 or 0o600, not {mode:#o}")
    return number, mode or 0o660


class Region:
    """An attachment to a region of shared memory, which is created if need be.

    `name` is a plain name, for memory that goes with its last member; a path, for a file that
    stays until removed; or None, for a fresh plain name. `limit` is the budget in bytes if this
    call creates the region. With `create=False` it must exist; with `exclusive=True` it must not.
    Arrays keep their region attached after it is closed. It pickles as its name.

    With `group`, a number or a name, a new file is that group's, with `mode`, and another user's
    file of that group is trusted. 0o660, the default, lets the group join, and members can change
    each other's data. 0o640 lets it open with `read_only=True`, where lookups give copies.
    """

    _read_only = False

    def __init__(
        self,
        name: str | os.PathLike[str] | None = None,
        limit: int | None = None,
        *,
        create: bool = True,
        exclusive: bool = False,
        group: int | str | None = None,
        mode: int | None = None,
        read_only: bool = False,
    ) -> None:
        if limit is not None and operator.index(limit) <= 0:
            raise ValueError(f"a region's limit must be positive, not {limit}")
        if isinstance(name, os.PathLike):
            name = os.path.abspath(name)
        text = fresh_name(JOB_PREFIX) if name is None else name
        access = _access(group, mode) or _groups.get(text, ())
        flags = (0 if create else _core.EXISTING) | (_core.EXCL if exclusive else 0)
        self._handle: _core.Region | None = _core.Region(
            os.fsencode(text),
            operator.index(limit or 0),
            flags | (_core.INSPECT if read_only else 0),
            *access,
        )
        self.name: str = self._handle.name
        self._read_only = read_only
        if access:
            _groups[self.name] = access

    def _open(self) -> _core.Region:
        if self._handle is None:
            raise ValueError(f"region {self.name!r} is closed")
        return self._handle

    def close(self) -> None:
        """Detach, once no array of the region is left in this process."""
        self._handle = None

    def stats(self) -> dict[str, int]:
        """The region's figures, as counts and bytes."""
        return stats(self)

    def names(self) -> list[str]:
        """The names of published values, queues and pending counts, sorted."""
        return sorted(self._open().names())

    def trim(self) -> None:
        """Reap dead members and give warm free memory back to the system now."""
        for call in before_figures:
            call()
        self._open().trim()

    def check(self) -> None:
        """Verify the shared structures, and raise OSError if they are damaged."""
        self._open().check()

    def configure(
        self,
        *,
        warm_bytes: int | None = None,
        warm_ms: int | None = None,
        pinned_bytes: int | None = None,
    ) -> None:
        """Set, for all members, how much free memory stays warm, how long, and the pinned cap."""
        for which, value in enumerate((warm_bytes, warm_ms, pinned_bytes)):
            if value is not None:
                self._open().set(which, operator.index(value))

    @staticmethod
    def remove(name: str | os.PathLike[str]) -> None:
        """Take away a region's name or file. Its members go on undisturbed."""
        _core.remove_region(os.fsencode(name if isinstance(name, str) else os.path.abspath(name)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        group = _groups.get(self.name, (None,))[0]
        if group is None and not self._read_only:
            return attach, (self.name,)
        return attach, (self.name, group, self._read_only)

    def __repr__(self) -> str:
        return f"cowshm.Region({self.name!r})"


RegionLike: TypeAlias = Region | str | os.PathLike[str] | None


def attach(name: str, group: int | None = None, read_only: bool = False) -> Region:
    return Region(name, create=False, group=group, read_only=read_only)


def meet(name: str, serve: bool = True) -> _core.Region:
    """The region in which unrelated processes share; if they cannot, one of this process's own."""
    try:
        return _core.Region(os.fsencode(name), 0, _core.SERVE if serve else 0)
    except OSError as error:
        if error.errno != errno.EHOSTUNREACH:
            raise
    return Region()._open()


class _Job:
    """The default region. `creator` is the pid that made it, if that was at import."""

    def __init__(self) -> None:
        inherited = os.environ.get("COWSHM_REGION") or None
        # As in the preload, a thread is started only where nobody could get in otherwise.
        merging = os.environ.get("COWSHM_MERGE")
        met = meet(inherited, not _core.dumpable()) if inherited and merging else None
        self.enter(attach(met.name) if met else Region(inherited))
        self.creator = None if inherited else os.getpid()

    def enter(self, region: Region) -> None:
        self.handle = region._open()
        self.name = os.environ["COWSHM_REGION"] = region.name
        self.creator = None


job = _Job()
# A region that is given by name stays open: what was published there would go with it.
_by_name: dict[str, Region] = {}


def resolve(region: RegionLike, create: bool = True) -> _core.Region:
    if region is None:
        return job.handle
    if not isinstance(region, Region):
        name = region if isinstance(region, str) else os.path.abspath(region)
        # Opened anew each time, because the name may have passed to another region.
        region = _by_name[name] = Region(name, create=create)
    return region._open()


def lookup_target(region: RegionLike) -> tuple[_core.Region, ...]:
    """The last argument of a lookup: for a read-only region, where its copy goes."""
    return (job.handle,) if isinstance(region, Region) and region._read_only else ()


def reach(name: str) -> _core.Region:
    """An existing region, for as long as the result or a buffer of it lives."""
    return job.handle if name == job.name else attach(name)._open()


def default_region() -> Region:
    """The job's region: the one that COWSHM_REGION named at import, or else a fresh one."""
    region = Region.__new__(Region)
    region._handle, region.name = job.handle, job.name
    return region


def stats(region: RegionLike = None) -> dict[str, int]:
    """The figures of a region, by default the job's."""
    handle = resolve(region, create=False)
    for call in before_figures:
        call()
    return {name: handle.stat(which) for which, name in enumerate(_STATS)}


@contextlib.contextmanager
def tidying() -> Iterator[None]:
    """Around a clean-up that nobody asked for, which is left undone if a member is in the way."""
    patience = 1.0 if threading.main_thread().is_alive() else 0.0
    outer = _core.set_deadline(time.monotonic() + patience)
    try:
        with contextlib.suppress(TimeoutError):
            yield
    finally:
        _core.set_deadline(outer)
