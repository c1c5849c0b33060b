# SPDX-License-Identifier: LGPL-2.1-or-later
"""load(): one copy of a file's contents for all processes on the host.

Processes meet in a region that is named after the inodes, sizes and times of the files. Its members
are those that hold arrays from it, so the memory goes with the last of them. That name only says
where to look: Linux does not stamp every write. So whoever finds a copy there compares it with the
file, byte for byte, and a copy that differs is replaced. Its holders keep it.
"""

import contextlib
import copy
import hashlib
import json
import os
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import _core
from ._arrays import Framework, check_framework, dtype_name, is_plain, is_tensor
from ._pack import INLINE_MAX, Block, Packer, from_buffer, unpack
from ._region import meet

_NAME = "checkpoint"
# Holds the path as plain bytes, for the tool to show.
_PATH_NAME = "file"
_FLOATS = ("float16", "bfloat16", "float32", "float64")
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
        return [path.parent / name for name in sorted(names)]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _file_in(folder: Path) -> Path:
    """The file that the library takes from a folder, or the folder if it will refuse that."""
    names = [name for name in os.listdir(folder) if not name.startswith(".")]
    for ending in _ENDINGS:
        if found := [folder / name for name in names if name.lower().endswith(ending)]:
            return found[0] if len(found) == 1 and found[0].exists() else folder
    return folder


def _facts(path: Path) -> tuple[int, ...]:
    try:
        s = path.stat()
    except (OSError, ValueError):
        return ()
    return s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns


def _identity(path: Path, dtype: str | None = None) -> str:
    file = _file_in(path) if path.is_dir() else path
    facts = list(map(_facts, [file, *_shards(file)]))
    return hashlib.sha256(repr((dtype or _NAME, facts)).encode()).hexdigest()[:32]


def _is_torchs(dtype: Any) -> bool:
    return type(dtype).__module__ == "torch"


def _float_name(dtype: Any) -> str:
    """The name of a NumPy or torch dtype, which may be given by that name."""
    if isinstance(dtype, str) and dtype in _FLOATS:
        return dtype
    name = dtype_name(dtype if _is_torchs(dtype) else np.dtype(dtype))
    if name not in _FLOATS:
        raise TypeError(f"dtype must be one of {', '.join(_FLOATS)}, not {dtype!r}")
    return name


class _Differs(Exception):
    """The shared copy is not what the file holds."""


class _TensorFile:
    """A file or folder that the library reads."""

    def __init__(
        self, path: Path, region: _core.Region, framework: Framework, dtype: str | None
    ) -> None:
        self.path, self.region, self.framework = os.fsencode(path), region, framework
        self.options = [dtype] if dtype else []

    def read(self) -> _core.Buffer:
        return self.region.load(self.path, *self.options)

    def value(self, shared: _core.Buffer, compare: bool) -> Any:
        if compare and not shared.matches_file(self.path, *self.options):
            raise _Differs
        return from_buffer(shared, self.framework)


class _SpanPacker(Packer):
    """Leaves the layout of all arrays as it is, and gets the block for each span from `take`."""

    lazy = False
    inline_max = sys.maxsize

    def __init__(self, region: _core.Region, take: Callable[[int, int], Block]) -> None:
        super().__init__(region)
        self.take = take

    def existing_block(self, start: int, size: int, nbytes: int) -> Block | None:
        return self.take(start, size) if size > INLINE_MAX else None


