# SPDX-License-Identifier: LGPL-2.1-or-later
"""Which arrays of a value have elements in common, and how little memory can hold those that do.

An array's span is the memory from its first element to its last. Spans can overlap where elements
do not, as those of two columns of a matrix do.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ._arrays import Dims, View, dense_strides

# Testing a pair for common elements costs about as much as copying this many bytes.
_BYTES_PER_PAIR = 1024
_PAIRS_MIN = 2048


def span_of(views: list[View]) -> tuple[int, int]:
    """The start and size of the memory that has them all. They are in order of their starts."""
    return views[0].start, max(view.end for view in views) - views[0].start


def by_span(views: list[View], apart: Callable[[View], bool]) -> Iterator[list[View]]:
    """Groups whose spans overlap, each in order of starts. Those that are `apart` stand alone."""
    group: list[View] = []
    end = 0
    for view in sorted(views, key=lambda view: view.start):
        if view.alone or apart(view):
            yield [view]
        elif view.start < end:
            group.append(view)
            end = max(end, view.end)
        else:
            if group:
                yield group
            group, end = [view], view.end
    if group:
        yield group


def _may_share(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=10_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def by_elements(group: list[View]) -> list[list[View]]:
    """A group of by_span() in parts with no element in common, unless that takes too long."""
    pairs = _PAIRS_MIN + span_of(group)[1] // _BYTES_PER_PAIR
    arrays = [np.asarray(view) for view in group]
    parts = [[index] for index in range(len(group))]
    for i, view in enumerate(group):
        for j in range(i + 1, len(group)):
            if group[j].start >= view.end:
                break
            if (pairs := pairs - 1) < 0:
                return [group]
            if parts[i] is not parts[j] and _may_share(arrays[i], arrays[j]):
                small, large = sorted((parts[i], parts[j]), key=len)
                large += small
                for index in small:
                    parts[index] = large
    return [[group[i] for i in sorted(part)] for part in {id(p): p for p in parts}.values()]


class Box(NamedTuple):
    """A dense array that has room for some views, each at its offset and with these strides."""

    size: int
    strides: Dims | None
    offsets: list[int]


def box_of(views: list[View]) -> Box | None:
    """The smallest Box in which they alias as they do now, if they are crops of one array."""
    first = views[0]
    if len(views) == 1:
        return Box(first.nbytes, first.packed_strides(), [0])
    strides, itemsize = first.byte_strides(), first.itemsize
    inner_first = sorted(range(len(strides)), key=lambda axis: abs(strides[axis]))
    corners = []
    for view in views:
        if view.byte_strides() != strides or view.itemsize != itemsize or 0 in strides:
            return None
        rest, corner = view.address - first.address, [0] * len(strides)
        for axis in reversed(inner_first):
            corner[axis] = round(rest / strides[axis])
            rest -= corner[axis] * strides[axis]
        if rest:
            return None
        corners.append(corner)
    low = [min(along) for along in zip(*corners, strict=True)]
    shape = tuple(
        max(corner[axis] + view.shape[axis] for corner, view in zip(corners, views, strict=True))
        - low[axis]
        for axis in range(len(strides))
    )
    # No two places in the box may stand for the same bytes.
    reach = itemsize
    for axis in inner_first:
        if shape[axis] > 1 and abs(strides[axis]) < reach:
            return None
        reach += (shape[axis] - 1) * abs(strides[axis])
    dense = dense_strides(shape, itemsize, inner_first)
    offsets = [
        sum((at - origin) * step for at, origin, step in zip(corner, low, dense, strict=True))
        for corner in corners
    ]
    return Box(math.prod(shape) * itemsize, dense, offsets)
