# SPDX-License-Identifier: LGPL-2.1-or-later
"""The shapes that copy_peers.py times."""

import math
import random
from dataclasses import dataclass

import numpy as np

KIB, MIB = 1 << 10, 1 << 20


@dataclass
class Case:
    """Copy `source[cut].transpose(order)`, of a dense source, to a dense destination."""

    shape: tuple[int, ...]
    dtype: str
    order: tuple[int, ...]
    cut: tuple[slice, ...] = ()
    to: str = ""
    scale: float = 1

    def __str__(self) -> str:
        words = ["x".join(map(str, self.shape)), self.dtype]
        if self.cut:
            texts = (f"{part.start or ''}:{part.stop or ''}:{part.step or ''}" for part in self.cut)
            words.append(f"[{','.join(text.removesuffix(':') for text in texts)}]")
        words.append("".join(map(str, self.order)))
        return " ".join(words + ["to", self.to] * bool(self.to))


# Springer, Su and Bientinesi, "HPTT" (2017): for each permutation three sets of extents. Both
# count from the innermost axis, as Fortran does.
HPTT = {
    "10": ["7264 7264", "43408 1216", "1216 43408"],
    "021": ["368 384 384", "2144 64 384", "368 64 2307"],
    "102": ["384 384 355", "2320 384 59", "384 2320 59"],
    "210": ["384 355 384", "2320 59 384", "384 59 2320"],
    "0321": ["80 96 75 96", "464 16 75 96", "80 16 75 582"],
    "2130": ["96 75 96 75", "608 12 96 75", "96 12 608 75"],
    "2031": ["96 75 96 75", "608 12 96 75", "96 12 608 75"],
    "1032": ["96 96 75 75", "608 96 12 75", "96 608 12 75"],
    "3210": ["96 75 75 96", "608 12 75 96", "96 12 75 608"],
    "04213": ["32 48 28 28 48", "176 8 28 28 48", "32 8 28 28 298"],
    "32140": ["48 28 28 48 28", "352 4 28 48 28", "48 4 28 352 28"],
    "20413": ["48 28 48 28 28", "352 4 48 28 28", "48 4 352 28 28"],
    "13042": ["48 48 28 28 28", "352 48 4 28 28", "48 352 4 28 28"],
    "43210": ["48 28 28 28 48", "352 4 28 28 48", "48 4 28 28 352"],
    "032541": ["16 32 15 32 15 15", "48 10 15 32 15 15", "16 10 15 103 15 15"],
    "320514": ["32 15 15 32 15 15", "112 5 15 32 15 15", "32 5 15 112 15 15"],
    "204153": ["32 15 32 15 15 15", "112 5 32 15 15 15", "32 5 112 15 15 15"],
    "325104": ["32 15 15 32 15 15", "112 5 15 32 15 15", "32 5 15 112 15 15"],
    "543210": ["32 15 15 15 15 32", "112 5 15 15 15 32", "32 5 15 15 15 112"],
}

# A dtype for each size of element.
DTYPES = ["uint8", "float16", "float32", "float64", "complex128"]


def hptt(seed: int) -> list[Case]:
    return [
        Case(
            tuple(map(int, reversed(extents.split()))),
            "float32",
            tuple(len(order) - 1 - int(axis) for axis in reversed(order)),
        )
        for order, sets in HPTT.items()
        for extents in sets
    ]


def draw_order(rng: random.Random, rank: int) -> tuple[int, ...]:
    while (order := rng.sample(range(rank), rank)) == sorted(order):
        pass
    return tuple(order)


def draw_extents(rng: random.Random, rank: int, count: float) -> list[int]:
    """Each axis gets a random share of the count's logarithm."""
    shares = sorted(rng.random() for _ in range(rank))
    extents = []
    while shares:
        extents.append(max(2, round(count ** (shares[0] / sum(shares)))))
        count /= extents[-1]
        del shares[0]
    return rng.sample(extents, rank)


