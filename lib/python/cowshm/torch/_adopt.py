# SPDX-License-Identifier: LGPL-2.1-or-later
"""Turning the copies that load_state_dict() makes into the adoption of their sources' memory.

Modules load themselves in many ways, but nearly all end in `tensor.copy_(entry)`. An Adoption sees
every call of torch on its thread. For that one it points the tensor at the entry's memory. For any
other that changes a tensor of the module, it first notes how to undo it.
"""

import bisect
import collections
import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from .._arrays import View, is_plain
from .._values import clone
from ._meta import all_of, like, swap

_TABLES = (dict, collections.OrderedDict, list)
_OPERATORS = {f"__i{name}__" for name in "add sub mul truediv floordiv mod pow and or xor".split()}


def is_ordinary(x: Any) -> bool:
    """Whether it is a tensor that has a shape, and nothing but strided elements."""
    return (
        isinstance(x, torch.Tensor)
        and not is_lazy(x)
        and is_plain(x)
        and type(x.data) is torch.Tensor
    )


def identity(x: torch.Tensor) -> object:
    """Equal for tied weights, be they one tensor or several over the same elements."""
    if not is_ordinary(x) or not x.numel() or not x.is_leaf:
        return id(x)
    return x.untyped_storage()._cdata, x.storage_offset(), x.shape, x.stride(), x.dtype


def _storages(values: Iterable[Any]) -> dict[int, torch.UntypedStorage]:
    found = [x.untyped_storage() for x in values if is_ordinary(x)]
    return {storage._cdata: storage for storage in found}


def _entangled(
    ties: Iterable[list[torch.Tensor]], arrays: Iterable[np.ndarray[Any, Any]]
) -> set[int]:
    """The ids of the tensors that overlap an array, or a tensor that is not tied to them."""
    spans = [
        (View(tie[0]), tie)
        for tie in ties
        if is_ordinary(tie[0]) and tie[0].is_cpu and tie[0].numel()
    ]
    spans += [(View(array), []) for array in arrays if array.size]
    found: set[int] = set()
    end, furthest = 0, list[torch.Tensor]()
    for view, tie in sorted(spans, key=lambda span: span[0].start):
        if view.start < end:
            found.update(map(id, tie + furthest))
        if view.end > end:
            end, furthest = view.end, tie
    return found


