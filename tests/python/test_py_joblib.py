# SPDX-License-Identifier: LGPL-2.1-or-later
"""joblib after install(). Each test is a job of its own."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import pytest
from joblib import Parallel, delayed
from processes import MIB, PATIENCE, die, isolated, start_python, used

import cowshm


def edit(array, value):
    before = array[0, 0]
    array[0, 0] = value
    return before, getattr(array.base, "region_name", None), cowshm.stats()["used"]


def check_inputs_and_results():
    run, name = Parallel(2), cowshm.default_region().name
    small, large = np.zeros((2, 2)), np.zeros((2 * MIB, 2))
    large.flags.writeable = False
    for array in (small, large, large.T, large[::2], cowshm.share(large)):
        limit = used() + array.nbytes + MIB
        for before, region, peak in run(delayed(edit)(array, i + 1) for i in range(12)):
            assert before == 0 and (array is small or region == name) and peak < limit
        assert not array.any()
    del array
    results = run(delayed(lambda i: np.full(MIB, i))(i) for i in range(3))
    assert [(x.base.region_name, x[-1]) for x in results] == [(name, i) for i in range(3)]
    results[0] += 1


def check_that_tasks_of_one_batch_do_not_see_each_other():
    def bump(first, second):
        first[1] += 1
        return first[1], second[0]

    run, small, large = Parallel(2, batch_size=4), np.zeros(9), np.zeros(MIB)
    assert run(delayed(bump)(small, second=small) for _ in range(16)) == [(1, 0)] * 16
    for named in (Parallel(2, backend="loky"), Parallel(2, prefer="processes")):
        assert named(delayed(bump)(large, [0]) for _ in range(2)) == [(1, 0)] * 2
    assert run(delayed(bump)(second=[0], first=small) for _ in range(16)) == [(1, 0)] * 16
    for array in (small, large):
        arguments = array, array[1:]
        assert run(delayed(bump)(*arguments) for _ in range(16)) == [(1, 0)] * 16
    nested = {"x": large}
    assert run(delayed(lambda d: bump(d["x"], [0]))(nested) for _ in range(16)) == [(1, 0)] * 16


def check_that_no_call_gets_an_old_value():
    array = np.zeros(MIB)
    with Parallel(2) as run:
        for step in range(3):
            array[:] = step
            assert run(delayed(np.max)(array) for _ in range(3)) == [step] * 3
        # Each is freed before the next, which may then have its address.
        assert run(delayed(np.max)(np.full(MIB, i)) for i in range(30)) == list(range(30))


def check_that_a_mapped_file_still_shares_writes(folder):
    output = np.memmap(Path(folder, "out"), "i8", "w+", shape=(4, 1000))
    Parallel(2)(
        delayed(np.copyto)(np.asarray(output[i]) if i % 2 else output[i], i) for i in range(4)
    )
    assert output[:, -1].tolist() == [0, 1, 2, 3]
    Path(folder, "out").unlink()


def check_that_shared_writes_stay_shared():
    for size in (4, MIB):
        output = cowshm.zeros(size, "i8", shared_writes=True)
        Parallel(2, batch_size=2)(delayed(np.put)(output, i, i + 1) for i in range(4))
        assert output[:4].tolist() == [1, 2, 3, 4]


def check_failures():
    array, pids = np.ones(MIB), os.listdir("/proc/self/fd")
    with Parallel(2) as run:
        with pytest.raises(Exception, match="pickle"):
            run([delayed(print)(array, (i for i in pids))])
        with pytest.raises(ZeroDivisionError):
            run(delayed(lambda x, i: x * (1 // i))(array, i) for i in range(20))
        assert run([delayed(edit)(array[None], 2)])[0][1] == cowshm.default_region().name
    with pytest.raises(Exception, match="terminated"):
        # loky keeps the error, and so any results that its traceback has.
        Parallel(2)(delayed(lambda x, i: x.sum() if i < 3 else die())(array, i) for i in range(20))


@isolated
def test_workers_get_private_writable_inputs_with_one_copy_and_no_files(tmp_path):
    os.environ["JOBLIB_TEMP_FOLDER"] = tmp_path
    cowshm.install()
    stamp = os.stat(tmp_path).st_mtime_ns
    check_inputs_and_results()
    check_that_tasks_of_one_batch_do_not_see_each_other()
    check_that_no_call_gets_an_old_value()
    assert os.stat(tmp_path).st_mtime_ns == stamp and used() == 0
    check_that_a_mapped_file_still_shares_writes(tmp_path)
    check_that_shared_writes_stay_shared()
    with joblib.parallel_config("cowshm", n_jobs=2):
        results = Parallel(return_as="generator")(delayed(np.full)(MIB, i) for i in range(6))
        assert [x[0] for x in results] == list(range(6))
    check_failures()
    cowshm.default_region().trim()
    assert used() == 0 and cowshm.stats()["tickets"] == 0, cowshm.stats()


SEARCH = """
import numpy as np, joblib
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
assert type(joblib.parallel.get_active_backend()[0]).__module__ == "cowshm._joblib"
x = np.random.default_rng(0).normal(size=(20_000, 20))
def scores(jobs):
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 1e3, 1e5]}, n_jobs=jobs, cv=3)
    with __import__("threadpoolctl").threadpool_limits(1):
        return search.fit(x, np.sin(x).sum(1)).cv_results_["mean_test_score"].tolist()
with joblib.parallel_config("cowshm", inner_max_num_threads=1):
    assert scores(2) == scores(1) and len(set(scores(2))) == 3
"""


@pytest.mark.parametrize(
    "code", [SEARCH, "import joblib\n" + SEARCH.split("\n")[4]], ids=["search", "joblib first"]
)
def test_scikit_learn_needs_no_change_under_cowshm_run(code):
    tool = Path(cowshm.__file__).parents[2] / "cowshm"
    env = {key: value for key, value in os.environ.items() if key != "COWSHM_REGION"}
    code = "import _cowshm_run\n" + code  # as an installed package's .pth file does
    subprocess.run([tool, "run", sys.executable, "-c", code], env=env, check=True, timeout=PATIENCE)


def test_nothing_is_left_of_a_killed_job():
    process = start_python(
        """
import cowshm
cowshm.install()
import joblib, numpy, time
def work(x):
    print(cowshm.default_region().name + "\\n", end="", flush=True)  # one write, also unbuffered
    time.sleep(300)
joblib.Parallel(2)(joblib.delayed(work)(numpy.ones(1 << 20)) for _ in range(4))
""",
        stderr=subprocess.DEVNULL,
    )
    name = process.stdout.readline().strip()
    assert cowshm.Region(name, create=False).stats()["used"] >= 8 * MIB
    os.kill(process.pid, signal.SIGKILL)
    process.communicate(timeout=30)  # until the workers have closed their output
    deadline = time.monotonic() + 30
    with pytest.raises(FileNotFoundError):
        while time.monotonic() < deadline:
            cowshm.Region(name, create=False).close()
            time.sleep(0.05)
