# SPDX-License-Identifier: LGPL-2.1-or-later
"""broadcast(): one copy of a value for each host of a torch.distributed job.

The source rank packs the value. The ranks find out which of them can share memory, and each such
set has a leader. The leaders receive the buffers over gloo, and give tickets for them to the other
ranks of their sets. After each step all ranks learn whether any has failed, so that none hangs.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .. import _core
from .._pack import Packer, dump_manifest, load_manifest
from .._region import JOB_PREFIX, RegionLike, reach, resolve

T = TypeVar("T")

# gloo counts a message's bytes in 32 bits in places.
_CHUNK = 1 << 30


def _on_all_ranks(step: Callable[[], T]) -> list[T]:
    """Run `step` and gather its results. If it raises on any rank, all raise instead of hanging."""
    failure, outcome = None, None
    try:
        outcome = step()
    except Exception as error:
        failure = error
    outcomes: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(outcomes, (outcome, failure and repr(failure)))
    if failure:
        raise failure
    for rank, (_, problem) in enumerate(outcomes):
        if problem:
            raise RuntimeError(f"broadcast failed on rank {rank}: {problem}")
    return [outcome for outcome, _ in outcomes]


class _Broadcast:
    def __init__(self, src: int) -> None:
        self.rank, self.src = dist.get_rank(), src
        self.manifest = b""
        self.buffers: list[_core.Buffer] = []
        self.scope = 0

    def describe_rank(self, value: Any, region: RegionLike) -> tuple[Any, str, list[int]]:
        """Gives what ranks must have in common to share, this one's region, and the sizes."""
        self.region = resolve(region)
        chosen = region is not None or not self.region.name.startswith(JOB_PREFIX)
        host = (
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            os.geteuid(),
            os.readlink("/proc/self/ns/pid"),
            self.region.name if chosen else None,
        )
        if self.rank == self.src:
            packer = Packer(self.region)
            packer.keep_shared, packer.keep_pinned, packer.buffer_reducers = False, False, {}
            self.manifest, self.buffers = dump_manifest(packer.pack(value), packer)
        return host, self.region.name, [len(buffer) for buffer in self.buffers]

    def choose_source(self, ranks: list[tuple[Any, str, list[int]]]) -> int:
        """Gives the rank that this one gets its copy from: itself, if it is to receive one."""
        local = [rank for rank, (host, _, _) in enumerate(ranks) if host == ranks[self.rank][0]]
        leader = self.src if self.src in local else local[0]
        if leader != self.rank:
            with contextlib.suppress(OSError):
                self.region = reach(ranks[leader][1])
                return leader
        if self.rank != self.src:
            self.buffers = [self.region.alloc(size, 0) for size in ranks[self.src][2]]
        return self.rank

    def transfer(self, leaders: list[int]) -> None:
        if len(leaders) == 1:
            return
        group: Any = dist.new_group(leaders, backend="gloo")
        if self.rank not in leaders:
            return
        for buffer in filter(len, self.buffers):
            # A clone can be mapped without disturbing a buffer that is not to be written.
            memory = buffer.clone() if self.rank == self.src else buffer
            for chunk in torch.frombuffer(memory, dtype=torch.uint8).split(_CHUNK):
                dist.broadcast(chunk, self.src, group)
        dist.destroy_process_group(group)

    def issue_tickets(self, followers: list[int]) -> dict[int, bytes]:
        if not followers:
            return {}
        self.scope = self.region.open_scope()
        # Through a ticket, so that buffers of another region are copied once, not for each rank.
        bundle = self.region.redeem(self.region.bundle(b"", self.buffers).give(self.scope))
        self.buffers = bundle.clone().unbundle()[1]
        return {rank: bundle.clone().give(self.scope) for rank in followers}

    def redeem_ticket(self, ticket: bytes | None) -> None:
        if ticket:
            self.buffers = self.region.redeem(ticket).unbundle()[1]


def broadcast(state_dict: T | None, src: int = 0, *, region: RegionLike = None) -> T:
    """Give every rank a private, writable clone of rank `src`'s value, which others pass as None.

    The data crosses the network once for each host, whose ranks then share one copy. Ranks that
    name a region, here or in COWSHM_REGION, share only with those that name the same one.
    """
    if not 0 <= src < dist.get_world_size():
        raise ValueError(f"src is {src}, but there are {dist.get_world_size()} ranks")
    steps = _Broadcast(src)
    ranks = _on_all_ranks(lambda: steps.describe_rank(state_dict, region))
    sources = _on_all_ranks(lambda: steps.choose_source(ranks))
    manifest = [steps.manifest]
    dist.broadcast_object_list(manifest, src)
    steps.transfer(sorted(set(sources)))
    followers = [rank for rank, source in enumerate(sources) if source == steps.rank != rank]
    try:
        tickets = _on_all_ranks(lambda: steps.issue_tickets(followers))
        _on_all_ranks(lambda: steps.redeem_ticket(tickets[sources[steps.rank]].get(steps.rank)))
    finally:
        if steps.scope:
            steps.region.close_scope(steps.scope)
    result: T = load_manifest(manifest[0], steps.buffers)
    return result
