# SPDX-License-Identifier: LGPL-2.1-or-later
"""Modules that adopt their weights instead of copying them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from .._arrays import View, dtype_name, is_plain
from .._copy import compare
from .._region import RegionLike
from .._values import clone, share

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


def _adopt(target: torch.Tensor, value: torch.Tensor) -> None:
    """Change the tensor itself, so that ties and optimizers go on referring to it."""
    if target.is_meta:
        if isinstance(target, torch.nn.Parameter):
            value = torch.nn.Parameter(value, target.requires_grad)
        vars(value).update(vars(target))
        torch.utils.swap_tensors(target, value)
    elif target.is_cpu and is_plain(target) and is_plain(value):
        target.data = value.cpu()
        torch.autograd.graph.increment_version(target)
    else:
        with torch.no_grad():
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


def load_into(
    module: torch.nn.Module, state: Mapping[str, Any], strict: bool = True
) -> IncompatibleKeys:
    """As module.load_state_dict(), but the module takes the very memory of `state`'s arrays.

    The module may be on the meta device. Tied weights stay tied, and `state` needs only one of
    their names. Others stay apart: of entries that overlap, all but one are cloned. An entry of
    another dtype is converted, and one for a GPU is copied there. If anything is wrong it raises
    RuntimeError, and the module is unchanged.
    """
    own = module.state_dict(keep_vars=True)
    extra = [key for key in own if key.rpartition(".")[2] == _EXTRA_STATE]
    ties: dict[object, list[str]] = {}
    for key, tensor in own.items():
        if key not in extra:
            ties.setdefault(_identity(tensor), []).append(key)

    missing = [key for key in extra if key not in state]
    problems, plan = [], []
    for keys in ties.values():
        given = {key: as_tensor(state[key]) for key in keys if key in state}
        wanted = own[keys[0]]
        wrong = [key for key, value in given.items() if value.shape != wanted.shape]
        if not given:
            missing += keys
        elif wrong:
            shape = tuple(given[wrong[0]].shape)
            problems.append(f"{wrong[0]!r} has shape {shape}, not {tuple(wanted.shape)}")
        else:
            first, *others = given.values()
            if all(_same(first, other) for other in others):
                plan.append((keys, first.to(wanted.dtype)))
            else:
                problems.append(f"{list(given)} are tied in the module, but differ")

    unexpected = [key for key in state if key not in own]
    if strict:
        problems += [f"missing keys {missing}"] if missing else []
        problems += [f"unexpected keys {unexpected}"] if unexpected else []
    if problems:
        raise RuntimeError(f"cannot load into {type(module).__name__}: {'; '.join(problems)}")

    values = _apart([value for _, value in plan])
    for (keys, _), value in zip(plan, values, strict=True):
        for target in {id(own[key]): own[key] for key in keys}.values():
            _adopt(target, value.detach())
    for key in extra:
        if key in state:
            module.get_submodule(key.rpartition(".")[0]).set_extra_state(state[key])
    return IncompatibleKeys(missing, unexpected)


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
