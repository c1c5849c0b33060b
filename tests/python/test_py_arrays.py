# SPDX-License-Identifier: LGPL-2.1-or-later
"""Arrays in one process: making, sharing, cloning and naming them."""

import collections
import copy
import errno
import os
import pickle
import random
import threading

import ml_dtypes
import numpy as np
import pytest
from processes import MIB, joined, memory, started, through_a_name

import cowshm

SIZES = [1, 100, 5000, 100_000, 3 * MIB]
RECORD = np.dtype([("tag", "S3"), ("value", "f8"), ("pair", "i2", 2)])
DTYPES = [*"?bhilqBHILQefdgFDG", ">i4", "M8[ms]", "m8[s]", "S5", "U3", RECORD, ml_dtypes.bfloat16]


def through_a_queue(x):
    with cowshm.Queue() as queue:
        queue.put(x)
        return queue.get()


def eagerly(x):
    return cowshm.clone(x, eager=True)


every_way = pytest.mark.parametrize(
    "way", [cowshm.share, cowshm.clone, eagerly, through_a_name, through_a_queue]
)


def test_new_arrays_are_ordinary_and_writable():
    for make in (cowshm.empty, cowshm.zeros):
        array = make((3, 4), "i2")
        assert type(array) is np.ndarray and array.flags.writeable and array.flags.c_contiguous
        assert (array.shape, array.dtype) == ((3, 4), np.int16)
    assert cowshm.empty(np.int8(5)).dtype == np.float64
    assert cowshm.zeros(()).shape == () and cowshm.zeros((0, 3)).shape == (0, 3)


def test_zeros_are_zeros_in_reused_memory(region):
    for size in SIZES:
        cowshm.empty(size, "u1", region=region)[:] = 7
        assert not cowshm.zeros(size, "u1", region=region).any()


def test_bad_shapes_and_dtypes_are_refused():
    with pytest.raises(ValueError, match="negative"):
        cowshm.empty((-2, -2))
    with pytest.raises(ValueError, match="too big"):
        cowshm.empty((1 << 40, 1 << 40))
    with pytest.raises(TypeError):
        cowshm.empty((2.5,))
    with pytest.raises(TypeError, match="Python objects"):
        cowshm.empty(2, object)


@every_way
@pytest.mark.parametrize("size", SIZES)
def test_neither_side_sees_the_others_writes(way, size):
    for original in (np.ones(size, "u1"), cowshm.share(np.ones(size, "u1"))):
        other = way(original)
        original[0] = 2
        assert other[0] == 1
        other[-1] = 3
        assert original[-1] == (2 if size == 1 else 1)
        assert way(original)[0] == 2 and way(other)[-1] == 3


@every_way
def test_every_dtype_and_rank_survives(way):
    rng = np.random.default_rng(1)
    for dtype in map(np.dtype, DTYPES):
        for shape in [(), (0,), (2, 0, 3), (7,), (30, 50), (1,) * 20]:
            bits = rng.integers(0, 2, int(np.prod(shape)) * dtype.itemsize, "u1")
            array = bits.view(dtype).reshape(shape)
            got = way(array)
            assert (type(got), got.dtype, got.shape) == (np.ndarray, dtype, shape)
            assert got.tobytes() == array.tobytes() and got.flags.writeable


def random_view(rng, base):
    def cut(extent):
        start, stop = sorted(rng.sample(range(extent + 1), 2))
        return rng.choice([slice(None), slice(start, stop, rng.choice([1, 2, 5])), start])

    view = base[(*map(cut, base.shape), ...)]
    view = view.transpose(rng.sample(range(view.ndim), view.ndim))
    return view[(*(slice(None, None, rng.choice([1, 1, -1])) for _ in view.shape), ...)]


@every_way
def test_random_views_keep_their_values_and_alias_just_as_before(way):
    rng = random.Random(2)
    for _ in range(150):
        base = np.arange(20 * 30 * 40).reshape(20, 30, 40)
        base = rng.choice([base, cowshm.share(base)])
        views = [random_view(rng, base) for _ in range(rng.randint(1, 4))]
        got = way(views)
        for step, (view, other) in enumerate(zip(views, got, strict=True)):
            assert all(map(np.array_equal, views, got))
            view[...] = other[...] = -step
        assert all(map(np.array_equal, views, got))


