# SPDX-License-Identifier: LGPL-2.1-or-later
"""publish() and lookup() beside put() and get() of Ray's object store.

Ray's servers listen on every address and take work from anybody. So this runs itself in a network
namespace that has only loopback, and refuses to run anywhere else.

Each object replaces the one before, so both stores reuse warm memory. A get ends when the last
element has been read. Another process times its own get, so no message is counted.
"""

import fcntl
import functools
import os
import socket
import statistics
import struct
import sys
import tempfile
import time

import numpy as np
from python_package import MIB, Job, timed

import cowshm

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# Sizes, with the repeats in a turn and the target.
SIZES = ((MIB, 200, 10), (256 * MIB, 5, 2))
ROUNDS = 7
COLUMNS = ("put", "get", "both", "another's get")


def isolate():
    if sys.argv[1:] != ["--isolated"]:
        as_root = ["--map-root-user"] if os.geteuid() else []
        os.execvp("unshare", ["unshare", "--net", *as_root, sys.executable, __file__, "--isolated"])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this network namespace has more than loopback")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def timed_get(get, key):
    start = time.perf_counter()
    last = get(key)[-1]
    return time.perf_counter() - start, last


def turn(put, get, get_elsewhere, array, repeats):
    """Medians by column."""
    rows, key = [], None
    for count in range(2 * repeats):
        array[-1] = count
        start = time.perf_counter()
        key = put(array)
        putting = time.perf_counter() - start
        getting, last = timed_get(get, key) if count < repeats else get_elsewhere(key)
        assert last == count
        rows.append((putting, getting, putting + getting))
    here, there = (zip(*part, strict=True) for part in (rows[:repeats], rows[repeats:]))
    return [*map(statistics.median, here), statistics.median(list(there)[1])]


def publish(array):
    cowshm.publish("x", array)
    return "x"


def compare(stores):
    for size, repeats, target in SIZES:
        array = np.ones(size // 8, "i8")
        arrays = dict.fromkeys(stores, array) | {"cowshm, from the region": cowshm.share(array)}
        turns = {name: [] for name in stores}
        for _ in range(ROUNDS + 1):
            for name, store in stores.items():
                turns[name].append(turn(*store, arrays[name], repeats))
        times = {name: np.median(rows[1:], axis=0) for name, rows in turns.items()}
        print(f"{f'{size // MIB} MiB, us':26}", *(f"{column:>18}" for column in COLUMNS))
        for name, row in times.items():
            cells = zip(1e6 * row, times["Ray"] / row, strict=True)
            print(f"  {name:24}", *(f"{us:10.1f}{ratio:7.1f}x" for us, ratio in cells))
        warm = array.copy()
        copying = timed(functools.partial(np.copyto, warm, array), repeats)
        print(f"  {'one thread, a warm copy':24} {1e6 * copying:10.1f}")
        ratio = (times["Ray"] / times["cowshm"])[COLUMNS.index("both")]
        verdict = "met" if ratio >= target else "MISSED"
        print(f"  put and get of an ordinary array: {ratio:.2f}x (at least {target}: {verdict})")


def main():
    isolate()
    # No statistics, and no search for this host's address.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    cowshm.stats()
    other = Job(lambda: lambda key: timed_get(cowshm.lookup, key))
    import ray

    # A dashboard that is off still has a process, which asks the clouds' metadata services.
    assert ray._private.node.Node.start_api_server
    ray._private.node.Node.start_api_server = lambda *_, **__: None

    @ray.remote
    class Other:
        def get(self, keys):
            return timed_get(ray.get, keys[0])

    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOME"] = folder
        options = {"include_dashboard": False, "object_store_memory": 2048 * MIB}
        ray.init("local", num_cpus=1, log_to_driver=False, _temp_dir=folder, **options)
        try:
            actor, ours = Other.remote(), (publish, cowshm.lookup, other)
            # In a list, or Ray would get it before the call.
            theirs = ray.put, ray.get, lambda key: ray.get(actor.get.remote([key]))
            print(f"Ray {ray.__version__}")
            compare({"Ray": theirs, "cowshm": ours, "cowshm, from the region": ours})
        finally:
            ray.shutdown()
            other.close()


if __name__ == "__main__":
    main()
