# SPDX-License-Identifier: LGPL-2.1-or-later
"""to_device(): moving the arrays and tensors of a batch to a GPU.

The library does the layout, the conversion and the scaling in one pass. Where it has no such
conversion or no GPU, torch's own operations give the result.
"""

import contextlib
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from .. import _core, _gpu
from .._arrays import View, is_plain
from ._modules import as_tensor


def to_device(
    x: Any,
    device: torch.device | str | int | None = None,
    dtype: torch.dtype | None = None,
    *,
    scale: float = 1.0,
    non_blocking: bool = False,
) -> Any:
    """Contiguous copies on `device`, by default the current GPU, of the arrays and tensors in `x`.

    Any strides, the conversion to `dtype` and the multiplication by `scale` take one pass, on the
    current stream, and the call waits for it. With `non_blocking` it does not, and a pinned source
    may be dropped at once, but not written until the copy ends. Autograd does not record the copy.
    """
    where = torch.device("cuda" if device is None else device)

    def move(item: Any) -> torch.Tensor:
        source = as_tensor(item).resolve_conj().resolve_neg()
        wanted = dtype or source.dtype
        if scale != 1 and not (wanted.is_floating_point or wanted.is_complex):
            raise TypeError(f"scaling needs a floating-point dtype, not {wanted}")
        if not is_plain(source):
            return (source.to(where) if scale == 1 else source.to(where) * scale).to(wanted)
        out = torch.empty(source.shape, dtype=wanted, device=where)
        if out.is_cuda and source.is_cpu and source.ndim <= _core.MAX_DIMS and _core.gpu_count():
            # A dtype or conversion that the library lacks is left to torch.
            with contextlib.suppress(TypeError):
                _gpu.copy(_gpu.DeviceView(out), View(source), scale, non_blocking)
                return out
        moved = source.to(where, non_blocking=non_blocking and out.is_cuda)
        if scale != 1:
            exact = torch.promote_types(torch.promote_types(moved.dtype, wanted), torch.float32)
            moved = moved.to(exact) * scale
        return out.copy_(moved)

    return tree_map_only((torch.Tensor, np.ndarray), move, x)