def _converted(value: Any, dtype: str) -> Any:
    """A copy of what torch.load() gave, with its floats converted. Views still overlap.

    Its storages are in one allocation, so that every process has them in the same order.
    """
    import torch
    from torch.utils._pytree import tree_leaves

    tensors = [x for x in tree_leaves(value) if is_tensor(x) and x.is_cpu and is_plain(x)]
    parts: dict[tuple[int, Any], tuple[torch.Tensor, torch.dtype, int]] = {}
    end = 0
    for x in tensors:
        if (key := (x.untyped_storage()._cdata, x.dtype)) not in parts:
            whole = x.new_empty(0).set_(x.untyped_storage())
            to = getattr(torch, dtype) if dtype_name(x.dtype) in _FLOATS else x.dtype
            parts[key] = whole, to, end
            end += -(-len(whole) * to.itemsize // 64) * 64
    memory = torch.empty(end, dtype=torch.uint8, device="cpu")
    for whole, to, at in parts.values():
        memory[at : at + len(whole) * to.itemsize].view(to).copy_(whole)
    memo = {}
    for x in tensors:
        _, to, at = parts[x.untyped_storage()._cdata, x.dtype]
        new = memory.view(to).as_strided(
            x.shape, x.stride(), at // to.itemsize + x.storage_offset()
        )
        new = new.conj() if x.is_conj() else torch._neg_view(new) if x.is_neg() else new
        new = torch.nn.Parameter(new, False) if isinstance(x, torch.nn.Parameter) else new.detach()
        vars(new).update(vars(x))
        memo[id(x)] = new.requires_grad_(x.requires_grad)
    return copy.deepcopy(value, memo)


class _TorchFile:
    """A file from torch.save(). Each process unpickles it, and only the tensors' data is shared."""

    def __init__(self, path: Path, region: _core.Region, dtype: str | None) -> None:
        import torch

        self.path, self.region, self.facts = path, region, _facts(path)
        self.mapped = torch.load(path, "cpu", weights_only=True, mmap=True)
        if dtype:
            self.mapped = _converted(self.mapped, dtype)

    def read(self) -> _core.Buffer:
        packer = _SpanPacker(self.region, lambda start, size: self.region.alloc(size, 0, start))
        packer.pack(self.mapped)
        if _facts(self.path) != self.facts:
            raise RuntimeError(f"load {os.fspath(self.path)!r}: it changed while it was read")
        return self.region.bundle(b"", [b for b in packer.blocks if isinstance(b, _core.Buffer)])

    def value(self, shared: _core.Buffer, compare: bool) -> Any:
        if shared.kind != _core.KIND_BUNDLE:
            raise _Differs
        blocks = iter(shared.unbundle()[1])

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
    first_name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return head.startswith(b"PK\3\4") and b"/data.pkl" in head and not first_name.endswith(b".npy")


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


def load(path: str | os.PathLike[str], *, framework: Framework = "numpy", dtype: Any = None) -> Any:
    """A private, writable clone of a file's contents, of which all processes share one copy.

    A .npy file gives an array. A .npz, GGUF or safetensors file, the index of sharded safetensors,
    or a folder of them gives a dict of arrays. They are tensors if `framework` is "torch". A file
    from torch.save() gives what torch.load() does with `weights_only=True`.

    `dtype` is float16, bfloat16, float32 or float64. Arrays of those four types are converted to
    it, and the converted copy is the shared one. If it is torch's dtype, they are tensors.

    Every call compares the shared copy with the file, so the result is what the file holds now.
    """
    check_framework(framework)
    file = Path(path)
    if stat.S_IFMT(file.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise ValueError(f"load {os.fspath(path)!r}: it is neither a regular file nor a folder")
    name = None if dtype is None else _float_name(dtype)
    framework = "torch" if _is_torchs(dtype) else framework
    region = meet(f"load-{_identity(file, name)}")
    source = (
        _TorchFile(file, region, name)
        if _is_torch_file(file)
        else _TensorFile(file, region, framework, name)
    )

    def read() -> _core.Buffer:
        text = bytearray(os.fsencode(file.absolute()))
        region.alloc(len(text), 0, _core.address_of(text)).publish(_PATH_NAME)
        return source.read()

    version = 0
    while True:
        shared, version = _newer(region, version)
        if shared is not None:
            with contextlib.suppress(_Differs):
                return source.value(shared, compare=True)
        del shared
        if (shared := _replace(region, version, read)) is not None:
            return source.value(shared, compare=False)
