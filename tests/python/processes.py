# SPDX-License-Identifier: LGPL-2.1-or-later
"""Running test code in other processes, and reading what the kernel says of them."""

import functools
import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import cowshm

MIB = 1 << 20
PATIENCE = 120
METHODS = ["fork", "spawn", "forkserver"]
fork = multiprocessing.get_context("fork")


def start_python(code, *args, python=sys.executable, env=None, **options):
    """A new job: an interpreter with a region of its own, unless `env` names one."""
    clean = {key: value for key, value in os.environ.items() if key != "COWSHM_REGION"}
    return subprocess.Popen(
        [python, "-c", code, *map(str, args)],
        env=clean | (env or {}),
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        **options,
    )


def finish(process):
    try:
        output, _ = process.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert process.returncode == 0, output
    return output


def run_python(code, *args, **options):
    return finish(start_python(code, *args, **options))


def isolated(test):
    """Run a test as a job of its own, for one that calls install() or changes the process."""

    @functools.wraps(test)
    def run(**arguments):
        plain = {k: str(v) if isinstance(v, Path) else v for k, v in arguments.items()}
        run_python(f"import {test.__module__} as m; m.{test.__name__}.__wrapped__(**{plain!r})")

    return run


def started(target, *args, context=fork):
    process = context.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def joined(*processes, status=0):
    for process in processes:
        process.join(PATIENCE)
        assert process.exitcode == status


def through_a_name(x):
    cowshm.publish("value", x)
    value = cowshm.lookup("value")
    cowshm.unpublish("value")
    return value


def through_a_queue(x):
    with cowshm.Queue() as queue:
        queue.put(x)
        return queue.get()


def through_multiprocessing(x):
    return pickle.loads(ForkingPickler.dumps(x))


def in_a_new_job(function):
    """Quicker than `isolated`: a forked child, with a region of its own and install()."""

    def run():
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(1)  # OpenMP's threads do not survive a fork.
        cowshm._region.job.enter(cowshm.Region())
        cowshm.install()
        gc.freeze()
        function()

    process = fork.Process(target=run)
    process.start()
    joined(process)


def used():
    gc.collect()
    return cowshm.stats()["used"]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def memory(field, pid="self"):
    """A field of smaps_rollup, in bytes."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def mappings():
    return Path("/proc/self/maps").read_text().count("\n")
