# SPDX-License-Identifier: LGPL-2.1-or-later
"""await and async for, under asyncio's own loop and uvloop."""

import asyncio
import os
import queue as std_queue
import random
import signal
import threading
import time

import numpy as np
import pytest
from processes import PATIENCE, descriptors, die, joined, run_python, started

import cowshm
from cowshm import Node, NodeState


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    factory = pytest.importorskip(request.param).new_event_loop

    def run(main):
        with asyncio.Runner(loop_factory=factory) as runner:
            return runner.run(asyncio.wait_for(main(), PATIENCE))

    return run


async def waiting(coroutine):
    """A task that has had the time to begin its wait, and is in it."""
    task = asyncio.ensure_future(coroutine)
    await asyncio.sleep(0.005)
    assert not task.done()
    return task


async def everything(iterable):
    return [item async for item in iterable]


def threads():
    return len(os.listdir("/proc/self/task"))


def produce(queue, count):
    async def main():
        with queue.producer() as output:
            for step in range(count):
                await output.put_async(np.full(100, step))

    asyncio.run(main())


def test_items_pass_through_a_narrow_queue_in_order_until_its_end(run, region):
    with cowshm.Queue(2, role="consumer", region=region) as queue:
        child = started(produce, queue, 200)
        assert [item[0] for item in run(lambda: everything(queue))] == list(range(200))
        joined(child)


def test_each_subscriber_gets_every_item_and_writes_to_its_own(run, region):
    async def draw(subscription):
        seen = []
        async for frame in subscription:
            seen.append(frame.sum())
            frame[:] = -1
        return seen

    async def main():
        with cowshm.Topic(region=region) as topic:
            drawing = asyncio.gather(*[draw(topic.subscribe(1)) for _ in range(3)])
            with topic.publisher() as output:
                for step in range(20):
                    await output.publish_async(np.full(10_000, step))
            return await drawing

    assert run(main) == [[step * 10_000 for step in range(20)]] * 3


def send_and_die(target):
    if isinstance(target, cowshm.Topic):
        target.publish("last words")
    else:
        output = target.producer()
        output.put("last words")
    die()


@pytest.mark.parametrize("sort", ["queue", "topic"])
def test_a_killed_sender_ends_the_stream_with_an_error(run, region, sort):
    async def main():
        assert await anext(aiter(source)) == "last words"
        with pytest.raises(cowshm.ProducerDiedError):
            await everything(source)

    if sort == "queue":
        source = target = cowshm.Queue(role="consumer", region=region)
    else:
        source = (target := cowshm.Topic(region=region)).subscribe()
    with target, source:
        child = started(send_and_die, target)
        run(main)
        joined(child, status=-signal.SIGKILL)


def test_a_name_s_versions_are_awaited_and_iterated(run, region):
    async def main():
        first = await waiting(cowshm.lookup_newer_async("weights", region=region))
        joined(started(lambda: cowshm.publish("weights", 0, region=region)))
        value, version = await first
        assert value == 0
        stream = cowshm.versions("weights", version, region=region)
        for step in range(1, 4):
            (await waiting(anext(stream))).cancel()
            following = await waiting(anext(stream))
            cowshm.publish("weights", step, region=region)
            assert await following == (step, version + step)
        with pytest.raises(TimeoutError, match="waiting for 'weights'"):
            await cowshm.lookup_newer_async("weights", version + 3, region=region, timeout=0.01)

    run(main)


def claim_and_die(counts):
    counts.claim(1, 0)
    die()


def test_nodes_are_awaited_and_come_as_they_get_ready(run, region):
    async def main():
        completed = await waiting(counts.wait_async(2, state=NodeState.COMPLETED))
        stream = counts.as_reached()
        step = await waiting(anext(stream))
        counts.decrement(2)
        assert (await step)[0] == 2
        step = await waiting(anext(stream))
        joined(started(claim_and_die, counts), status=-signal.SIGKILL)
        assert await step == (1, (0, 1, NodeState.READY, True))
        rest = await waiting(everything(stream))
        for node in [0, *range(3, len(counts))]:
            counts.decrement(node)
        assert sorted(node for node, _ in await rest) == [0, *range(3, 2000)]
        counts.start(2)
        counts.complete(2)
        assert (await completed).state == NodeState.COMPLETED
        with pytest.raises(ValueError, match="no node 2000"):
            await counts.wait_async(2000)

    with cowshm.PendingCounts([1, Node(1, claimable=True), *[1] * 1998], region=region) as counts:
        run(main)