def _alias(value: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Over `value`'s memory, and an inference tensor only if `target` is one."""
    with torch.inference_mode(target.is_inference()):
        blank = torch.empty(0, dtype=value.dtype, device=value.device)
        return blank.set_(
            value.untyped_storage(), value.storage_offset(), value.shape, value.stride()
        )


def _loads_plainly(module: torch.nn.Module) -> bool:
    """Whether no code but torch.nn's runs in its load."""
    methods = (
        type(module)._load_from_state_dict,
        type(module).load_state_dict,
        type(module).set_extra_state,
    )
    return not (module._load_state_dict_pre_hooks or module._load_state_dict_post_hooks) and all(
        method.__module__.startswith("torch.nn.modules.") for method in methods
    )


def _keep_attributes(module: torch.nn.Module, undo: contextlib.ExitStack) -> None:
    """Note how to put back what a module refers to, and the items of its own lists and dicts."""
    tables = [vars(module), *(x for x in vars(module).values() if type(x) in _TABLES)]

    def restore(copies: list[Any]) -> None:
        for table, old in zip(tables, copies, strict=True):
            table.clear()
            table.update(old) if isinstance(table, dict) else table.extend(old)

    undo.callback(restore, [dict(x) if isinstance(x, dict) else list(x) for x in tables])
    stock = torch.nn.Module
    if type(module).set_extra_state is not stock.set_extra_state and (
        type(module).get_extra_state is not stock.get_extra_state
    ):
        undo.callback(module.set_extra_state, module.get_extra_state())


class Adoption(TorchFunctionMode):
    """One load of `state` into `module`. What it changes, `undo` gets the way to change back."""

    def __init__(
        self, module: torch.nn.Module, state: Mapping[str, Any], undo: contextlib.ExitStack
    ) -> None:
        super().__init__()
        self.undo = undo
        self.errors: list[str] = []  # load_state_dict() would bury them in its own
        tensors = all_of(module, torch.Tensor)
        self._names = {id(x): name for name, x in tensors.items()}
        ties: dict[object, list[torch.Tensor]] = {}
        for x in tensors.values():
            ties.setdefault(identity(x), []).append(x)
        self._ties = {id(x): tie for tie in ties.values() for x in tie}
        self._entangled = _entangled(ties.values(), all_of(module, np.ndarray).values())
        self._old = _storages(tensors.values())
        self._offered = _storages(state.values())
        self._taken: list[tuple[int, int]] = []  # spans of addresses, apart and in order
        self._filled: set[int] = set()
        # Copies to a device wait for finish() if nothing can tell, since undoing takes a backup.
        self._defers = all(map(_loads_plainly, module.modules()))
        self._deferred: list[tuple[torch.Tensor, torch.Tensor]] = []
        for part in module.modules():
            _keep_attributes(part, undo)

    def has(self, x: object) -> bool:
        return id(x) in self._ties

    def has_filled(self, x: object) -> bool:
        return id(x) in self._filled

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if (
            name in ("copy_", "module_load")
            and len(args) > 1
            and self._can_put(args[0], args[1], name)
        ):
            self.put(args[0], args[1])
            return args[0] if name == "copy_" else _alias(args[0], args[0])
        if func == torch.Tensor.data.__set__ or name in ("resize_", "set_"):  # type: ignore[attr-defined]
            self._keep_place(args[0])
            if (
                name == "resize_"
                and self.has(args[0])
                and not args[0].untyped_storage().resizable()
            ):
                args[0].data = args[0].data.clone()
        elif name in _OPERATORS or name == "__setitem__" or (name.endswith("_") and name[0] != "_"):
            self._keep_elements(args[0] if args else kwargs.get("tensor"))
        elif "out" in kwargs:
            self._keep_elements(kwargs["out"])
        return func(*args, **kwargs)

    def _can_put(self, target: Any, value: Any, method: str) -> bool:
        if (
            not (self.has(target) and isinstance(value, torch.Tensor))
            or is_lazy(target)
            or is_lazy(value)
        ):
            return False
        return target.shape == value.shape and (method == "copy_" or is_ordinary(target))

    def put(self, target: torch.Tensor, value: torch.Tensor) -> None:
        """Give one of the module's tensors, and all that are tied to it, a value of its shape."""
        tie = self._ties[id(target)]
        try:
            with torch.no_grad():
                self._put(target, tie, value)
        except RuntimeError as error:
            self.errors.append(f"{self._names[id(target)]!r}: {error}")
            raise RuntimeError(self.errors[-1]) from error
        self._filled.update(map(id, tie))

    def _put(self, target: torch.Tensor, tie: list[torch.Tensor], value: torch.Tensor) -> None:
        if value.is_meta:
            raise RuntimeError("it is on the meta device in the state, and so has no data")
        if value.layout != target.layout and not target.is_meta:
            raise RuntimeError(f"it has layout {value.layout}, not {target.layout}")
        ordinary = is_ordinary(target) and is_ordinary(value)
        if (
            ordinary
            and self.has_filled(target)
            and identity(target.detach()) == identity(value.detach())
        ):
            return
        if ordinary and (target.is_meta or (target.is_cpu and id(target) not in self._entangled)):
            value = self._take(value, target)
            for x in tie:
                self._point(x, _alias(value, x))
        elif target.is_meta:
            for x in tie:
                other = like(x, value.detach().to(x.dtype))
                swap(x, other)
                self.undo.callback(swap, x, other)
        elif ordinary and self._defers and not target.is_cpu:
            self._deferred.append((target, value))
        else:
            self._keep_elements(target)
            with torch.inference_mode(target.is_inference()), torch.no_grad():
                target.copy_(value)

    def _take(self, value: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """`value` if its memory can be the target's alone, else a copy."""
        device = value.device if target.is_meta else target.device
        value = value.detach().resolve_conj().resolve_neg()
        view, storage = View(value), value.untyped_storage()
        # Observers start with one element, and grow in place.
        may_grow = value.numel() <= 1 and not (
            isinstance(target, torch.nn.Parameter) or storage.resizable()
        )
        if (
            storage._cdata not in self._offered
            or (value.dtype, value.device) != (target.dtype, device)
            or view.nbytes > view.end - view.start
            or may_grow
        ):
            return value.to(device, target.dtype, copy=True)
        at = bisect.bisect(self._taken, (view.start, view.end))
        if any(
            start < view.end and view.start < end
            for start, end in self._taken[max(at - 1, 0) : at + 1]
        ):
            return clone(value) if value.is_cpu else value.clone()
        if view.nbytes:
            self._taken.insert(at, (view.start, view.end))
        return value

    def _point(self, target: torch.Tensor, value: torch.Tensor) -> None:
        """Change the tensor itself, so that ties and optimizers go on referring to it."""
        with torch.inference_mode(target.is_inference()):
            if target.is_meta:
                # Its class and attributes stay, and it may have views, or a place in a graph.
                torch._C._swap_tensor_impl(target, value.requires_grad_(target.requires_grad))
                self.undo.callback(torch._C._swap_tensor_impl, target, value)
            else:
                self._keep_place(target)
                target.data = value
                if not target.is_inference():
                    torch.autograd.graph.increment_version(target)

    def _keep_place(self, x: torch.Tensor) -> None:
        if self.has(x):
            with torch.inference_mode(False), torch._C.DisableTorchFunctionSubclass():
                self.undo.callback(setattr, x, "data", x.data)
            # A lazy tensor changes its class as it gets data.
            self.undo.callback(setattr, x, "__class__", type(x))

    def _keep_elements(self, x: Any) -> None:
        if not isinstance(x, torch.Tensor) or is_lazy(x) or x.is_meta:
            return
        if x.untyped_storage()._cdata in self._old if is_ordinary(x) else self.has(x):
            place = x.detach() if is_ordinary(x) else x
            old = x.detach().to("cpu", copy=True) if is_ordinary(x) else x.detach().clone()
            self.undo.callback(
                torch.inference_mode(x.is_inference())(torch.no_grad()(place.copy_)), old
            )

    def finish(self) -> None:
        with torch.no_grad():
            for target, value in self._deferred:
                target.copy_(value)
