# SPDX-License-Identifier: LGPL-2.1-or-later
"""Dask distributed on two stand-in hosts: workers 0 and 1 are on one, and 2 to 5 on the other."""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import pytest
from processes import MIB, PATIENCE, memory

import cowshm

SIZE = 32 * MIB
HOSTS = [0, 0, 1, 1, 1, 1]


class Cluster:
    def __init__(self, client, folders):
        self.client, self.folders = client, folders
        names = client.run(lambda dask_worker: dask_worker.name)
        self.workers = sorted(names, key=names.get)
        self.pids = [client.run(os.getpid)[worker] for worker in self.workers]

    def received(self, workers):
        counts = self.client.run(lambda dask_worker: dask_worker.received, workers=workers)
        return sum(counts.values())

    def on(self, worker, function, *arguments):
        return self.client.submit(function, *arguments, workers=[worker], pure=False)

    def copies(self, host):
        tool = Path(cowshm.__file__).parents[2] / "cowshm"
        env = os.environ | {"COWSHM_DIR": self.folders[host]}
        regions = json.loads(subprocess.check_output([tool, "ls", "--json"], env=env))["regions"]
        return sum(region["name"].startswith("dask-") for region in regions)

    def wait_for_no_copies(self):
        until(lambda: self.copies(0) == self.copies(1) == 0)


def until(condition):
    deadline = time.monotonic() + PATIENCE / 4
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as top:
        folders = [tempfile.mkdtemp(dir=top) for _ in range(2)]
        env = {key: value for key, value in os.environ.items() if key != "COWSHM_REGION"}
        env |= {"PYTHONPATH": str(Path(cowshm.__file__).parents[1]), "TMPDIR": top}
        env["DASK_LOGGING__DISTRIBUTED"] = "warning"
        # It would drop the copies that no task needs, at any time.
        env["DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__START"] = "False"
        script = Path(__file__).with_name("dask_hosts.py")
        command = [sys.executable, script, *(folders[host] for host in HOSTS)]
        with subprocess.Popen(
            command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True
        ) as process:
            try:
                with distributed.Client(process.stdout.readline().strip()) as client:
                    client.wait_for_workers(len(HOSTS), PATIENCE)
                    client.register_plugin(cowshm.dask.Plugin(MIB))
                    yield Cluster(client, folders)
            finally:
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("broadcast", [True, False])
def test_a_value_crosses_once_for_each_host_and_is_held_once(cluster, broadcast):
    workers, array = cluster.workers, np.arange(SIZE // 8)
    received = [cluster.received(workers[:2]), cluster.received(workers[2:])]
    private = sum(memory("Anonymous", pid) for pid in cluster.pids)
    data = cluster.client.scatter(array, None if broadcast else workers[:1], broadcast, hash=False)
    sums = [cluster.on(worker, np.sum, data) for worker in workers]
    assert cluster.client.gather(sums) == [array.sum()] * len(workers)
    for host, before in zip((workers[:2], workers[2:]), received, strict=True):
        assert SIZE < cluster.received(host) - before < SIZE + MIB
    assert cluster.copies(0) == cluster.copies(1) == 1
    until(lambda: sum(memory("Anonymous", pid) for pid in cluster.pids) - private < SIZE)

    cluster.on(workers[2], lambda x: x.fill(0), data).result()
    sums = [cluster.on(worker, np.sum, data).result() for worker in workers[1:4]]
    assert sums == [array.sum(), 0, array.sum()]
    del data
    cluster.wait_for_no_copies()


def test_values_of_other_kinds_arrive_and_a_reused_key_has_its_new_value(cluster):
    column = np.arange(MIB // 4)
    values = [pd.DataFrame({"x": column, "text": column.astype("U6")}), bytes(2 * MIB)]
    values += [{"a": column[::-2], "b": [column.astype("M8[s]"), None]}, column, column + 1]
    for value in values:
        data = cluster.client.scatter({"key": value}, cluster.workers[:1])["key"]
        texts = [cluster.on(worker, repr, data) for worker in cluster.workers]
        assert cluster.client.gather(texts) == [repr(value)] * len(texts)
        assert repr(data.result()) == repr(value)
        del data, texts
        until(
            lambda: not any(cluster.client.run(lambda dask_worker: len(dask_worker.data)).values())
        )
    cluster.wait_for_no_copies()


def test_a_worker_without_the_plugin_gets_the_bytes(cluster):
    async def remove(dask_worker):
        await dask_worker.plugin_remove("cowshm")

    cluster.client.run(remove, workers=cluster.workers[1:2])
    data = cluster.on(cluster.workers[0], np.ones, MIB)
    assert cluster.on(cluster.workers[1], np.sum, data).result(PATIENCE) == MIB
    cluster.client.register_plugin(cowshm.dask.Plugin(MIB))


def test_a_worker_that_is_short_of_descriptors_gets_the_bytes(cluster):
    def limit(soft):
        before, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft or len(os.listdir("/dev/fd")) + 9, hard))
        return before

    short = cluster.workers[2]
    before = cluster.client.run(limit, None, workers=[short])[short]
    data = cluster.on(cluster.workers[0], np.ones, MIB)
    assert cluster.on(short, np.sum, data).result(PATIENCE) == MIB and cluster.copies(1) == 0
    cluster.client.run(limit, before, workers=[short])


def test_others_go_on_when_the_worker_that_fetches_is_stopped_or_killed(cluster):
    def stall():
        cowshm.dask._Frames.store = lambda *arguments: os.kill(os.getpid(), signal.SIGSTOP)

    def tire_soon(dask_worker):
        dask_worker.plugins["cowshm"].timeout = 0.1

    workers, array = cluster.workers, np.arange(SIZE // 8)
    cluster.wait_for_no_copies()
    cluster.client.run(stall, workers=workers[2:3])
    data = cluster.client.scatter(array, workers[:1], hash=False)
    doomed = cluster.on(workers[2], np.sum, data)
    until(lambda: ") T " in Path(f"/proc/{cluster.pids[2]}/stat").read_text())
    cluster.client.run(tire_soon, workers=workers[5:])
    assert cluster.on(workers[5], np.sum, data).result(PATIENCE) == array.sum()
    # The others might fetch from it, and so make it a holder.
    os.kill(cluster.pids[5], signal.SIGKILL)
    until(lambda: workers[5] not in cluster.client.nthreads())
    workers = workers[:5]
    received = cluster.received(workers[3:])
    sums = [cluster.on(worker, np.sum, data) for worker in workers[3:]]
    time.sleep(0.3)
    assert not any(total.done() for total in sums)
    os.kill(cluster.pids[2], signal.SIGKILL)
    assert [total.result(PATIENCE) for total in sums] == [array.sum()] * 2
    assert cluster.received(workers[3:]) - received < SIZE + MIB

    for pid in cluster.pids[3:5]:
        assert cluster.copies(1) == 1
        os.kill(pid, signal.SIGKILL)
    until(lambda: cluster.copies(1) == 0)
    assert cluster.on(workers[1], np.sum, data).result(PATIENCE) == array.sum()
    doomed.cancel()