def draw(rng: random.Random, least: int, most: int) -> Case:
    """Three in ten have one axis cropped, stepped by two, or reversed."""
    rank, dtype = rng.randint(2, 6), rng.choice(DTYPES)
    count = least * (most / least) ** rng.random() / np.dtype(dtype).itemsize
    shape, cut = draw_extents(rng, rank, count), [slice(None)] * rank
    axis, kind = rng.randrange(rank), rng.randrange(10)
    if kind == 0:
        margin = rng.randint(1, shape[axis] // 4 + 1)
        cut[axis] = slice(margin, None)
        shape[axis] += margin
    elif kind == 1:
        cut[axis] = slice(None, None, 2)
        shape[axis] *= 2
    elif kind == 2:
        cut[axis] = slice(None, None, -1)
    return Case(tuple(shape), dtype, draw_order(rng, rank), tuple(cut) if kind < 3 else ())


def any_size(seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [draw(rng, 64 * KIB, 256 * MIB) for _ in range(200)]


def large(seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [draw(rng, 32 * MIB, 48 * MIB) for _ in range(60)]


def in_cache(seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [draw(rng, MIB, 9 * MIB) for _ in range(100)]


def short_axes(seed: int) -> list[Case]:
    """32 MiB of float16 in rank 6, whose two innermost axes are under 7 on both sides."""
    rng, cases = random.Random(seed), []
    for _ in range(30):
        order = draw_order(rng, 6)
        short = {axis: rng.randint(2, 6) for axis in sorted({4, 5, *order[4:]})}
        rest = draw_extents(rng, 6 - len(short), 16 * MIB / math.prod(short.values()))
        cases.append(Case(tuple(short.get(i) or rest.pop() for i in range(6)), "float16", order))
    return cases


def everyday(seed: int) -> list[Case]:
    """Frames and layers that fit the last cache, then batches and matrices that do not."""
    return [
        Case((1080, 1920, 3), "uint8", (2, 0, 1)),
        Case((3, 1080, 1920), "uint8", (1, 2, 0)),
        Case((1080, 1920, 3), "uint8", (1, 0, 2), np.s_[::-1,]),
        Case((1080, 1920, 3), "uint8", (0, 1, 2), np.s_[:, :, ::-1]),
        Case((1080, 1920), "uint8", (1, 0)),
        Case((768, 3072), "float16", (1, 0)),
        Case((1024, 1024), "float32", (1, 0)),
        Case((256, 256, 3, 3), "float32", (2, 3, 1, 0)),
        Case((4, 64, 56, 56), "float32", (0, 2, 3, 1)),
        Case((2048, 16, 64), "float16", (1, 0, 2)),
        Case((4096, 4096), "float32", (1, 0)),
        Case((8192, 4096), "float16", (1, 0)),
        Case((8192, 8192), "uint8", (1, 0)),
        Case((64, 64, 64, 64), "float32", (0, 2, 3, 1)),
        Case((16, 16, 16, 16, 16, 16), "float32", (5, 4, 3, 2, 1, 0)),
        Case((256, 224, 224, 3), "uint8", (0, 3, 1, 2)),
        Case((100, 3, 14, 16, 14, 16), "float32", (0, 2, 4, 1, 3, 5)),
        Case((1800000, 3, 3), "float32", (0, 2, 1)),
        Case((50000, 17, 19), "float32", (0, 2, 1)),
        Case((400, 256, 256, 3), "uint8", (0, 1, 2, 3), np.s_[:, 16:240, 16:240]),
        Case((4000000, 4), "float32", (0, 1), np.s_[:, :3]),
        Case((4096, 8192), "float16", (0, 1), np.s_[:, ::2]),
        Case((4096, 4096), "float32", (0, 1), np.s_[::-1, ::-1]),
        Case((100, 224, 224, 3), "uint8", (0, 3, 1, 2), to="float32", scale=1 / 255),
        Case((4096, 4096), "float32", (1, 0), to="float16"),
    ]


def conversions(seed: int) -> list[Case]:
    pairs = [("float32", "float16"), ("float16", "float32"), ("float32", "bfloat16")]
    pairs += [("bfloat16", "float32"), ("uint8", "float32")]
    return [
        Case((count,), dtype, (0,), to=to)
        for count in (64 * KIB, MIB, 16 * MIB, 64 * MIB)
        for dtype, to in pairs
    ]


SUITES = {
    "hptt": hptt,
    "random": any_size,
    "large": large,
    "cache": in_cache,
    "short": short_axes,
    "everyday": everyday,
    "convert": conversions,
}
