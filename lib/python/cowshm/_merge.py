# SPDX-License-Identifier: LGPL-2.1-or-later
"""Changing which memory lies under arrays, which keep their addresses and their bytes."""

import functools
import gc
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _core
from ._arrays import View, is_plain, is_tensor

# Everything in the program can be reached through these.
_NOT_CONTENTS = (type, types.ModuleType, types.FunctionType, types.MethodType, types.FrameType)
_EVERYTHING = object()
# Tensors in a buffer start at multiples of this.
_PADDING = 64


def _arrays_in(value: object) -> Iterator[Any]:
    seen, waiting = {id(value)}, [value]
    while waiting:
        x = waiting.pop()
        if isinstance(x, np.ndarray) or is_tensor(x):
            yield x
        elif not isinstance(x, _NOT_CONTENTS):
            parts = [part for part in gc.get_referents(x) if id(part) not in seen]
            seen.update(map(id, parts))
            waiting += parts


def _has_own_bytes(tensor: Any) -> bool:
    """Whether its elements are in ordinary host memory, which no GPU has page-locked."""
    import torch

    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not torch.nn.parameter.is_lazy(tensor)
        and tensor.is_cpu
        and is_plain(tensor)
        and not (torch.cuda.is_initialized() and tensor.is_pinned())
    )


def _is_dense(view: View) -> bool:
    """Bytes between the elements would be somebody else's, who may be writing."""
    size = view.itemsize
    for stride, count in sorted(zip(map(abs, view.byte_strides()), view.shape, strict=True)):
        if count > 1 and stride != size:
            return False
        size *= count
    return size > 0


def merge(value: object = _EVERYTHING) -> int:
    """Keep one copy of what other processes have too, and give the bytes that were merged.

    It merges the arrays and tensors in `value`, such as a model, or with no argument every large
    block of the process. They stay the same objects, at the same addresses, and can be written
    afterwards. No other thread may write to them during the call.

    Arrays in a region can always be merged, and all others under `cowshm run`. Whatever cannot be
    merged is left as it is, so a program may call this however it was started.
    """
    if value is _EVERYTHING:
        return _core.merge_all()
    views = (View(x) for x in _arrays_in(value) if not is_tensor(x) or _has_own_bytes(x))
    ranges = {(view.start, view.nbytes) for view in views if _is_dense(view)}
    return sum(_core.merge_at(start, size) for start, size in sorted(ranges))


def copy_ahead(value: object) -> None:
    """Give the arrays and tensors in `value` their own copy now, since most of it will be written.

    That is several times quicker than the page faults would be. They stay the same objects, at the
    same addresses. No other thread may write during the call to them, or to the pages that they
    share with their neighbours.
    """
    views = (View(x) for x in _arrays_in(value) if not is_tensor(x) or _has_own_bytes(x))
    ranges: list[tuple[int, int]] = []
    for start, end in sorted((view.start, view.end) for view in views if _is_dense(view)):
        # The tensors of a checkpoint lie in one buffer, which is quicker to copy as a whole.
        first, last = ranges[-1] if ranges else (start, start)
        if ranges and start - last < _PADDING and _core.base_at(first, max(end, last) - first):
            ranges[-1] = first, max(end, last)
        elif _core.base_at(start, end - start):
            ranges.append((start, end))
    for start, end in ranges:
        _core.copy_ahead(start, end - start)


def merge_after_loading(module_class: Any) -> None:
    """Have torch's load_state_dict() merge the tensors that it has written, and so owns."""
    load = module_class.load_state_dict

    @functools.wraps(load)
    def load_state_dict(self: Any, state_dict: Mapping[str, Any], *args: Any, **kw: Any) -> Any:
        result = load(self, state_dict, *args, **kw)
        # Those that are assigned have not been written, and whoever else has them may be writing.
        given = {x.data_ptr() for x in state_dict.values() if is_tensor(x) and _has_own_bytes(x)}
        own = [*self.named_parameters(remove_duplicate=False)]
        own += self.named_buffers(remove_duplicate=False)
        loaded = (x for name, x in own if name in state_dict)
        merge([x for x in loaded if _has_own_bytes(x) and x.data_ptr() not in given])
        return result

    module_class.load_state_dict = load_state_dict