@every_way
def test_fields_broadcasts_and_read_only_arrays_arrive_writable(way):
    records = np.zeros(5000, RECORD)
    records["value"] = np.arange(5000)
    frozen = np.frombuffer(bytes(range(256)) * 100, "u1")
    windows = np.lib.stride_tricks.sliding_window_view(np.arange(3000), 4)
    for array in (records["value"], np.broadcast_to(np.arange(500), (9, 500)), frozen, windows):
        got = way(array)
        assert np.array_equal(got, array)
        got.flat[1] += 1
        assert (got != array).sum() == 1


@every_way
def test_memory_order_is_kept(way):
    array = np.asfortranarray(np.arange(6000.0).reshape(60, 100))
    assert way(array).flags.f_contiguous and way(array[::2]).flags.f_contiguous


def test_a_thin_view_costs_only_its_elements(region):
    matrix = np.ones((1000, 4096))
    columns = cowshm.share([matrix[:, 0], matrix[:, 1], matrix[5, 2:]], region=region)
    assert region.stats()["committed"] < matrix.nbytes / 4 and columns[1].sum() == 1000


Pair = collections.namedtuple("Pair", "left right")


@every_way
def test_containers_keep_their_types_identities_and_cycles(way):
    array, masked = np.arange(9000), np.ma.array([1, 2], mask=[0, 1])
    value = collections.OrderedDict(a=Pair(array, {"x"}), b=[array, masked, np.array([{}, "é"])])
    value["self"] = value
    got = way(value)
    assert type(got) is collections.OrderedDict and got["self"] is got
    assert type(got["a"]) is Pair and got["a"].right == {"x"}
    assert got["a"].left is got["b"][0] is not array and np.array_equal(got["b"][0], array)
    assert got["b"][1].mask.tolist() == [False, True] and got["b"][2].tolist() == [{}, "é"]
    assert way(None) is None and way("text") == "text" and way({}) == {}


def test_an_unpicklable_leaf_is_an_error_that_leaks_nothing(region):
    with pytest.raises(TypeError, match="pickle"):
        cowshm.publish("bad", [np.ones(MIB), threading.Lock()], region=region)
    assert region.stats()["buffers"] == 0 and region.names() == []


def test_a_clone_costs_only_the_pages_written(region):
    array = cowshm.zeros(64 * MIB, "u1", region=region)
    private = memory("Anonymous")
    clones = [cowshm.clone(array) for _ in range(4)]
    for i, clone in enumerate(clones):
        clone[i * MIB] = 1
    assert [clone.sum() for clone in clones] == [1] * 4 and not array.any()
    assert region.stats()["copied"] == 0 and region.stats()["used"] < 65 * MIB
    assert memory("Anonymous") - private < 4 * MIB


def test_memory_goes_with_the_last_view(region):
    view = cowshm.zeros(4 * MIB, "u1", region=region)[5:7]
    assert region.stats()["used"] == 4 * MIB
    del view
    assert region.stats()["used"] == 0


def test_share_moves_to_the_region_that_is_named(region):
    moved = cowshm.share(cowshm.zeros(MIB, "u1"), region=region)
    assert region.stats()["used"] == MIB and not moved.any()


def test_fork_isolates_both_ways():
    array = cowshm.zeros(MIB, "u1")

    def child():
        array[0] = 1
        assert array[1] == 0

    process = started(child)
    array[1] = 2
    joined(process)
    assert array[0] == 0


@pytest.mark.parametrize("size", [8, MIB])
def test_shared_writes_reach_every_holder_but_a_clone(size):
    array = cowshm.zeros(size, "u1", shared_writes=True)
    holders = [way(array[::2]) for way in (cowshm.share, through_a_name, through_a_queue)]
    holders.append(through_a_name(array)[::2])
    clone = cowshm.clone(array)
    joined(started(array.fill, 5))
    assert all((holder == 5).all() for holder in holders) and not clone.any()


