# SPDX-License-Identifier: LGPL-2.1-or-later
"""Workers that drop root, and regions that the users of a group share."""

import contextlib
import os
import pickle
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from processes import MIB, fork, joined, start_python, started

import cowshm

USER, OTHER, TEAM = 61001, 61002, 61100
COUNT = 2 * MIB

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="becoming other users needs root")


@pytest.fixture
def folder(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as path:
        os.chmod(path, 0o1777)
        monkeypatch.setenv("COWSHM_DIR", path)
        np.save(f"{path}/a.npy", np.arange(COUNT))
        os.chmod(f"{path}/a.npy", 0o644)
        yield Path(path)


def become(user, group):
    os.setgroups([TEAM])
    os.setgid(group)
    os.setuid(user)


@contextlib.contextmanager
def loader(path, group):
    """A worker that has dropped root and loaded the file, and the members of its region."""
    ours, theirs = fork.Pipe()

    def work():
        become(USER, group)
        array = cowshm.load(path)
        assert np.array_equal(array, np.arange(COUNT))
        theirs.send(cowshm.Region(array.base.region_name).stats()["members"])
        theirs.recv()

    process = started(work)
    theirs.close()
    try:
        yield process, ours.recv()
    finally:
        process.kill()
        process.join()


def test_workers_that_dropped_root_share_a_load_or_else_load_alone(folder):
    with loader(folder / "a.npy", USER) as (first, members):
        assert members == 1
        with loader(folder / "a.npy", OTHER) as (_, members):
            assert members == 2
        os.kill(first.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, first.pid, os.WSTOPPED | os.WNOWAIT)
        with loader(folder / "a.npy", USER) as (_, members):
            assert members == 1


def test_workers_that_dropped_root_merge(folder):
    build = Path(os.environ["builddir"]).resolve()  # noqa: SIM112
    env = {"LD_PRELOAD": f"{build}/.libs/libcowshm-merge.so", "COWSHM_MERGE": "1"}
    code = f"""
import os, sys
os.setgid(int(sys.argv[2]))
os.setuid({USER})
data = open(sys.argv[1], "rb").read()
assert data.count(b"NUMPY") == 1
print(flush=True)
sys.stdin.read()
"""
    with contextlib.ExitStack() as stack:
        for group in (USER, OTHER, USER):
            worker = stack.enter_context(start_python(code, folder / "a.npy", group, env=env))
            assert worker.stdout.readline() == "\n"

        def look():
            become(USER, USER)
            figures = cowshm.Region("merge", read_only=True).stats()
            assert figures["members"] == 3
            assert not os.access(f"/proc/{worker.pid}/fd", os.R_OK)

        joined(started(look))
        lines = Path(f"/proc/{worker.pid}/smaps_rollup").read_text().splitlines()
        own = next(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss_Shmem"))
        assert 0.3 * 8 * COUNT < own < 0.5 * 8 * COUNT


def test_a_group_that_may_only_read_looks_up_copies(folder):
    path = folder / "region"
    value = {"weights": np.arange(COUNT), "nested": [np.ones((3, 5)).T, "text"]}
    region = cowshm.Region(path, 64 * MIB, group=TEAM, mode=0o640)
    live = cowshm.share(np.zeros(COUNT // 4), region=region)
    cowshm.publish("live", live, region=region)
    live[COUNT // 8] = 7
    cowshm.publish("live", live, region=region)
    cowshm.publish("value", value, region=region)
    cowshm._region._groups.clear()

    def read():
        become(OTHER, OTHER)
        with pytest.raises(PermissionError, match="only to read"):
            cowshm.Region(path, group=TEAM)
        with pytest.raises(PermissionError, match=f"COWSHM_GROUP={TEAM}"):
            cowshm.Region(path, read_only=True)
        pickled = pickle.dumps(cowshm.Region(path, group=TEAM, read_only=True))
        cowshm._region._groups.clear()
        reader = pickle.loads(pickled)
        got = cowshm.lookup("value", region=reader)
        assert_equal(got, value)
        got["weights"][:] = 0
        got, version = cowshm.lookup_newer("live", 1, region=reader)
        assert version == 2 and np.array_equal(got, live)
        with pytest.raises(KeyError):
            cowshm.lookup("missing", region=reader)
        with pytest.raises(OSError, match="only for inspection"):
            cowshm.publish("value", 0, region=reader)

    joined(started(read))
    assert_equal(cowshm.lookup("value", region=region), value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": 0o660}, "needs a group"),
        ({"group": TEAM, "mode": 0o666}, "0o666"),
        ({"group": "no such group"}, "no such group"),
        ({"group": -1}, "-1"),
    ],
)
def test_bad_groups_and_modes_are_refused(tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        cowshm.Region(tmp_path / "region", **options)
    assert not os.listdir(tmp_path)
