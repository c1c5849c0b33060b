# SPDX-License-Identifier: LGPL-2.1-or-later
"""Round trips of an array between two Python processes, beside iceoryx2 and ZeroMQ.

Each side sends an array of its own, and gets the other's as an ndarray, whose last element it
checks. At 4 KiB the array is copied in; at 64 MiB a fresh one is taken, and only that element is
written. Contenders take turns, and each figure is a median.
"""

import ctypes
import multiprocessing
import os
import statistics
import tempfile
import time
from contextlib import ExitStack

import iceoryx2
import numpy as np
import zmq

import cowshm

SMALL, LARGE = 4 << 10, 64 << 20
ROUNDS = 9
fork = multiprocessing.get_context("fork")


def through_cowshm(put, get, size):
    def send_fresh(array):
        fresh = cowshm.empty(size, np.uint8)
        fresh[-1] = array[-1]
        put(fresh)

    return put if size == SMALL else send_fresh, lambda: get()[-1]


def queues(names, size, stack):
    there, back = (stack.enter_context(cowshm.Queue(name)) for name in names)
    stack.callback(there.unlink)
    return through_cowshm(there.put, back.get, size)


def topics(names, size, stack):
    there, back = (stack.enter_context(cowshm.Topic(name)) for name in names)
    stack.callback(there.unlink)
    return through_cowshm(there.publish, back.subscribe().get, size)


def iceoryx2_polling(names, size, stack):
    memory = ctypes.c_uint8 * size

    class Payload(ctypes.Structure):
        _fields_ = (("bytes", memory),)

    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
    there, back = (
        node.service_builder(iceoryx2.ServiceName.new(os.path.basename(name)))
        .publish_subscribe(Payload)
        .max_subscribers(1)
        .open_or_create()
        for name in names
    )
    publisher, subscriber = there.publisher_builder().create(), back.subscriber_builder().create()
    stack.callback(lambda: (publisher.delete(), subscriber.delete(), node))

    def send(array):
        sample = publisher.loan_uninit()
        if size == SMALL:
            np.frombuffer(memory.from_address(sample.payload_ptr), np.uint8)[:] = array
        else:
            np.frombuffer(memory.from_address(sample.payload_ptr), np.uint8)[-1] = array[-1]
        sample.assume_init().send()

    def receive():
        while (sample := subscriber.receive()) is None:
            pass
        return np.frombuffer(memory.from_address(sample.payload_ptr), np.uint8)[-1]

    return send, receive


def zeromq(names, size, stack):
    context = stack.enter_context(zmq.Context())
    there, back = (stack.enter_context(context.socket(kind)) for kind in (zmq.XPUB, zmq.SUB))
    there.bind(f"ipc://{names[0]}")
    back.connect(f"ipc://{names[1]}")
    back.subscribe(b"")
    there.recv()
    copy = size == SMALL
    return (
        lambda array: there.send(array, copy=copy),
        lambda: np.frombuffer(back.recv(copy=copy), np.uint8)[-1],
    )


def side(way, names, size, count, first, barrier, result):
    array = np.zeros(size, np.uint8)
    with ExitStack() as stack:
        send, receive = way(names, size, stack)
        for trips in count // 4 + 1, count:
            barrier.wait()
            start = time.perf_counter()
            for trip in range(trips):
                if not first:
                    assert receive() == trip & 255
                array[-1] = trip & 255
                send(array)
                if first:
                    assert receive() == trip & 255
        if first:
            result.value = (time.perf_counter() - start) / count
        barrier.wait()


def round_trip(way, size, count):
    barrier, result = fork.Barrier(2, timeout=60), fork.Value("d")
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{folder}/{os.path.basename(folder)}-{end}" for end in "ab"]
        sides = [
            fork.Process(target=side, args=(way, ends, size, count, ends is names, barrier, result))
            for ends in (names, names[::-1])
        ]
        for process in sides:
            process.start()
        for process in sides:
            process.join()
            assert process.exitcode == 0
    return result.value


def compare(title, size, counts):
    times = {way: [] for way in counts}
    for _ in range(ROUNDS):
        for way, count in counts.items():
            times[way].append(round_trip(way, size, count) * 1e6)
    print(f"{title}, us: median (least to most)")
    for way, values in times.items():
        median = statistics.median(values)
        print(f"  {way.__name__:20}{median:10.1f}  ({min(values):.1f} to {max(values):.1f})")
    return {way: statistics.median(values) for way, values in times.items()}


def at_least(what, measured, target):
    verdict = "met" if measured >= target else "MISSED"
    print(f"  {what:44}{measured:6.2f}  (at least {target}: {verdict})", flush=True)


if __name__ == "__main__":
    cowshm.default_region()
    small = compare(
        "4 KiB", SMALL, {queues: 10000, topics: 10000, iceoryx2_polling: 10000, zeromq: 1000}
    )
    for ours in queues, topics:
        ratio = small[iceoryx2_polling] / small[ours]
        at_least(f"{ours.__name__}: iceoryx2's time over ours", ratio, 1.5)
    large = compare("64 MiB", LARGE, {topics: 1000, iceoryx2_polling: 1000, zeromq: 1})
    at_least("topics: iceoryx2's time over ours", large[iceoryx2_polling] / large[topics], 1)
