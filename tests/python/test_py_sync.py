# SPDX-License-Identifier: LGPL-2.1-or-later
"""Queues, pending counts, and interrupting waits."""

import multiprocessing
import os
import queue as std_queue
import signal
import threading

import numpy as np
import pytest
from processes import METHODS, MIB, die, isolated, joined, start_python, started

import cowshm
from cowshm import InputState, Node, NodeState


def test_put_snapshots_before_it_returns(region):
    with cowshm.Queue(region=region) as queue:
        for array in (np.zeros(MIB), cowshm.zeros(MIB, region=region)):
            for step in range(5):
                array[step] = 1
                queue.put({"array": array})
            assert [queue.get()["array"].sum() for _ in range(5)] == [1, 2, 3, 4, 5]


def test_a_queue_is_bounded_and_times_out_like_the_standard_one():
    queue = cowshm.Queue(2)
    for call in (queue.get_nowait, lambda: queue.get(timeout=0.06)):
        with pytest.raises(std_queue.Empty):
            call()
    assert queue.empty()
    queue.put(1)
    queue.put_nowait(2)
    with pytest.raises(std_queue.Full):
        queue.put(3, timeout=0.01)
    assert queue.full() and queue.qsize() == 2 and [queue.get(), queue.get()] == [1, 2]
    with pytest.raises(ValueError, match="timeout"):
        queue.get(timeout=-1)
    queue.close()
    with pytest.raises(ValueError, match="closed"):
        queue.put(1)


def raise_inside_with(queue):
    with queue.producer() as output:
        output.put(1)
        raise RuntimeError("expected")


def raise_without_with(queue):
    output = queue.producer()
    output.put(1)
    raise RuntimeError("expected")


def exit_with_an_error(queue):
    with queue.producer() as output:
        output.put(1)
        raise SystemExit(1)


def abort(queue):
    output = queue.producer()
    output.put(1)
    output.abort()


def be_killed(queue):
    with queue.producer() as output:
        output.put(1)
        die()


def return_without_closing(queue):
    queue.producer().put(2)


@pytest.mark.parametrize(
    "fail", [raise_inside_with, raise_without_with, exit_with_an_error, abort, be_killed]
)
def test_a_failed_producer_is_reported_at_the_end_of_its_stream_alone(region, fail):
    queue = cowshm.Queue(role="consumer", region=region)
    started(fail, queue).join()
    assert queue.get() == 1
    for _ in range(2):
        with pytest.raises(cowshm.ProducerDiedError):
            list(queue)
    joined(started(return_without_closing, queue))
    assert list(queue) == [2]
    assert list(queue.consumer()) == []


def test_a_script_that_raises_with_a_producer_open_has_failed(region):
    queue = cowshm.Queue("queue", role="consumer", region=region)
    code = "import sys, cowshm; q = cowshm.Queue('queue', role='producer', region=sys.argv[1]); 1/0"
    start_python(code, region.name).communicate()
    with pytest.raises(cowshm.ProducerDiedError):
        list(queue)


def test_bad_queues_are_refused(region):
    cowshm.publish("taken", 1, region=region)
    with pytest.raises(TypeError, match="taken"):
        cowshm.Queue("taken", region=region)
    with pytest.raises(ValueError, match="maxsize"):
        cowshm.Queue(maxsize=0)
    with pytest.raises(ValueError, match="role"):
        cowshm.Queue(role="both")
    with pytest.raises(PermissionError):
        cowshm.Queue(role="consumer").put(1)


def test_an_anonymous_queue_goes_with_its_items(region):
    cowshm.Queue(region=region).put(np.ones(MIB))
    assert region.names() == [] and region.stats()["used"] == 0


def produce(queue, counts, count):
    with queue.producer() as output:
        for i in range(count):
            output.put(np.full(50_000, i))
    counts.decrement()


@pytest.mark.parametrize("method", METHODS)
@isolated
def test_queues_and_counts_pass_to_children(method):
    queue, counts = cowshm.Queue(maxsize=3, role="consumer"), cowshm.PendingCounts([1])
    child = started(produce, queue, counts, 20, context=multiprocessing.get_context(method))
    assert [array[-1] for array in queue] == list(range(20))
    assert counts.wait(timeout=60).state == NodeState.READY
    with pytest.raises(EOFError):
        queue.get()
    joined(child)


def test_a_consumer_learns_that_its_producer_died(region):
    queue = cowshm.Queue("work", role="consumer", region=region)

    def crash():
        output = cowshm.Queue("work", region=region)
        output.put("last words")
        die()

    joined(started(crash), status=-9)
    items = iter(queue)
    assert next(items) == "last words"
    with pytest.raises(cowshm.ProducerDiedError):
        next(items)


@pytest.mark.parametrize("largest", [5, 15])
def test_counts_move_through_their_states(region, largest):
    counts = cowshm.PendingCounts([largest, 1], "graph", region=region)
    assert len(counts) == 2 and counts.mark_live().pending == largest - 1
    counts.set(0, 5)
    assert counts.activate()[:2] == (4, 0) and counts.activate(dead=True)[:2] == (3, 1)
    clone = counts.clone()
    assert counts.increment_dead().dead == 2
    with pytest.raises(ValueError):
        counts.decrement(0, 4)
    with pytest.raises(PermissionError):
        counts.start()
    with pytest.raises(TimeoutError):
        counts.wait(timeout=0.01)
    assert cowshm.PendingCounts.open("graph", region=region).decrement(0, 3).became_ready
    counts.start()
    counts.complete()
    assert counts.wait(state=NodeState.COMPLETED).state is NodeState.COMPLETED
    assert clone.get() == (3, 1, NodeState.NOT_READY, False)
    for node in (2, -1, 1 << 32):
        with pytest.raises(ValueError):
            counts.get(node)
    with pytest.raises(FileExistsError):
        cowshm.PendingCounts([1], "graph", region=region)


def test_the_claim_of_a_killed_worker_counts_as_dead():
    with cowshm.PendingCounts([Node(2, claimable=True)]) as counts:
        joined(started(lambda: (counts.claim(0, 1), die())), status=-9)
        counts.deliver(0, 0)
        assert counts.wait(timeout=60).dead == 1
        assert [counts.input(0, i) for i in (0, 1)] == [InputState.DELIVERED, InputState.DEAD]


@isolated
def test_ctrl_c_interrupts_every_wait_and_other_threads_run_meanwhile():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    full, claimed = cowshm.Queue(1), threading.Event()
    full.put(0)

    def hang():
        claimed.set()
        threading.Event().wait()

    threading.Thread(target=cowshm.lookup_or_create, args=("slow", hang), daemon=True).start()
    claimed.wait()
    waits = [
        cowshm.Queue().get,
        lambda: full.put(1),
        cowshm.PendingCounts([1]).wait,
        lambda: cowshm.lookup("absent", timeout=None),
        lambda: cowshm.lookup_or_create("slow", list),
    ]
    # The second lands on another thread, so it cuts no sleep short.
    for interrupt in (lambda: os.kill(os.getpid(), 2), lambda: signal.raise_signal(2)):
        for wait in waits:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.03, interrupt).start()
                wait()
