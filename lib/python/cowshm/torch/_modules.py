# SPDX-License-Identifier: LGPL-2.1-or-later
"""load_into() and share_module(): modules whose weights are shared memory, not copies of it.

Both change the module's own tensor objects, so that ties and optimizers go on referring to them.
load_into() has torch do the loading, with all of a module's hooks, under an Adoption (see _adopt).
"""

import collections
import contextlib
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from .._arrays import dtype_name, is_plain
from .._copy import compare
from .._region import RegionLike
from .._values import share
from ._adopt import Adoption, identity, is_ordinary
from ._meta import derive_weights, meta_tensors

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


def _for_torch(state: Mapping[str, Any], named: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    """`state` with tensors for arrays. Extra state and other objects stay as they are."""
    result: Any = collections.OrderedDict(state)
    for key, x in state.items():
        if isinstance(x, torch.Tensor):
            wanted = not is_lazy(x)
        else:
            wanted = key in named or (
                isinstance(x, np.ndarray | np.generic)
                and bool(dtype_name(x.dtype.newbyteorder("=")))
            )
        if wanted and str(key).rpartition(".")[2] != _EXTRA_STATE:
            result[key] = as_tensor(x)
    if (metadata := getattr(state, "_metadata", None)) is not None:
        # A load with assign=True leaves that choice in there.
        result._metadata = {
            prefix: {k: v for k, v in part.items() if k != "assign_to_params_buffers"}
            for prefix, part in metadata.items()
        }
    return result  # type: ignore[no-any-return]


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    if (
        identity(a) == identity(b)
        or not (is_ordinary(a) and is_ordinary(b))
        or a.is_meta
        or b.is_meta
    ):
        return True
    return (
        a.dtype == b.dtype
        and a.shape == b.shape
        and bool(compare(a.cpu(), b.cpu(), equal_nan=True))
    )


def _check_ties(state: Mapping[str, Any], named: Mapping[str, torch.Tensor]) -> None:
    ties: dict[object, list[str]] = {}
    for key in filter(state.__contains__, named):
        ties.setdefault(identity(named[key]), []).append(key)
    for first, *others in ties.values():
        if not all(_same(state[first], state[key]) for key in others):
            raise RuntimeError(f"{[first, *others]} are tied in the module, but differ")


def _wrong_shapes(state: Mapping[str, Any], named: Mapping[str, torch.Tensor]) -> list[str]:
    return [
        f"{key!r} has shape {tuple(state[key].shape)}, not {tuple(x.shape)}"
        for key, x in named.items()
        if key in state
        and is_ordinary(x)
        and is_ordinary(state[key])
        and state[key].shape != x.shape
    ]


def _left_on_meta(names: list[str]) -> str:
    return (
        f"{names} would stay on the meta device, with no data: build the module under "
        "cowshm.torch.meta_parameters(), or add them to the state"
    )


def _load(
    module: torch.nn.Module, state: Mapping[str, Any], strict: bool, undo: contextlib.ExitStack
) -> IncompatibleKeys:
    own = module.state_dict(keep_vars=True)
    listed = {
        key: x
        for key, x in own.items()
        if isinstance(x, torch.Tensor) and key.rpartition(".")[2] != _EXTRA_STATE
    }
    # A hook of state_dict() can list a copy under the name of the tensor itself.
    named = listed | meta_tensors(module)
    state = _for_torch(state, named)
    _check_ties(state, named)
    adoption = Adoption(module, state, undo)
    with warnings.catch_warnings(), adoption:
        warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")
        try:
            result = module.load_state_dict(state, strict=False)
        except RuntimeError as error:
            causes = adoption.errors or _wrong_shapes(state, named) or [str(error)]
            raise RuntimeError("; ".join(causes)) from error
    # An override may give nothing.
    missing, surplus = result or (
        [k for k in own if k not in state],
        [k for k in state if k not in own],
    )
    unexpected = []
    for key in surplus:
        if key not in state or not adoption.has(named.get(key)):
            unexpected.append(key)
        elif wrong := _wrong_shapes(state, {key: named[key]}):
            raise RuntimeError(wrong[0])
        else:
            adoption.put(named[key], state[key])
    missing = [key for key in missing if not adoption.has_filled(named.get(key))]
    with torch.no_grad():
        derive_weights(module)
    reported = {id(named[key]) for key in missing if key in named}
    left = [
        key for key, x in meta_tensors(module).items() if id(x) not in reported and not is_lazy(x)
    ]
    problems = [f"missing keys {missing}"] if missing else []
    problems += [f"unexpected keys {unexpected}"] if unexpected else []
    problems += [_left_on_meta(left)] if left else []
    if strict and problems:
        raise RuntimeError("; ".join(problems))
    adoption.finish()
    return IncompatibleKeys(missing + left, unexpected)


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
    # What hooks make has to be of the module's own sort, whatever mode the caller is in.
    with torch._C.DisableTorchFunctionSubclass():  # a lazy tensor answers nothing
        inference = any(x.is_inference() for x in (*module.parameters(), *module.buffers()))
    grad = torch.is_grad_enabled() and not inference
    with (
        torch.inference_mode(inference),
        torch.set_grad_enabled(grad),
        contextlib.ExitStack() as undo,
    ):
        try:
            keys = _load(module, state, strict, undo)
        except RuntimeError as error:
            raise RuntimeError(f"cannot load into {type(module).__name__}: {error}") from error
        undo.pop_all()
    return keys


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
