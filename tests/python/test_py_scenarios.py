# SPDX-License-Identifier: LGPL-2.1-or-later
"""What users of other ways to share arrays run into."""

import multiprocessing
import resource
import time

import numpy as np
import pytest
from processes import (
    MIB,
    descriptors,
    die,
    finish,
    fork,
    isolated,
    joined,
    mappings,
    memory,
    run_python,
    start_python,
    started,
)

import cowshm


def test_workers_that_change_one_published_element_cost_a_few_pages(region):
    cowshm.publish("big", cowshm.zeros(256 * MIB, "u1", region=region), region=region)
    barrier = fork.Barrier(4)

    def work(index):
        private = memory("Anonymous")
        array = cowshm.lookup("big", region=region)
        array[index * 4096] = 1
        barrier.wait()
        assert np.count_nonzero(array) == 1 and memory("Anonymous") - private < 2 * MIB

    joined(*[started(work, index) for index in range(4)])
    assert not cowshm.lookup("big", region=region).any() and region.stats()["used"] < 257 * MIB


def increment(array):
    array += 1
    return array[-1]


@isolated
def test_an_edit_in_place_behaves_the_same_at_every_size():
    cowshm.install()
    with fork.Pool(1) as pool:
        for size in (5, 500_000, 50_000_000):
            for array in (np.zeros(size, "u1"), cowshm.zeros(size, "u1")):
                assert pool.apply(increment, [array]) == 1 and not array.any()


LOADER = """
import sys, cowshm
def create():
    array = cowshm.zeros(300 << 20, "u1")
    array[: 150 << 20] = 1
    print("loading", flush=True)
    sys.stdin.readline()
    array[150 << 20 :] = 1
    return array
print(cowshm.lookup_or_create("weights", create).all())
"""


def test_a_waiter_takes_over_from_a_killed_loader_and_nobody_sees_half(region):
    first = start_python(LOADER, env={"COWSHM_REGION": region.name})
    assert first.stdout.readline() == "loading\n"
    others = [start_python(LOADER, env={"COWSHM_REGION": region.name}) for _ in range(3)]
    while region.stats()["members"] < 5:
        time.sleep(0.01)
    first.kill()
    first.communicate()
    for other in others:
        print(file=other.stdin, flush=True)
    assert sorted(map(finish, others)) == ["True\n", "True\n", "loading\nTrue\n"]
    assert region.stats()["used"] < 301 * MIB


@isolated
def test_a_forwarded_array_is_still_there_for_a_late_worker():
    cowshm.install()
    first, second, last = (fork.SimpleQueue() for _ in range(3))

    def fan_out():
        array = second.get()
        for _ in range(4):
            last.put(array)

    def work():
        assert last.get().sum() == 32 * MIB

    early = [started(lambda: second.put(first.get())), started(fan_out)]
    early += [started(work) for _ in range(3)]
    array = cowshm.empty(32 * MIB, "u1")
    array[:] = 1
    first.put(array)
    del array
    joined(*early)
    assert cowshm.stats()["copied"] == 0 and cowshm.stats()["tickets"] == 1
    joined(started(work))
    assert cowshm.stats()["used"] == 0


@isolated
def test_300_mib_in_flight_take_no_room_in_dev_shm():
    cowshm.install()
    here, there = fork.Pipe()
    for value in range(3):
        there.send(np.full(100 * MIB, value, "u1"))
    arrays = [here.recv() for _ in range(3)]
    with open("/proc/self/maps") as lines:
        spans = [line.split()[0].split("-") for line in lines if " /dev/shm/" in line]
    assert sum(int(end, 16) - int(start, 16) for start, end in spans) < MIB
    assert [array[-1] for array in arrays] == [0, 1, 2] and cowshm.stats()["used"] >= 300 * MIB


@isolated
def test_200_000_small_arrays_need_no_descriptors_mappings_or_pages():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    cowshm.install()
    here, there = fork.Pipe()

    def send():
        for start in range(0, 200_000, 100):
            there.send([np.full(8, i) for i in range(start, start + 100)])

    child = started(send)
    before = descriptors(), mappings(), memory("Rss")
    kept = [array for _ in range(2000) for array in here.recv()]
    assert descriptors() == before[0] and mappings() - before[1] < 200
    assert (memory("Rss") - before[2]) / len(kept) < 1024
    assert all(array[7] == i for i, array in enumerate(kept))
    joined(child)


@isolated
def test_what_a_child_sent_arrives_after_it_has_exited():
    cowshm.install()
    queue = fork.Queue()
    joined(started(lambda: [queue.put(np.full(100_000, i)) for i in range(50)]))
    assert [int(queue.get().mean()) for _ in range(50)] == list(range(50))


def test_a_readers_exit_and_a_deleted_name_disturb_nobody(region):
    cowshm.publish("x", np.ones(MIB), region=region)
    view = cowshm.lookup("x", region=region)[::2]
    run_python("import cowshm, sys; cowshm.lookup('x', region=sys.argv[1])[:] = 0", region.name)
    assert cowshm.lookup("x", region=region).all()
    cowshm.unpublish("x", region=region)
    region.trim()
    assert view.all()


def test_killed_producers_and_consumers_leave_the_full_budget():
    region = cowshm.Region(limit=64 * MIB)

    def produce(queue):
        kept = cowshm.empty(24 * MIB, "u1", region=region)
        queue.put([kept, cowshm.empty(24 * MIB, "u1", region=region)])
        die()

    def consume(queue):
        kept = queue.get()
        assert len(kept) == 2
        die()

    with cowshm.Queue(region=region) as queue:
        for _ in range(20):
            joined(started(produce, queue), started(consume, queue), status=-9)


def read_all(records, results, done):
    private = memory("Anonymous")
    assert all(int(record) == i for i, record in enumerate(records))
    results.put(memory("Anonymous") - private)
    done.wait()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated
def test_four_workers_read_200_000_strings_in_one_copy(method):
    context = multiprocessing.get_context(method)
    records = cowshm.SharedList(f"{i:1024}" for i in range(200_000))
    results, done = context.Queue(), context.Event()
    workers = [started(read_all, records, results, done, context=context) for _ in range(4)]
    private = sum(results.get() for _ in workers)
    assert cowshm.stats()["committed"] + private < 1.15 * 200_000 * 1024
    done.set()
    joined(*workers)


def test_64_workers_fill_their_slices_of_one_array(region):
    array = cowshm.zeros((64, 10_000), "i4", region=region, shared_writes=True)
    counts = cowshm.PendingCounts([64], region=region)

    def fill(row):
        array[row] = row + 1
        counts.decrement()

    workers = [started(fill, row) for row in range(64)]
    counts.wait(timeout=60)
    assert (array == np.arange(1, 65)[:, None]).all()
    joined(*workers)


def test_a_large_pinned_array_costs_its_size_and_is_given_back(region):
    array = cowshm.empty(1025 * MIB, "u1", region=region, pinned=True)
    assert array.nbytes <= region.stats()["pinned"] < 1.01 * array.nbytes
    del array
    region.trim()
    assert region.stats()["pinned"] == 0
