# SPDX-License-Identifier: LGPL-2.1-or-later
"""load(): one copy of a file's contents for all processes on the host.

Processes meet in a region that is named after the inodes, sizes and times of the files. Its members
are those that hold arrays from it, so the memory goes with the last of them. That name only says
where to look: Linux does not stamp every write. So whoever finds a copy there compares it with the
file, byte for byte, and a copy that differs is replaced. Its holders keep it.
"""

import contextlib
import hashlib
import json
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _core
from ._arrays import Framework, check_framework
from ._pack import INLINE_MAX, Block, Packer, from_buffer, unpack
from ._region import Region

_NAME = "checkpoint"
# The library refuses a larger header too.
_INDEX_MAX = 100_000_000
# What the library looks for in a folder, in its order and in any case.
_ENDINGS = (".safetensors.index.json", ".safetensors")


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4096)


def _shards(path: Path) -> list[Path]:
    """The files that `path` refers to, if it is an index. What is wrong with it, the load says."""
    head = _head(path).removeprefix(b"\xef\xbb\xbf")
    if not head.lstrip().startswith(b"{") or b"\0" in head or path.stat().st_size > _INDEX_MAX:
        return []
    try:
        names = set(json.loads(path.read_bytes())["weight_map"].values())
        # Beside the index as it was named, not where a link leads.
        return [path.parent / name for name in sorted(names) if os.path.exists(path.parent / name)]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _file_in(folder: Path) -> Path:
    """The file that the library takes from a folder, or the folder if it will refuse that."""
    names = [name for name in os.listdir(folder) if not name.startswith(".")]
    for ending in _ENDINGS:
        if found := [folder / name for name in names if name.lower().endswith(ending)]:
            return found[0] if len(found) == 1 and found[0].exists() else folder
    return folder


def _identity(path: Path) -> str:
    file = _file_in(path) if path.is_dir() else path
    facts = [
        (s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        for s in map(os.stat, [file, *_shards(file)])
    ]
    return hashlib.sha256(repr((_NAME, facts)).encode()).hexdigest()[:32]


class _Differs(Exception):
    """The shared copy is not what the file holds."""


class _TensorFile:
    """A file or folder that the library reads."""

    def __init__(self, path: Path, region: _core.Region, framework: Framework) -> None:
        self.path, self.region, self.framework = os.fsencode(path), region, framework

    def read(self) -> _core.Buffer:
        return self.region.load(self.path)

    def value(self, copy: _core.Buffer, compare: bool) -> Any:
        if compare and not copy.matches_file(self.path):
            raise _Differs
        return from_buffer(copy, self.framework)


class _SpanPacker(Packer):
    """Leaves the layout of all arrays as it is, and gets the block for each span from `take`."""

    lazy = False
    inline_max = sys.maxsize

    def __init__(self, region: _core.Region, take: Callable[[int, int], Block]) -> None:
        super().__init__(region)
        self.take = take

    def existing_block(self, start: int, size: int, nbytes: int) -> Block | None:
        return self.take(start, size) if size > INLINE_MAX else None


class _TorchFile:
    """A file from torch.save(). Each process unpickles it, and only the tensors' data is shared."""

    def __init__(self, path: Path, region: _core.Region) -> None:
        import torch

        self.region = region
        self.mapped = torch.load(path, "cpu", weights_only=True, mmap=True)

    def read(self) -> _core.Buffer:
        packer = _SpanPacker(self.region, lambda start, size: self.region.alloc(size, 0, start))
        packer.pack(self.mapped)
        return self.region.bundle(b"", [b for b in packer.blocks if isinstance(b, _core.Buffer)])

    def value(self, copy: _core.Buffer, compare: bool) -> Any:
        if copy.kind != _core.KIND_BUNDLE:
            raise _Differs
        blocks = iter(copy.unbundle()[1])

        def take(start: int, size: int) -> Block:
            block = next(blocks, None)
            if block is None or len(block) != size or (compare and not block.equals(start)):
                raise _Differs
            return block

        packer = _SpanPacker(self.region, take)
        file = packer.pack(self.mapped)
        return unpack(file and file.getbuffer(), packer.blocks, packer.places)


def _is_torch_file(path: Path) -> bool:
    head = _head(path)
    return head.startswith(b"PK\x03\x04") and b"/data.pkl" in head


def _newer(region: _core.Region, version: int) -> tuple[_core.Buffer | None, int]:
    try:
        return region.lookup(_NAME, version, 0)
    except TimeoutError:
        return None, version


def _replace(
    region: _core.Region, version: int, read: Callable[[], _core.Buffer]
) -> _core.Buffer | None:
    """Publish read() in place of `version`, and give it; or wait while another process does."""
    made: list[_core.Buffer] = []

    def create() -> _core.Buffer:
        if _newer(region, version)[0] is None:
            made.append(read())
            made[0].publish(_NAME)
        return region.alloc(0, 0)

    # This name serves as a lock, which passes on if its holder fails or dies.
    lock = f"replacing-{version}"
    region.lookup_or_create(lock, create, None)
    with contextlib.suppress(FileNotFoundError):
        region.unpublish(lock)
    return made.pop() if made else None


def load(path: str | os.PathLike[str], *, framework: Framework = "numpy") -> Any:
    """A private, writable clone of a file's contents, of which all processes share one copy.

    A .npy file gives an array. A safetensors file, the index of a sharded one, or a folder with
    either gives a dict of them. They are tensors if `framework` is "torch". A file from
    torch.save() gives what torch.load() does with `weights_only=True`.

    Every call compares the shared copy with the file, so the result is what the file holds now.
    """
    check_framework(framework)
    file = Path(path)
    if stat.S_IFMT(file.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise ValueError(f"load {os.fspath(path)!r}: it is neither a regular file nor a folder")
    identity = _identity(file)
    region = Region(f"load-{identity}")._open()
    source = (
        _TorchFile(file, region) if _is_torch_file(file) else _TensorFile(file, region, framework)
    )

    def read() -> _core.Buffer:
        copy = source.read()
        if _identity(file) != identity:
            raise RuntimeError(f"load {os.fspath(path)!r}: it changed while it was read")
        return copy

    version = 0
    while True:
        copy, version = _newer(region, version)
        if copy is not None:
            with contextlib.suppress(_Differs):
                return source.value(copy, compare=True)
        del copy
        if (copy := _replace(region, version, read)) is not None:
            return source.value(copy, compare=False)
