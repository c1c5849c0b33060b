# SPDX-License-Identifier: LGPL-2.1-or-later
"""For Dask distributed: client.register_plugin(cowshm.dask.Plugin()).

A large value then crosses the network once for each host, and the workers of a host share one copy.

When a worker is first asked for a value, it draws a token for it, and moves Dask's own frames of it
into a region that is named after the token. Before it replies it offers the token to the worker
that asked. If that one finds the region on its host, the reply needs no bytes. If not, it creates
the region, and other workers of its host wait until it has put the bytes there. So no ticket is
sent, and nobody has to know which workers are on one host. A region's members are the workers that
hold its value, and so its memory goes with the last of them, killed or not.
"""

import asyncio
import contextlib
import errno
import logging
import os
import pickle
import resource
import time
from collections.abc import Hashable
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.comm import connect
from distributed.core import Status
from distributed.protocol import (
    dask_deserialize,
    dask_serialize,
    deserialize,
    serialize,
    to_serialize,
)

from . import _core
from ._pack import from_buffer, to_buffer
from ._region import Region

__all__ = ["Plugin"]

_logger = logging.getLogger(__name__)
_NAME = "value"
_OFFER = "cowshm_offer"
_POLL_SECONDS, _QUIET_SECONDS = 0.02, 10
# At 8 mappings for each region, this is half of the usual vm.max_map_count.
_DESCRIPTORS_MAX = 4096
# Budget beyond a value's bytes: for its manifest, and for each frame's last page.
_SLACK, _SLACK_PER_FRAME = 16 << 20, 8 << 10


class _Frames:
    """A value as Dask serializes it."""

    def __init__(self, header: Any, frames: list[Any]) -> None:
        self.header, self.frames = header, frames

    def budget(self) -> int:
        """Twice the bytes, since a holder that writes and then clones needs room there too."""
        sizes = (2 * memoryview(frame).nbytes + _SLACK_PER_FRAME for frame in self.frames)
        return _SLACK + sum(sizes)

    def store(self, region: _core.Region) -> "_Frames":
        """Publish it, and give it as it is in the region."""
        views = [memoryview(frame) for frame in self.frames]
        frames = [pickle.PickleBuffer(v if v.contiguous else v.tobytes()) for v in views]
        to_buffer((self.header, frames), region).publish(_NAME)
        return _Frames.found_in(region)

    @staticmethod
    def found_in(region: _core.Region) -> "_Frames":
        return _Frames(*from_buffer(region.lookup(_NAME, 0, 0)[0]))

    def value(self) -> Any:
        # Deserializing changes the header.
        return deserialize(pickle.loads(pickle.dumps(self.header)), self.frames)


def _check_descriptors() -> None:
    """A region takes a descriptor and a few mappings. Dask must not run out of either."""
    limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, _DESCRIPTORS_MAX)
    if len(os.listdir("/proc/self/fd")) >= limit:
        raise OSError(errno.EMFILE, f"the worker has {limit} descriptors open: see ulimit -n")


async def _meet(token: str, budget: int, timeout: float) -> _Frames | _core.Region:
    """This host's copy of a value; or a new region, which the caller must fill or drop."""
    name, deadline = f"dask-{token}", time.monotonic() + timeout
    _check_descriptors()
    while True:
        with contextlib.suppress(FileExistsError):
            return Region(name, budget, exclusive=True)._open()
        # No hold is kept while waiting, so that the region goes if its creator fails or dies.
        with contextlib.suppress(FileNotFoundError, TimeoutError):
            return _Frames.found_in(Region(name, create=False)._open())
        if time.monotonic() > deadline:
            raise TimeoutError(f"another worker has been fetching it for {timeout} s")
        await asyncio.sleep(_POLL_SECONDS)


class _Expected:
    """What a worker has ready for a value that it was offered."""

    def __init__(self, plugin: "Plugin", key: Hashable, token: str) -> None:
        self.plugin, self.key, self.token = plugin, key, token
        self.region: _core.Region | None = None
        self.value: Any = None

    def arrive(self, packed: _Frames | None) -> Any:
        if packed is not None:
            region, self.region = self.region, None
            try:
                packed = packed if region is None else packed.store(region)
            except OSError as error:
                self.plugin.warn(f"{self.key!r} is not shared: {error}")
            self.value = packed.value()
        self.plugin.arrived[self.key] = self.token, self.value
        return self.value


# By the offer's id and the token. Deserializing is not told for which worker it is.
_expected: dict[str, _Expected] = {}


class _Delivery:
    """Arrives as the value. It has the frames if the other host needs them."""

    def __init__(self, claim: str, packed: _Frames | None) -> None:
        self.claim, self.packed = claim, packed

    def __sizeof__(self) -> int:
        """Dask serializes large messages on another thread."""
        return self.packed.budget() if self.packed else 0


@dask_serialize.register(_Delivery)  # type: ignore[untyped-decorator]
def _serialize(delivery: _Delivery) -> tuple[Any, list[Any]]:
    packed = delivery.packed
    frames = [pickle.dumps(packed.header), *packed.frames] if packed else []
    return {"claim": delivery.claim}, frames


@dask_deserialize.register(_Delivery)  # type: ignore[untyped-decorator]
def _deserialize(header: Any, frames: list[Any]) -> Any:
    packed = _Frames(pickle.loads(frames[0]), list(frames[1:])) if frames else None
    if (expected := _expected.get(header["claim"])) is not None:
        return expected.arrive(packed)
    if packed is None:
        # Dask fetches it again after an OSError.
        raise ConnectionResetError("the worker that offered a shared value has gone")
    return packed.value()