def test_overlapping_windows_go_on_sharing_writes_and_their_clone_does_not():
    array = cowshm.zeros(4096, "u1", shared_writes=True)
    windows = np.lib.stride_tricks.sliding_window_view(array, 3)
    holders = [through_a_name(windows), through_a_queue([windows, array])[0]]
    clone = cowshm.clone(windows)
    array.fill(5)
    clone[0, 1] = 1
    assert all((holder == 5).all() for holder in holders) and clone.sum() == 1


def test_shared_writes_are_found_among_many_overlapping_holders_that_come_and_go():
    rng, size = random.Random(4), 3000
    models = [np.zeros(size, "i4") for _ in range(8)]
    live = [(cowshm.zeros(size, "i4", shared_writes=True), model) for model in models]
    for step in range(4000):
        if len(live) > 1 and rng.random() < (0.3 if step < 2500 else 0.8):
            live.pop(rng.randrange(len(live)))
            continue
        array, model = rng.choice(live)
        start = rng.randrange(len(array)) // rng.choice([1, 50])
        part = slice(start, start + rng.choice([1, 100, size]))
        live.append((cowshm.share(array[part]), model[part]))
        live[-1][0][:] = model[part] = step
        assert np.array_equal(array, model)
        cowshm.share(model)[:] = -1
    assert all(np.array_equal(array, model) for array, model in live)


def test_shared_writes_do_not_silently_stop_at_another_region(region):
    array = cowshm.share(np.ones(4), shared_writes=True)
    with pytest.raises(ValueError, match="cannot share its writes"):
        cowshm.publish("x", array, region=region)


def test_names_are_replaced_removed_and_versioned(region):
    cowshm.publish("wéights", np.zeros(3), region=region)
    first, version = cowshm.lookup_newer("wéights", region=region.name)
    with pytest.raises(TimeoutError):
        cowshm.lookup_newer("wéights", version, region=region, timeout=0.01)
    threading.Timer(0.05, cowshm.publish, ("wéights", [1]), {"region": region}).start()
    assert cowshm.lookup_newer("wéights", version, region=region)[0] == [1]
    assert region.names() == ["wéights"]
    cowshm.unpublish("wéights", region=region)
    assert first.tolist() == [0, 0, 0]
    for call in (cowshm.lookup, cowshm.unpublish):
        with pytest.raises(KeyError, match="wéights"):
            call("wéights", region=region)
    for name in ("", "x" * 2000, "a\0b"):
        with pytest.raises(ValueError):
            cowshm.publish(name, 1, region=region)


def test_a_failed_creator_raises_its_own_error_and_the_next_one_creates(region):
    with pytest.raises(ZeroDivisionError):
        cowshm.lookup_or_create("once", lambda: 1 / 0, region=region)
    assert cowshm.lookup_or_create("once", lambda: "first", region=region) == "first"
    assert cowshm.lookup_or_create("once", lambda: "second", region=region) == "first"


def test_a_full_region_names_its_limit_and_keeps_what_it_has():
    region, kept = cowshm.Region(limit=64 * MIB), []
    with pytest.raises(MemoryError, match=r"67108864|64 MiB") as caught:
        while True:
            kept.append(cowshm.empty(16 * MIB, "u1", region=region))
            kept[-1][:] = len(kept)
    assert isinstance(caught.value, cowshm.RegionFullError) and caught.value.errno == errno.ENOSPC
    assert len(kept) >= 3 and all((array == i + 1).all() for i, array in enumerate(kept))


