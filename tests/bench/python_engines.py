# SPDX-License-Identifier: LGPL-2.1-or-later
"""joblib and Dask, with cowshm and without: python_engines.py [BENCHMARK ...]."""

import atexit
import multiprocessing
import os
import sys
import time
from pathlib import Path

import numpy as np
from python_package import GIB, MIB, Job, medians, report, timed

import cowshm


def corner(array, index):
    return array[index]


def joblib_work(installed):
    from joblib import Parallel, delayed
    from joblib.externals.loky import get_reusable_executor

    if installed:
        cowshm.install()
    large, small = np.ones(400 * MIB // 8), np.ones(100)
    rows, middling = np.ones((200, 2000)), np.ones(MIB // 16)
    shared = cowshm.share(large) if installed else large

    def run(array, count, **options):
        tasks = (delayed(corner)(array, i % 100) for i in range(count))
        assert Parallel(2, **options)(tasks) == [1] * count

    def each(parts):
        assert Parallel(2)(delayed(corner)(part, 0) for part in parts) == [1] * len(parts)

    works = {
        "a 400 MiB array to 16 short tasks": lambda: run(large, 16),
        "the same, with the array in the region": lambda: run(shared, 16),
        "20,000 tasks on 100 numbers": lambda: run(small, 20_000),
        "20,000 tasks with no array": lambda: run([1] * 100, 20_000),
        "20,000 tasks, each on a row of its own": lambda: each(rows.reshape(-1, 20)),
        "2,000 tasks, each on a column of its own": lambda: each(rows.T),
        "5,000 tasks on one array of 512 KiB": lambda: run(middling, 5000),
        "2,000 tasks on 100 numbers, one a batch": lambda: run(small, 2000, batch_size=1),
        "2,000 tasks with no array, one a batch": lambda: run([1] * 100, 2000, batch_size=1),
    }
    # A child of multiprocessing would end without loky's tidying up.
    works["exit"] = lambda: (get_reusable_executor(reuse=True).shutdown(), atexit._run_exitfuncs())
    return lambda name=None: timed(works[name]) if name else list(works)[:-1]


def joblib():
    jobs = {"loky": Job(joblib_work, False), "cowshm": Job(joblib_work, True)}
    print("targets: at least 3x with 400 MiB, and never slower on small tasks")
    for name in jobs["loky"]():
        turns = {label: lambda job=job, name=name: job(name) for label, job in jobs.items()}
        report(f"joblib, 2 workers: {name}", medians(turns, 7))
    for job in jobs.values():
        job("exit")
        job.close()


def proportional_memory(pids):
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").open()]
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:"))


def dask():
    from dask import config
    from distributed import Client, LocalCluster

    print("Dask: scatter 1 GiB to 4 workers, which each sum it (target: at most 1.15x)")
    # It would drop the copies that no task needs.
    config.set({"distributed.scheduler.active-memory-manager.start": False})
    array = np.ones(GIB // 8)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    options |= {"scheduler_kwargs": {"dashboard": False}, "threads_per_worker": 1}
    for name in ("stock", "cowshm.dask.Plugin"):
        with LocalCluster(n_workers=4, **options) as cluster, Client(cluster) as client:
            if name != "stock":
                client.register_plugin(cowshm.dask.Plugin())
            pids = client.run(os.getpid)
            before, start = proportional_memory(pids.values()), time.perf_counter()
            data = client.scatter(array, broadcast=True, hash=False)
            sums = [client.submit(np.sum, data, workers=[worker], pure=False) for worker in pids]
            assert client.gather(sums) == [array.size] * 4
            seconds = time.perf_counter() - start
            grown = proportional_memory(pids.values()) - before
            print(f"  {name:24}{seconds:8.2f} s, and the workers' PSS grows by {grown / GIB:.3f}x")


if __name__ == "__main__":
    chosen = {benchmark.__name__: benchmark for benchmark in (joblib, dask)}
    for name in sys.argv[1:] or chosen:
        process = multiprocessing.get_context("fork").Process(target=chosen[name])
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{name} failed")
