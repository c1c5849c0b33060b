# SPDX-License-Identifier: LGPL-2.1-or-later
"""cowshm for PyTorch: modules, data loading, devices and distributed jobs."""

from ._broadcast import broadcast
from ._device import to_device
from ._loader import DataLoader
from ._meta import meta_parameters
from ._modules import IncompatibleKeys, load_into, share_module

__all__ = [
    "DataLoader",
    "IncompatibleKeys",
    "broadcast",
    "load_into",
    "meta_parameters",
    "share_module",
    "to_device",
]
