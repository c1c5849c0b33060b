# SPDX-License-Identifier: LGPL-2.1-or-later
"""dask_hosts.py FOLDER...: a scheduler on loopback, and a worker for each folder.

Workers with different folders cannot find each other's regions, as on different hosts. It prints
the scheduler's address. Each worker counts the bytes that it reads, in its attribute `received`.
"""

import asyncio
import os
import sys

import distributed
import distributed.comm.tcp
import pandas  # noqa: F401 (once, for all the workers)

LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


async def work(address, name):
    worker = distributed.Worker(address, name=name, nthreads=1, memory_limit=0, **LOOPBACK)
    worker.received, read = 0, distributed.comm.tcp.read_bytes_rw

    def counting(stream, size):
        worker.received += size
        return read(stream, size)

    distributed.comm.tcp.read_bytes_rw = counting
    async with worker:
        await worker.finished()


async def schedule(pipes):
    async with distributed.Scheduler(port=0, **LOOPBACK) as scheduler:
        for pipe in pipes:
            os.write(pipe, scheduler.address.encode())
        print(scheduler.address, flush=True)
        await scheduler.finished()


if __name__ == "__main__":
    pipes = []
    for index, folder in enumerate(sys.argv[1:]):
        reader, writer = os.pipe()
        if not os.fork():
            os.environ["COWSHM_DIR"] = folder
            asyncio.run(work(os.read(reader, 100).decode(), f"worker {index}"))
            os._exit(0)
        pipes.append(writer)
    asyncio.run(schedule(pipes))