def test_cancelling_at_any_turn_of_the_loop_loses_and_repeats_nothing(run, region):
    chance = random.Random(1)

    async def cut_short(coroutine, meanwhile):
        task = asyncio.ensure_future(coroutine)
        for action in (meanwhile, task.cancel):
            for _ in range(chance.randrange(6)):
                await asyncio.sleep(0)
            action()
        await asyncio.wait([task])
        return task

    async def main():
        outcomes = set()
        for step in range(150):
            task = await cut_short(queue.get_async(), lambda step=step: queue.put(step))
            assert (queue.get_nowait() if task.cancelled() else task.result()) == step
            outcomes.add(("get", task.cancelled()))
            queue.put("in the way")
            task = await cut_short(queue.put_async(step), queue.get_nowait)
            assert task.cancelled() or queue.get_nowait() == step
            assert queue.empty()
            outcomes.add(("put", task.cancelled()))
        assert len(outcomes) == 4

    with cowshm.Queue(1, region=region) as queue:
        run(main)


def test_many_tasks_share_one_descriptor_and_one_thread_and_are_served_in_order(run, region):
    async def main():
        before = descriptors(), threads()
        tasks = [asyncio.ensure_future(queue.get_async()) for _ in range(300)]
        for _ in range(5):
            await asyncio.sleep(0.02)
        assert descriptors() <= before[0] + 1 and threads() <= before[1] + 1
        tasks.pop(0).cancel()
        for step in range(299):
            queue.put(step)
        assert await asyncio.gather(*tasks) == list(range(299))
        held = descriptors()
        queue.close()
        assert descriptors() == held - 1

    with cowshm.Queue(region=region) as queue:
        run(main)


def test_timeouts_and_closing_end_a_wait(run, region):
    async def main():
        for timeout in (0, 0.01):
            with pytest.raises(std_queue.Empty, match="waiting for an item"):
                await queue.get_async(timeout)
        await queue.put_async(1, 0)
        with pytest.raises(std_queue.Full, match="waiting for room"):
            await queue.put_async(2, 0.01)
        for call in (queue.get_async(-1), queue.put_async(2, float("nan"))):
            with pytest.raises(ValueError, match="timeout"):
                await call
        tasks = [await waiting(queue.put_async(2)) for _ in range(2)]
        queue.close()
        for task in tasks:
            with pytest.raises(ValueError, match="closed"):
                await task

    with cowshm.Queue(1, region=region) as queue:
        run(main)


def test_a_queue_that_is_never_empty_does_not_starve_the_loop(run, region):
    async def spin():
        deadline = time.monotonic() + 10
        async for item in queue:
            queue.put(item)
            assert time.monotonic() < deadline

    async def main():
        queue.put(1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(spin(), 0.02)

    with cowshm.Queue(region=region) as queue:
        run(main)


def test_one_queue_serves_loops_in_two_threads_and_in_a_forked_child(run, region):
    got = []

    def take():
        got.append(asyncio.run(queue.get_async(PATIENCE)))

    async def main():
        task = await waiting(queue.get_async())
        (thread := threading.Thread(target=take)).start()
        for step in range(2):
            queue.put(step)
        got.append(await task)
        thread.join()

    with cowshm.Queue(region=region) as queue:
        run(main)
        assert sorted(got) == [0, 1]
        child = started(take)
        time.sleep(0.05)
        queue.put(2)
        joined(child)
        assert queue.empty()


def test_importing_the_package_does_not_import_asyncio():
    run_python("import sys, cowshm; assert 'asyncio' not in sys.modules")
