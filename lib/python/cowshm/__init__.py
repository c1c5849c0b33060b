# SPDX-License-Identifier: LGPL-2.1-or-later
"""Arrays with value semantics across processes, at the price of a pointer.

NumPy arrays and CPU tensors live in a region of shared memory. Cloning one, sending it or looking
it up by name copies nothing, and each holder's writes are its own. Start with share(), publish(),
lookup(), load() and install().

The private modules, of which each imports only those before it: _core (the C library), _imports,
_async, _arrays, _region, _gpu, _copy, _overlap, _pickling, _pack, _checkpoint, _clone, _unread,
_multiprocessing, _values, _list, _load, _merge, _sync, _topic, _joblib, and then cowshm.torch and
cowshm.dask.
"""

import importlib
import os
import sys
from types import ModuleType

# `python -m cowshm` comes here first, and must not open $COWSHM_REGION or wait for NumPy.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv) :][:1] in (["cowshm"], ["-mcowshm"]):
    __import__("_cowshm_tool").main()

from ._copy import Comparison, Mismatch, compare, copyto, set_threads
from ._core import VERSION as __version__
from ._core import RegionFullError
from ._gpu import capturing, is_pinned, pin
from ._imports import after_import
from ._list import SharedList
from ._load import load
from ._merge import copy_ahead, merge
from ._multiprocessing import install, on_install
from ._region import Region, default_region, stats
from ._sync import Counts, InputState, Node, NodeState, PendingCounts, ProducerDiedError, Queue
from ._topic import Subscription, Topic
from ._values import (
    clone,
    empty,
    from_dlpack,
    lookup,
    lookup_newer,
    lookup_newer_async,
    lookup_or_create,
    publish,
    share,
    unpublish,
    versions,
    zeros,
)

__all__ = [
    "Comparison",
    "Counts",
    "InputState",
    "Mismatch",
    "Node",
    "NodeState",
    "PendingCounts",
    "ProducerDiedError",
    "Queue",
    "Region",
    "RegionFullError",
    "SharedList",
    "Subscription",
    "Topic",
    "__version__",
    "capturing",
    "clone",
    "compare",
    "copy_ahead",
    "copyto",
    "default_region",
    "empty",
    "from_dlpack",
    "install",
    "is_pinned",
    "load",
    "lookup",
    "lookup_newer",
    "lookup_newer_async",
    "lookup_or_create",
    "merge",
    "pin",
    "publish",
    "set_threads",
    "share",
    "stats",
    "unpublish",
    "versions",
    "zeros",
]


def __getattr__(name: str) -> ModuleType:
    if name == "torch":
        return importlib.import_module("cowshm.torch")
    if name == "dask":
        return importlib.import_module("cowshm.dask")
    raise AttributeError(f"module 'cowshm' has no attribute {name!r}")


on_install.append(
    lambda: after_import("joblib.parallel", lambda: importlib.import_module("cowshm._joblib"))
)
if os.environ.get("COWSHM_RUN") == "1" and os.environ.get("COWSHM_MERGE") != "1":
    install()
