# SPDX-License-Identifier: LGPL-2.1-or-later
"""Views that are sent: a small one lets go of its base, and large ones are not copied."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import (
    MIB,
    PATIENCE,
    in_a_new_job,
    through_a_name,
    through_a_queue,
    through_multiprocessing,
    used,
)
from torch.utils.data import default_collate

import cowshm
import cowshm.torch

SIDE = 4096
CROPS = {
    "rows": lambda x: [x[:32]],
    "columns": lambda x: [x[:, 100:132]],
    "steps": lambda x: [x[::8, ::8]],
    "two far apart": lambda x: [x[:32], x[-32:]],
    "nested rows": lambda x: [x[:64], x[8:40].T],
    "one column twice": lambda x: [x[:, :32], x[:, :32]],
    "overlapping columns": lambda x: [x[9:, 10:40], x[:-9, 30:50], x[:, 70:80]],
    "many columns": lambda x: [x[:, i] for i in range(0, SIDE, 40)],
}


def image():
    return np.random.default_rng(5).integers(0, 256, (SIDE, SIDE), "u1")


every_way = pytest.mark.parametrize(
    "way", [cowshm.share, through_a_name, through_a_queue, through_multiprocessing]
)
every_framework = pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])


@every_way
@every_framework
def test_small_views_let_go_of_their_base_and_alias_as_before(way, wrap):
    def check():
        for name, crop in CROPS.items():
            model = wrap(image())
            views = crop(cowshm.share(model))
            got = [way(views[0])] if len(views) == 1 else way(views)
            del views
            assert used() < MIB, name
            for step, (ours, theirs) in enumerate(zip(got, crop(model), strict=True)):
                assert np.array_equal(ours, theirs), name
                ours[...] = theirs[...] = step
            assert all(map(np.array_equal, got, crop(model))), name

    in_a_new_job(check)


@every_way
def test_a_view_is_measured_against_all_that_it_keeps_alive(way):
    def check():
        for dirty in (False, True):
            array = cowshm.share(image())
            while len(array) > 32:
                array[0, 0] += dirty
                array = way(array[: len(array) // 2])
            assert used() <= 5 * array.nbytes
            array = way(cowshm.clone(cowshm.share(image())[:32]))
            assert used() < MIB and np.array_equal(array, image()[:32])

    in_a_new_job(check)


@every_way
@every_framework
@pytest.mark.parametrize("parts", [2, 16, 512])
def test_views_that_together_cover_their_base_are_not_copied(way, wrap, parts):
    def check():
        model = np.tile(image(), (2, 1))
        base, rows = cowshm.share(wrap(model)), len(model) // parts
        got = way(way([base[i : i + rows] for i in range(0, len(base), rows)]))
        assert used() < base.nbytes + MIB and not cowshm.stats()["copied"]
        base[:] = 0
        assert np.array_equal(np.concatenate(got), model)

    in_a_new_job(check)


@every_way
def test_small_views_go_on_sharing_writes(way):
    def check():
        base = cowshm.zeros((SIDE, SIDE), "u1", shared_writes=True)
        got = [way(crop(base)) for crop in CROPS.values()]
        base[:] = 7
        assert all((view == 7).all() for views in got for view in views)

    in_a_new_job(check)


def test_a_small_view_of_a_pinned_array_arrives_pinned():
    def check():
        for crop in (CROPS["rows"], CROPS["columns"]):
            (got,) = through_a_queue(crop(cowshm.share(image(), pinned=True)))
            assert got.base.flags & cowshm._core.PINNED and used() < MIB

    in_a_new_job(check)


def test_random_crops_of_one_array_alias_just_as_before():
    rng = random.Random(6)
    for _ in range(300):
        base = np.arange(12 * 40 * 200, dtype="i4").reshape(12, 40, 200)
        base = base[tuple(slice(None, None, rng.choice([1, 1, 2, -1])) for _ in range(3))]
        base = base.transpose(rng.sample(range(3), 3))
        near = [rng.randrange(n) for n in base.shape]
        views = []
        for _ in range(rng.randint(2, 6)):
            corner = [(at + rng.randrange(4)) % n for at, n in zip(near, base.shape, strict=True)]
            views.append(base[tuple(slice(at, at + rng.randint(1, 6)) for at in corner)])
        got = cowshm.share(views)
        for step, (view, other) in enumerate(zip(views, got, strict=True)):
            assert all(map(np.array_equal, views, got))
            view[...] = other[...] = -step
        assert all(map(np.array_equal, views, got))


@pytest.mark.parametrize("crop", [lambda x: x[0, :32], lambda x: x[:, :: SIDE - 1, :: SIDE - 1]])
def test_a_loader_that_crops_its_batches_holds_only_the_crops(crop):
    def check():
        data = torch.from_numpy(image()).expand(4, SIDE, SIDE)
        loader = cowshm.torch.DataLoader(
            data, 1, num_workers=1, collate_fn=lambda samples: crop(default_collate(samples))
        )
        batches = list(loader)
        assert used() < MIB and all(torch.equal(batch, crop(data[:1])) for batch in batches)

    in_a_new_job(check)


SCRIPT = """
import multiprocessing, numpy as np, cowshm
def work(i):
    clip = np.full((256, 256, 256), i, "u1")
    return clip[:2] if i % 2 else clip[:, :2]
with multiprocessing.get_context("fork").Pool(1) as pool:
    crops = pool.map(work, range(16), 1)
assert all((crop == i).all() for i, crop in enumerate(crops))
assert cowshm._core.base_at(np.ones(16 << 20, "u1").ctypes.data, 1) is not None
print(sum(cowshm._core.base_at(crop.ctypes.data, 1)[1] for crop in crops), cowshm.stats()["used"])
"""


def test_crops_of_ordinary_arrays_let_go_of_them_under_cowshm_run():
    tool = Path(cowshm.__file__).parents[2] / "cowshm"
    env = {key: value for key, value in os.environ.items() if key != "COWSHM_REGION"}
    command = [tool, "run", sys.executable, "-c", SCRIPT]
    kept, total = map(int, subprocess.check_output(command, env=env, timeout=PATIENCE).split())
    assert kept == 2 * MIB and total < 64 * MIB
