# SPDX-License-Identifier: LGPL-2.1-or-later
"""Python's waits, while another member is stopped inside the region's lock."""

import asyncio
import os
import queue as std_queue
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from processes import MIB, finish, start_python, started

import cowshm
from cowshm import _core, _region


def check_for_ever(region):
    while True:
        _region.resolve(region).check()


def is_locked(region):
    outer = _core.set_deadline(0)
    try:
        _region.resolve(region).check()
        return False
    except TimeoutError:
        return True
    finally:
        _core.set_deadline(outer)


@contextmanager
def stalled(region):
    """Gives the words that name the culprit."""
    peer = started(check_for_ever, region)
    try:
        while True:
            os.kill(peer.pid, signal.SIGSTOP)
            os.waitpid(peer.pid, os.WUNTRACED)
            if is_locked(region):
                break
            os.kill(peer.pid, signal.SIGCONT)
            peer.join(0.002)
        yield f"pid {peer.pid} "
    finally:
        peer.kill()
        peer.join()


def test_timeouts_hold_and_name_the_member_in_the_way(region):
    queue = cowshm.Queue(region=region)
    with stalled(region) as culprit:
        with pytest.raises(std_queue.Full, match=culprit):
            queue.put(np.ones(MIB), timeout=0.06)
        with pytest.raises(TimeoutError, match=culprit):
            cowshm.lookup_or_create("x", lambda: 1, region=region, timeout=0.06)
    assert cowshm.lookup_or_create("x", lambda: 2, region=region) == 2


def test_an_event_loop_goes_on_and_its_put_ends_once_the_member_is_gone(region):
    async def main():
        with stalled(region) as culprit:
            task = asyncio.ensure_future(queue.put_async(np.ones(MIB)))
            with pytest.raises(std_queue.Full, match=culprit):
                await queue.put_async(np.zeros(MIB), timeout=0.06)
            assert not task.done()
        await task

    queue = cowshm.Queue(region=region)
    asyncio.run(main())
    assert queue.get_nowait().all() and queue.empty()


def test_a_pipeline_and_lookups_go_on(region):
    queue = cowshm.Queue(region=region)
    cowshm.publish("weights", {"w": np.arange(MIB // 8)}, region=region)

    def step(value):
        queue.put({"images": np.full(MIB, value, "u1"), "labels": np.full(999, value)}, timeout=9)
        batch = queue.get(timeout=9)
        assert batch["images"][-1] == batch["labels"][-1] == value
        assert cowshm.lookup("weights", region=region)["w"][value] == value

    step(0)
    with stalled(region):
        for value in range(200):
            step(value)


@pytest.mark.parametrize(
    "call",
    [
        lambda region: cowshm.zeros(100, region=region),
        lambda region: cowshm.publish("x", np.ones(MIB), region=region),
        lambda region: cowshm.lookup_or_create("x", lambda: 1, region=region),
    ],
)
def test_ctrl_c_ends_a_wait_and_other_threads_run_meanwhile(region, call):
    with stalled(region), pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        call(region)


def test_exit_does_not_wait(region):
    code = """if 1:
        import sys, numpy, cowshm
        region = sys.argv[1]
        kept = cowshm.Queue(region=region), cowshm.share(numpy.ones(1 << 20), region=region)
        print(flush=True)
        sys.stdin.readline()"""
    process = start_python(code, _region.resolve(region).name)
    process.stdout.readline()
    with stalled(region):
        print(file=process.stdin, flush=True)
        finish(process)