class _Reply:
    """Stands in for the connection on which a worker answers `peer`'s request for values."""

    def __init__(self, plugin: "Plugin", comm: Any, peer: str) -> None:
        self.plugin, self.comm, self.peer = plugin, comm, peer
        # The peer holds what it was offered for as long as this is open.
        self.offer: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.comm, name)

    async def write(self, message: Any, **options: Any) -> Any:
        try:
            message = {**message, "data": message["data"] | await self._deliveries(message["data"])}
        except Exception as error:
            self.plugin.warn(f"values for {self.peer} are not shared: {error!r}")
            self.end_offer()
        return await self.comm.write(message, **options)

    async def _deliveries(self, data: dict[Hashable, Any]) -> dict[Hashable, Any]:
        large = {}
        for key, item in data.items():
            if self.plugin.is_large(key):
                token, packed = await self.plugin.share(key, item.data)
                large[token] = key, packed
        if not large:
            return {}
        self.offer = await connect(self.peer, **self.plugin.worker.connection_args)
        values = [(token, key, packed.budget()) for token, (key, packed) in large.items()]
        await self.offer.write({"op": _OFFER, "values": values})
        answer = await self.offer.read()
        if not isinstance(answer, dict) or "claims" not in answer:
            raise RuntimeError(f"it has no plugin, or cannot share: {answer}")
        return {
            large[token][0]: to_serialize(_Delivery(claim, large[token][1] if needed else None))
            for token, claim, needed in answer["claims"]
        }

    def end_offer(self) -> None:
        if self.offer is not None:
            self.offer.abort()


class Plugin(WorkerPlugin):  # type: ignore[misc]
    """Has the workers of each host share the values of at least `min_bytes` that Dask moves.

    A worker waits `timeout` seconds for another of its host to fetch a value, and then takes a copy
    of its own.
    """

    name = "cowshm"

    def __init__(self, min_bytes: int = 4 << 20, timeout: float = 60) -> None:
        self.min_bytes, self.timeout = min_bytes, timeout

    def setup(self, worker: Worker) -> None:
        self.worker = worker
        # For each key, its token and the id of the value that this stands for.
        self.tokens: dict[Hashable, tuple[str, int]] = {}
        # Tokens and values that have come in, and that the worker has yet to store.
        self.arrived: dict[Hashable, tuple[str, Any]] = {}
        self._sharing, self._quiet_until = asyncio.Lock(), 0.0
        self._stock = worker.handlers["get_data"]
        worker.handlers["get_data"], worker.handlers[_OFFER] = self._get_data, self._take_offer

    def teardown(self, worker: Worker) -> None:
        worker.handlers["get_data"] = self._stock
        worker.handlers.pop(_OFFER, None)
        self.arrived.clear()

    def transition(self, key: Hashable, start: str, finish: str, **details: Any) -> None:
        self.tokens.pop(key, None)
        if (arrival := self.arrived.pop(key, None)) is not None and finish == "memory":
            self.tokens[key] = arrival[0], id(arrival[1])

    def warn(self, text: str) -> None:
        if time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            _logger.warning("%s", text)

    def is_large(self, key: Hashable) -> bool:
        task = self.worker.state.tasks.get(key)
        return task is not None and key in self.worker.data and task.get_nbytes() >= self.min_bytes

    async def share(self, key: Hashable, value: Any) -> tuple[str, _Frames]:
        """The value's token and its copy on this host, which replaces the worker's own."""
        data = self.worker.data
        async with self._sharing:
            # An earlier request may have replaced it meanwhile.
            value = data.get(key, value)
            token, identity = self.tokens.get(key, ("", 0))
            if identity != id(value):
                token = os.urandom(16).hex()
            else:
                with contextlib.suppress(FileNotFoundError, TimeoutError):
                    return token, _Frames.found_in(Region(f"dask-{token}", create=False)._open())
            packed = _Frames(*await asyncio.to_thread(serialize, value, on_error="raise"))
            found = await _meet(token, packed.budget(), self.timeout)
            # A value that is made from bytes would not keep the region's memory.
            in_place = any(len(frame) and type(frame) is not bytes for frame in packed.frames)
            packed = (
                found
                if isinstance(found, _Frames)
                else await asyncio.to_thread(packed.store, found)
            )
            shared = await asyncio.to_thread(packed.value) if in_place else value
            if data.get(key) is value:
                data[key], self.tokens[key] = shared, (token, id(shared))
            return token, packed

    async def _get_data(
        self, comm: Any, keys: Any, who: str | None = None, serializers: Any = None
    ) -> Any:
        # Clients and the scheduler give no address, and workers of one process serialize nothing.
        if who is None or serializers is not None or who.startswith("inproc:"):
            return await self._stock(comm, keys, who, serializers)
        reply = _Reply(self, comm, who)
        try:
            return await self._stock(reply, keys, who, serializers)
        finally:
            reply.end_offer()

    async def _take_offer(self, comm: Any, values: Any) -> Any:
        claims = []
        try:
            # In one order, or two workers could each wait for what the other is to fetch.
            for token, key, budget in sorted(values, key=lambda value: value[0]):
                expected = await self._expect(key, token, budget)
                claims.append((token, os.urandom(16).hex(), expected.region is not None))
                _expected[claims[-1][1]] = expected
            with contextlib.suppress(OSError):
                await comm.write({"claims": claims})
                await comm.read()
        except OSError as error:
            return {"refused": str(error)}
        finally:
            for _, claim, _ in claims:
                _expected.pop(claim).region = None
        return Status.dont_reply

    async def _expect(self, key: Hashable, token: str, budget: int) -> _Expected:
        expected, found = _Expected(self, key, token), await _meet(token, budget, self.timeout)
        if isinstance(found, _Frames):
            expected.value = await asyncio.to_thread(found.value)
        else:
            expected.region = found
        return expected
