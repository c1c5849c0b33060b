# SPDX-License-Identifier: LGPL-2.1-or-later
"""Loading a checkpoint once for the whole host.

Each file has a region of its own, named after the file's identity. Its members are the processes
that hold arrays from it, so the memory goes with the last of them.
"""

import hashlib
import json
import os
import stat
from pathlib import Path
from typing import Any

from . import _core
from ._arrays import Framework, check_framework
from ._pack import from_buffer, to_buffer
from ._region import Region

_NAME = "checkpoint"
# The library refuses a larger header too.
_INDEX_MAX = 100_000_000


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _shards(path: Path) -> list[Path]:
    """The files that `path` refers to, if it is an index. What is wrong with it, the load says."""
    head = _head(path).removeprefix(b"\xef\xbb\xbf")
    if not head.lstrip().startswith(b"{") or b"\0" in head or path.stat().st_size > _INDEX_MAX:
        return []
    try:
        names = set(json.loads(path.read_bytes())["weight_map"].values())
        return [path.parent / name for name in sorted(names) if (path.parent / name).exists()]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def _identity(path: Path) -> str:
    files = [path]
    if path.is_dir():
        files = [file for file in sorted(path.iterdir()) if file.is_file()]
        files = [file for file in files if file.suffix in (".safetensors", ".json", ".npy")]
    files += [shard for file in files for shard in _shards(file)]
    facts = [
        (s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _is_torch_file(path: Path) -> bool:
    head = _head(path) if path.is_file() else b""
    return head.startswith(b"PK\x03\x04") and b"/data.pkl" in head


def load(path: str | os.PathLike[str], *, framework: Framework = "numpy") -> Any:
    """A private, writable clone of a file's contents. Of all processes, only the first reads it.

    A .npy file gives an array. A safetensors file, the index of a sharded one, or a folder with
    either gives a dict of them. They are tensors if `framework` is "torch". A file from
    torch.save() gives what torch.load() does with `weights_only=True`.
    """
    check_framework(framework)
    file = Path(path)
    if stat.S_IFMT(file.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise ValueError(f"load {os.fspath(path)!r}: it is neither a regular file nor a folder")
    identity = _identity(file)
    region = Region(f"load-{identity}")._open()

    def read() -> _core.Buffer:
        if _is_torch_file(file):
            import torch

            buffer = to_buffer(torch.load(file, "cpu", weights_only=True, mmap=True), region)
        else:
            buffer = region.load(os.fsencode(file))
        if _identity(file) != identity:
            raise RuntimeError(f"load {os.fspath(path)!r}: it changed while it was read")
        return buffer

    return from_buffer(region.lookup_or_create(_NAME, read, None), framework)