def test_regions_open_close_and_go(tmp_path):
    with pytest.raises(FileNotFoundError):
        cowshm.Region("no-such-region", create=False)
    with pytest.raises(FileNotFoundError):
        cowshm.lookup("x", region="no-such-region")
    with pytest.raises(ValueError, match="positive"):
        cowshm.Region(limit=-1)
    with cowshm.Region() as region:
        array = cowshm.zeros(MIB, region=region)
        assert pickle.loads(pickle.dumps(region)).stats()["used"] == array.nbytes
        with pytest.raises(FileExistsError):
            cowshm.Region(region.name, exclusive=True)
    with pytest.raises(ValueError, match="closed"):
        region.stats()
    assert not array.any()
    del array
    with pytest.raises(FileNotFoundError):
        cowshm.Region(region.name, create=False)
    (tmp_path / "notes").write_text("not a region")
    with pytest.raises(OSError, match="notes"):
        cowshm.Region.remove(tmp_path / "notes")


def test_a_file_region_keeps_names_until_removed():
    path = f"/dev/shm/cowshm-pytest-{os.getpid()}"
    try:
        joined(started(lambda: cowshm.publish("x", {"a": np.arange(5000)}, region=path)))
        with cowshm.Region(path, create=False) as region:
            assert cowshm.lookup("x", region=region)["a"][-1] == 4999
    finally:
        cowshm.Region.remove(path)
    assert not os.path.exists(path)


def test_trim_and_configure_bound_warm_memory(region):
    cowshm.empty(8 * MIB, "u1", region=region)
    assert region.stats()["warm"] >= 8 * MIB
    region.trim()
    assert region.stats()["warm"] < MIB
    region.configure(pinned_bytes=2 * MIB)
    with pytest.raises(cowshm.RegionFullError):
        cowshm.empty(8 * MIB, "u1", region=region, pinned=True)


def test_dlpack_goes_out_with_no_copy_and_comes_in_from_any_exporter():
    class Exporter:
        def __dlpack__(self, **options):
            return array.T.__dlpack__(**options)

    array = cowshm.share(np.arange(100_000.0).reshape(100, -1))
    assert np.shares_memory(np.from_dlpack(array), array)
    copied = cowshm.stats()["copied"]
    got = cowshm.from_dlpack(Exporter())
    assert np.array_equal(got, array.T) and cowshm.stats()["copied"] == copied
    got[0, 0] = -1
    assert array[0, 0] == 0


def test_threads_clone_while_one_writes():
    array, failures = cowshm.zeros((64, 4096), "i8"), []

    def check():
        for _ in range(100):
            done = int(array[-1, 0])
            failures.extend([done] if cowshm.clone(array)[:, 0].min() < done else [])

    threads = [threading.Thread(target=check) for _ in range(3)]
    for thread in threads:
        thread.start()
    step = 0
    while any(thread.is_alive() for thread in threads):
        array[:, 0] = step = step + 1
    assert not failures and (array[:, 0] == step).all()


def test_a_shared_list_reads_like_a_list():
    items = [{"id": i, "text": "é" * i} for i in range(50)] + [None, b"", np.float32(2)]
    shared = cowshm.SharedList(iter(items))
    assert len(shared) == 53 and list(shared) == items and shared[-2] == b""
    assert shared[np.int64(3)] == items[3] and shared[40:10:-7] == items[40:10:-7]
    assert None in shared and shared.index(b"") == 51
    shared[0]["id"] = 9
    assert shared[0]["id"] == 0 and list(cowshm.SharedList()) == []
    for index in (53, -54):
        with pytest.raises(IndexError):
            shared[index]
    with pytest.raises(TypeError):
        shared["0"]
    with pytest.raises(ZeroDivisionError):
        cowshm.SharedList(1 / i for i in (1, 0))


def test_a_shared_list_is_published_with_no_copy_and_pickled_as_data(region):
    shared = cowshm.SharedList((f"{i:1000}" for i in range(2000)), region=region)
    used = region.stats()["used"]
    cowshm.publish("list", {"records": shared}, region=region)
    assert cowshm.lookup("list", region=region)["records"][1999].strip() == "1999"
    assert region.stats()["used"] < used * 1.1
    data = pickle.dumps(shared)
    assert len(data) > 2_000_000
    assert list(pickle.loads(data)) == list(pickle.loads(data)) == list(copy.deepcopy(shared))
