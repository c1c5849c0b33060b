# SPDX-License-Identifier: LGPL-2.1-or-later
"""Tensors on the meta device, which have a shape and no data: making and finding them."""

import collections
import contextlib
import threading
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

T = TypeVar("T")

# What these refer to is the program's, not a module's.
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType)
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
_TABLES = ("_parameters", "_buffers", "_modules")


def swap(target: torch.Tensor, value: torch.Tensor) -> None:
    """Exchange the data of two tensors, on any devices. Each keeps its identity."""
    if weakref.getweakrefs(target) and type(target) is type(value):
        # An RNN has weak references to its weights, for which the public call refuses.
        torch._C._swap_tensor_impl(target, value)
    else:
        torch.utils.swap_tensors(target, value)


def like(target: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """`value`'s data in a tensor that can take the place of `target`."""
    if isinstance(target, torch.nn.Parameter):
        value = torch.nn.Parameter(value, target.requires_grad)
    vars(value).update(vars(target))
    return value


@contextlib.contextmanager
def meta_parameters() -> Iterator[None]:
    """Move each parameter to the meta device as a module takes it, for load_into() to fill.

    Unlike under `torch.device("meta")`, buffers and other tensors are made as usual, so those that
    no checkpoint has get their values. It holds on this thread only.
    """
    thread = threading.get_ident()

    def move(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> None:
        ordinary = type(parameter) is torch.nn.Parameter and not parameter.is_meta
        if ordinary and threading.get_ident() == thread:
            # One that has views stays where it is, which costs only memory.
            with contextlib.suppress(RuntimeError):
                swap(parameter, like(parameter, torch.empty_like(parameter, device="meta")))

    with torch.nn.modules.module.register_module_parameter_registration_hook(move):
        yield


def _parts(name: str, x: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(x, dict):
        yield from ((f"{name}[{k!r}]", v) for k, v in x.items() if type(v) not in _ATOMS)
    elif isinstance(x, list | tuple | set | frozenset | collections.deque):
        yield from ((f"{name}[{i}]", v) for i, v in enumerate(x) if type(v) not in _ATOMS)
    attributes: dict[str, Any] = {}
    # As for pickle: None, the attributes, or a pair of those and the slots.
    with contextlib.suppress(TypeError):
        state = object.__getstate__(x)
        for part in state if isinstance(state, tuple) else (state,):
            attributes.update(part or {})
    if isinstance(x, torch.nn.Module):
        tables = [attributes.pop(table, {}) for table in _TABLES]
        attributes = {key: v for table in (*tables, attributes) for key, v in table.items()}
    for key, value in attributes.items():
        if type(value) not in _ATOMS:
            yield f"{name}.{key}" if name else key, value


def all_of(module: torch.nn.Module, kind: type[T]) -> dict[str, T]:
    """All that a module has, also in plain attributes and their containers, by one name each."""
    found = {}
    seen: dict[int, Any] = {}
    waiting = collections.deque[tuple[str, Any]]([("", module)])
    while waiting:
        name, x = waiting.popleft()
        if id(x) in seen or issubclass(type(x), _OPAQUE):
            continue
        seen[id(x)] = x
        if isinstance(x, kind):
            found[name] = x
        waiting.extend(_parts(name, x))
    return found


def meta_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: x for name, x in all_of(module, torch.Tensor).items() if x.is_meta}


def derive_weights(module: torch.nn.Module) -> None:
    """Compute the attributes on the meta device that torch computes anew for each forward pass."""
    for part in module.modules():
        for hook in part._forward_pre_hooks.values():
            if isinstance(hook, BasePruningMethod):
                if getattr(part, hook._tensor_name).is_meta:
                    hook(part, None)
            elif isinstance(hook, WeightNorm | SpectralNorm) and getattr(part, hook.name).is_meta:
                options = [False] if isinstance(hook, SpectralNorm) else []  # no power iteration
                setattr(part, hook.name, hook.compute_weight(part, *options))
        if isinstance(part, torch.nn.RNNBase) and any(
            weight is not None and weight.is_meta for weight in part._flat_weights
        ):
            part._init_flat_weights()
