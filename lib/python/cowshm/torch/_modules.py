# SPDX-License-Identifier: LGPL-2.1-or-later
"""load_into() and share_module(): modules whose weights are shared memory, not copies of it.

Both change the module's own tensor objects, so that ties and optimizers go on referring to them.
load_into() first checks all that it can, and then notes how to undo each step that it takes.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from .._arrays import View, dtype_name, is_plain
from .._copy import compare
from .._region import RegionLike
from .._values import clone, share
from ._meta import like, meta_tensors, swap

M = TypeVar("M", bound=torch.nn.Module)

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def as_tensor(x: Any) -> torch.Tensor:
    """A tensor over the same memory, if torch can express that."""
    if isinstance(x, torch.Tensor):
        return x.detach()
    array = np.asarray(x)
    if not (array.flags.writeable and array.dtype.isnative) or any(
        stride < 0 or stride % array.itemsize for stride in array.strides
    ):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    name = dtype_name(array.dtype)
    if name is None:
        raise TypeError(f"torch has no dtype for {array.dtype!r}")
    if array.dtype.isbuiltin == 2:  # one of ml_dtypes'
        return (
            torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, name)).detach()
        )
    return torch.from_numpy(array)


def _adopt(
    target: torch.Tensor, value: torch.Tensor, undo: contextlib.ExitStack, back_up: bool
) -> None:
    """Change the tensor itself, so that ties and optimizers go on referring to it."""
    if target.is_meta:
        value = like(target, value)
        swap(target, value)
        undo.callback(swap, target, value)
    elif target.is_cpu and is_plain(target) and is_plain(value):
        undo.callback(setattr, target, "data", target.data)
        target.data = value.cpu()
        torch.autograd.graph.increment_version(target)
    else:
        if back_up or target.is_cpu:
            undo.callback(target.copy_, target.to("cpu", copy=True))
        target.copy_(value)


def _identity(tensor: torch.Tensor) -> object:
    """Equal for tied weights, be they one tensor or several over the same elements."""
    if not is_plain(tensor) or not tensor.numel() or type(tensor.data) is not torch.Tensor:
        return id(tensor)
    return tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    if _identity(a) == _identity(b):
        return True
    return a.dtype == b.dtype and bool(compare(a.cpu(), b.cpu(), equal_nan=True))


def _apart(values: list[torch.Tensor]) -> list[torch.Tensor]:
    """The same values, with a clone in place of each that may overlap one before it in memory."""
    views = {
        index: View(value)
        for index, value in enumerate(values)
        if type(value) is torch.Tensor and is_plain(value) and value.numel()
    }
    result, ends = list(values), dict[torch.device, int]()
    for index in sorted(views, key=lambda index: views[index].start):
        value, view = values[index], views[index]
        if view.start < ends.get(value.device, 0):
            result[index] = clone(value) if value.is_cpu else value.clone()
        else:
            ends[value.device] = view.end
    return result


def _flaw(value: torch.Tensor, wanted: torch.Tensor) -> str | None:
    if value.shape != wanted.shape:
        return f"has shape {tuple(value.shape)}, not {tuple(wanted.shape)}"
    if value.is_meta:
        return "is on the meta device in the state, and so has no data"
    if value.layout != wanted.layout and not wanted.is_meta:
        return f"has layout {value.layout}, not {wanted.layout}"
    return None


def _left_on_meta(names: list[str]) -> str:
    return (
        f"{names} would stay on the meta device, with no data: build the module under "
        "cowshm.torch.meta_parameters(), or add them to the state"
    )


def load_into(
    module: torch.nn.Module, state: Mapping[str, Any], strict: bool = True
) -> IncompatibleKeys:
    """As module.load_state_dict(), but the module takes the very memory of `state`'s arrays.

    The module may be on the meta device. Every tensor that it has there counts as a key, also one
    that its state_dict() lacks: so with `strict` none stays there, and without, those that do are
    among the missing keys.

    Tied weights stay tied, and `state` needs only one of their names. Others stay apart: of entries
    that overlap, all but one are cloned. An entry of another dtype is converted, and one for a GPU
    is copied there. If anything is wrong it raises RuntimeError, and the module is unchanged.
    """
    own = module.state_dict(keep_vars=True)
    extra = [key for key in own if key.rpartition(".")[2] == _EXTRA_STATE]
    tensors = {key: tensor for key, tensor in own.items() if key not in extra}
    listed = set(map(id, tensors.values()))
    unlisted = {k: t for k, t in meta_tensors(module).items() if id(t) not in listed}
    # A hook of state_dict() can list a copy under the name of the tensor itself.
    tensors |= unlisted
    ties: dict[object, list[str]] = {}
    for key, tensor in tensors.items():
        ties.setdefault(_identity(tensor), []).append(key)

    missing = [key for key in extra if key not in state]
    problems, plan, left = [], [], []
    for keys in ties.values():
        given = {key: as_tensor(state[key]) for key in keys if key in state}
        wanted = tensors[keys[0]]
        flaws = [f"{key!r} {flaw}" for key, x in given.items() if (flaw := _flaw(x, wanted))]
        if not given:
            missing += [key for key in keys if key in own]
            left += [key for key in keys if key not in own]
        elif flaws:
            problems.append(flaws[0])
        else:
            first, *others = given.values()
            if all(_same(first, other) for other in others):
                plan.append((keys, first.to(wanted.dtype)))
            else:
                problems.append(f"{list(given)} are tied in the module, but differ")

    unexpected = [key for key in state if key not in own and key not in tensors]
    extra = [key for key in extra if key in state]
    if strict:
        problems += [f"missing keys {missing}"] if missing else []
        problems += [f"unexpected keys {unexpected}"] if unexpected else []
        # Extra state may yet replace them.
        problems += [_left_on_meta(left)] if left and not extra else []
    refusal = f"cannot load into {type(module).__name__}"
    if problems:
        raise RuntimeError(f"{refusal}: {'; '.join(problems)}")

    steps = [
        (key, target, value.detach())
        for (keys, _), value in zip(plan, _apart([value for _, value in plan]), strict=True)
        for key, target in {id(tensors[key]): (key, tensors[key]) for key in keys}.values()
    ]
    # Copies to a GPU come last. So they need a backup only if extra state can still fail.
    steps.sort(key=lambda step: not (step[1].is_meta or step[1].is_cpu))
    with torch.no_grad(), contextlib.ExitStack() as undo:
        for key, target, value in steps:
            try:
                _adopt(target, value, undo, back_up=bool(extra))
            except RuntimeError as error:
                raise RuntimeError(f"{refusal}: {key!r}: {error}") from error
        for key in extra:
            owner = module.get_submodule(key.rpartition(".")[0])
            undo.callback(owner.set_extra_state, own[key])
            owner.set_extra_state(state[key])
        if extra or unlisted:
            left = [k for k, t in meta_tensors(module).items() if id(t) not in listed]
        if strict and left:
            raise RuntimeError(f"{refusal}: {_left_on_meta(left)}")
        undo.pop_all()
    return IncompatibleKeys(missing + left, unexpected)


def share_module(module: M, *, region: RegionLike = None) -> M:
    """Move a module's CPU parameters and buffers into the region, in place, and return it.

    From there the module is cloned, published and sent with no copy. Unlike after
    module.share_memory(), other processes do not see its later writes.
    """
    tensors = [t for t in (*module.parameters(), *module.buffers()) if t.is_cpu and is_plain(t)]
    for tensor, value in zip(
        tensors, share([tensor.detach() for tensor in tensors], region=region), strict=True
    ):
        tensor.data = value
    return module
