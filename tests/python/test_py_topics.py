# SPDX-License-Identifier: LGPL-2.1-or-later
"""Topics, and the short way that small arrays take through them and through queues."""

import multiprocessing
import os
import pickle
import queue
import signal

import numpy as np
import pytest
from processes import MIB, PATIENCE, die, fork, joined, started

import cowshm


def draw(topic, number, ready, results):
    with topic.subscribe(2) as frames:
        ready.put(None)
        seen = []
        for item in frames:
            seen.append((item["step"], int(item["frame"].sum())))
            item["frame"][:] = number
    results.put(seen)


def test_every_subscriber_gets_every_item_and_writes_to_its_own(region):
    topic, ready, results = cowshm.Topic(region=region), cowshm.Queue(), cowshm.Queue()
    readers = [started(draw, topic, 7 + i, ready, results) for i in range(2)]
    spawn = multiprocessing.get_context("spawn")
    readers.append(started(draw, topic, 9, ready, results, context=spawn))
    for _ in readers:
        ready.get(timeout=PATIENCE)
    frame = cowshm.zeros(MIB, "u1", region=region)
    for step in range(20):
        frame[step] = 1
        topic.publish({"step": step, "frame": frame})
    topic.close()
    for _ in readers:
        assert results.get(timeout=PATIENCE) == [(step, step + 1) for step in range(20)]
    joined(*readers)
    for named in topic, ready, results:
        named.unlink()


def test_an_item_is_stored_once(region):
    with cowshm.Topic(region=region) as topic:
        subscriptions = [topic.subscribe() for _ in range(4)]
        topic.publish(np.ones(4 * MIB, "u1"))
        arrays = [subscription.get() for subscription in subscriptions]
        arrays[0][0] = 5
        assert [array[0] for array in arrays] == [5, 1, 1, 1]
        assert 4 * MIB <= region.stats()["used"] < 5 * MIB


def test_falling_behind_makes_the_publisher_wait_or_is_counted():
    with cowshm.Topic(history=2) as topic:
        every, latest = topic.subscribe(3), topic.subscribe(1, drop=True)
        with pytest.raises(queue.Empty) as kept:
            every.get(timeout=0.01)
        for number in range(3):
            topic.publish(number)
        with pytest.raises(queue.Full, match=f"pid {os.getpid()} .* as far behind"):
            topic.publish(3, block=False)
        assert latest.stats() == {"depth": 1, "lag": 1, "dropped": 2, "position": 0}
        assert (every.get(), latest.get_nowait()) == (0, 2)
        every.close()  # at once, though a traceback has the frame of its get()
        assert kept.traceback and topic.stats()["subscribers"] == 1
        for number in range(3, 9):
            topic.publish(number, timeout=0)
        late = topic.subscribe(last=5)
        assert [late.get(), late.get(), latest.get()] == [7, 8, 8]
        assert topic.stats()["kept"] == 2
        with pytest.raises(ValueError, match="closed"):
            every.get()


def publish_and(topic, ending):
    with topic.publisher() as publisher:
        publisher.publish(ending.__name__)
        ending()


def finish():
    pass


def fail():
    raise SystemExit(1)


def test_a_subscription_learns_how_each_publisher_ended_and_goes_on_with_the_next():
    with cowshm.Topic() as topic, topic.subscribe() as subscription:
        for ending, status in (die, -signal.SIGKILL), (finish, 0), (fail, 1):
            joined(started(publish_and, topic, ending), status=status)
            assert subscription.get() == ending.__name__
            with pytest.raises(EOFError) as end:
                subscription.get(timeout=PATIENCE)
            assert isinstance(end.value, cowshm.ProducerDiedError) == bool(status)
            with pytest.raises(queue.Empty):
                subscription.get_nowait()


def test_a_forked_child_publishes_as_itself_and_inherits_no_subscription():
    def child(topic, subscription):
        topic.publish("child")
        assert topic.stats()["publishers"] == 2
        with pytest.raises(OSError, match="forked child"):
            subscription.get()

    with cowshm.Topic() as topic, topic.subscribe() as subscription:
        topic.publish("parent")
        joined(started(child, topic, subscription, context=fork))
        assert [subscription.get(), subscription.get()] == ["parent", "child"]


def test_an_unlinked_topic_works_and_bad_arguments_are_named():
    topic = cowshm.Topic(capacity=4)
    topic.unlink()
    subscription = topic.subscribe()
    topic.publish("still")
    assert subscription.get() == "still" and subscription.stats()["depth"] == 4
    for words, call in {
        "depth": lambda: topic.subscribe(5),
        "depth must": lambda: topic.subscribe(0),
        "last must": lambda: topic.subscribe(last=-1),
        "last 2": lambda: topic.subscribe(1, last=2),
        "history": lambda: cowshm.Topic(capacity=1, history=2),
        "capacity": lambda: cowshm.Topic(capacity=0),
    }.items():
        with pytest.raises(ValueError, match=words):
            call()
    with pytest.raises(TypeError, match="send the Topic"):
        pickle.dumps(subscription)
    with cowshm.Queue() as other, pytest.raises(TypeError, match="is a queue, not a topic"):
        cowshm.Topic(other.name)


def small_arrays():
    base = np.arange(24).reshape(2, 3, 4)
    yield from (base.astype(code) for code in "?bhilqBHILQefdFD")
    yield from (base.T, base[:, ::2], base[::-1], base[:0], base[0, 0, 0, ...], base[:1, :1].T)
    yield from (base.astype(">i4"), base.astype("M8[s]"), base.astype("U3"), base.astype(object))
    yield base.astype(np.dtype("f4", metadata={"unit": "m"}))
    yield np.broadcast_to(np.float32(2), (3, 2))
    yield np.frombuffer(bytes(range(33)), "f4", offset=1)
    yield np.ones((1,) * 20)
    yield np.ma.masked_less(base, 3)
    yield cowshm.share(base)


def test_small_arrays_arrive_equal_writable_and_apart():
    with cowshm.Topic() as topic, topic.subscribe() as subscription:
        for array in small_arrays():
            topic.publish(array)
            got = subscription.get()
            assert (type(got), got.dtype, got.shape) == (type(array), array.dtype, array.shape)
            assert (got.dtype.metadata or None) == array.dtype.metadata  # NumPy 1 unpickles {}.
            assert got.tolist() == array.tolist()
            assert got.flags.writeable and not np.shares_memory(got, array)


def test_a_small_shared_write_array_still_shares_its_writes():
    array = cowshm.zeros(8, shared_writes=True)
    with cowshm.Queue() as channel:
        channel.put(array[2:])
        channel.get()[0] = 1
    assert array[2] == 1
