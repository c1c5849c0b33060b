# SPDX-License-Identifier: LGPL-2.1-or-later
"""torch's DataLoader, with batches that are not copied on their way from the workers.

A worker's collate function is wrapped, so that default_collate() stacks the samples straight into
a buffer of the region, and the batch leaves as tickets (see _multiprocessing). They belong to a
scope that the iterator closes, which frees the batches that nobody has taken.
"""

import math
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils.data._utils import collate
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data.dataloader import _BaseDataLoaderIter, _MultiProcessingDataLoaderIter

from .. import _core, _gpu
from .._arrays import is_plain
from .._multiprocessing import Call, Sender
from .._pack import BASE_MAX, LAZY_MIN, Block
from .._region import job, reach, tidying

T_co = TypeVar("T_co", covariant=True)


class _BatchSender(Sender):
    def __init__(self, region: _core.Region, pinned: bool) -> None:
        super().__init__(region)
        # What stack() has filled for this batch, by address.
        self.fresh: dict[int, _core.Buffer] = {}
        if pinned:
            self.flags, self.inline_max, self.lazy = _core.PINNED, 0, False

    def stack(self, batch: list[torch.Tensor], *, collate_fn_map: Any = None) -> Any:
        first = batch[0]
        if type(first) is not torch.Tensor or not first.is_cpu or not is_plain(first):
            return collate.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
        shape = (len(batch), *first.shape)
        size = math.prod(shape) * first.itemsize
        block = self.new_block(size) if size >= LAZY_MIN else None
        if not isinstance(block, _core.Buffer):
            return torch.stack(batch, out=first.new_empty(shape))
        # Through a memoryview, so that the buffer knows whether the tensor is still about.
        out = torch.frombuffer(memoryview(block), dtype=first.dtype).resize_(shape)
        self.fresh[out.data_ptr()] = block
        return torch.stack(batch, out=out)

    def existing_block(self, start: int, size: int, nbytes: int) -> Block | None:
        block = self.fresh.get(start)
        if block is not None and len(block) == size <= BASE_MAX * nbytes:
            return self.fresh.pop(start)
        return super().existing_block(start, size, nbytes)


class _Collate:
    """Runs in a worker. The batch is sent from here, before anything can write to it again."""

    def __init__(self, function: Callable[[Any], Any], scope: int, pinned: bool) -> None:
        self.function, self.region, self.scope, self.pinned = function, job.name, scope, pinned

    def __call__(self, samples: Any) -> Call:
        sender = _BatchSender(reach(self.region), self.pinned)
        table = collate.default_collate_fn_map
        stock = table.get(torch.Tensor) is collate.collate_tensor_fn
        if stock:
            table[torch.Tensor] = sender.stack
        try:
            file = sender.pack(self.function(samples))
        finally:
            if stock:
                table[torch.Tensor] = collate.collate_tensor_fn
        return sender.message(file, self.scope)


class _Changed:
    """A loader, of any subclass, with some attributes replaced."""

    def __init__(self, loader: object, **changes: object) -> None:
        vars(self).update(changes, _loader=loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _Iterator(_MultiProcessingDataLoaderIter):
    def __init__(self, loader: torch.utils.data.DataLoader[Any], pinning: bool) -> None:
        self._shutdown = True  # until there are workers
        loader.check_worker_number_rationality()
        self._region, self._owner = job.handle, os.getpid()
        self._scope = self._region.open_scope()
        self._pinning = pinning
        collate_fn = _Collate(loader.collate_fn, self._scope, pinning)
        # With pinning, batches are pinned as they are unpickled, on the caller's own thread.
        pin_memory = loader.pin_memory and not pinning
        super().__init__(_Changed(loader, collate_fn=collate_fn, pin_memory=pin_memory))

    def _next_data(self) -> Any:
        usable = self._pinning and torch.cuda.is_available()
        if self._pinning:
            _gpu.use(torch.cuda.current_device() if usable else 0)
        batch = super()._next_data()  # type: ignore[no-untyped-call]
        # For what had no room in the pool, and for types with a pin_memory() of their own.
        return pin_memory(batch) if usable else batch

    def _shutdown_workers(self) -> None:
        try:
            super()._shutdown_workers()
        finally:
            scope = vars(self).pop("_scope", None)
            if scope is not None and self._owner == os.getpid():
                with tidying():
                    self._region.close_scope(scope)


class DataLoader(torch.utils.data.DataLoader[T_co]):
    """A drop-in for torch.utils.data.DataLoader whose batches are not copied between processes.

    Batches still on their way when an iterator ends are freed with it. With `pin_memory=True`,
    workers collate into memory that is already page-locked in this process.
    """

    def _get_iterator(self) -> _BaseDataLoaderIter:
        if not self.num_workers:
            return super()._get_iterator()
        return _Iterator(self, self.pin_memory and _core.gpu_count() > 0)


def stock_iterator(loader: torch.utils.data.DataLoader[Any]) -> _BaseDataLoaderIter:
    """For torch's own loader with workers, under `cowshm run`.

    Pinning is left to torch, since a program has to know the rules of the pinned pool.
    """
    return _Iterator(loader, pinning=False)
