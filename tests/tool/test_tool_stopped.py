# SPDX-License-Identifier: LGPL-2.1-or-later
"""Every command, while a member is stopped inside the region's lock."""

import ctypes
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000
# Nearly all of its time is spent inside the lock.
BUSY = "while True: call('region_check', region)"


@contextmanager
def by_signal(pid):
    os.kill(pid, signal.SIGSTOP)
    os.waitpid(pid, os.WUNTRACED)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def by_debugger(pid):
    """Only the busy thread, as in gdb's non-stop mode."""
    (thread,) = {int(name) for name in os.listdir(f"/proc/{pid}/task")} - {pid}
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, thread, None, None):
        pytest.skip("this process may not trace its child")
    ptrace(PTRACE_INTERRUPT, thread, None, None)
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)


@contextmanager
def by_freezer(controller, control, freeze, thaw, status, frozen, pid):
    """In a new cgroup inside this process's own."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    mounts = [Path("/sys/fs/cgroup", name) for name in (controller or "unified", controller)]
    try:
        mount = next(path for path in mounts if (path / "cgroup.procs").exists())
        parent = mount / own[controller].lstrip("/")
        group = parent / f"cowshm-test-{pid}"
        group.mkdir()
    except (StopIteration, KeyError, OSError):
        pytest.skip("this process may not make a cgroup of that version")
    try:
        (group / "cgroup.procs").write_text(str(pid))
        (group / control).write_text(freeze)
        while frozen not in (group / status).read_text():
            time.sleep(0.001)
        yield
    finally:
        (group / control).write_text(thaw)
        (parent / "cgroup.procs").write_text(str(pid))
        group.rmdir()


by_cgroup_1 = partial(
    by_freezer, "freezer", "freezer.state", "FROZEN", "THAWED", "freezer.state", "FROZEN"
)
by_cgroup_2 = partial(by_freezer, "", "cgroup.freeze", "1", "0", "cgroup.events", "frozen 1")


@contextmanager
def stalled(tool, region, stop=by_signal):
    member = tool.member("[alloc(64) for _ in range(20000)]", region=region)
    member("call('publish', alloc(9), b'x'); import threading")
    member(f"threading.Thread(target=exec, args=({BUSY!r}, globals())).start()")
    while True:
        with ExitStack() as stack:
            stack.enter_context(stop(member.pid))
            if any(
                row["has_lock"] and row["pid"] == member.pid
                for row in tool.json("stat", region)["processes"]
            ):
                yield member
                return
        time.sleep(0.01)


def lock_checks(tool, *args):
    return [row for row in tool.json("doctor", *args)["checks"] if row["name"] == "locks"]


@pytest.mark.parametrize(
    ("stop", "key"),
    [
        (by_signal, "signal"),
        (by_debugger, "debugger"),
        (by_cgroup_1, "freezer"),
        (by_cgroup_2, "freezer"),
    ],
)
def test_reports_say_who_holds_the_lock_and_what_stops_it(tool, stop, key):
    name = tool.name
    with stalled(tool, name, stop) as member:
        for args in (
            ["ls"],
            ["ls", name],
            ["stat", name],
            ["stat", name, "x"],
            ["top", name, "-n1"],
            ["doctor"],
        ):
            assert f"Process {member.pid} is stopped inside the region's lock" in tool(*args)
        for report in (
            next(row for row in tool.json("ls")["regions"] if row["name"] == name),
            tool.json("ls", name),
            tool.json("stat", name),
            tool.json("stat", name, "x"),
            tool.json("top", name, "-n1"),
            next(row for row in lock_checks(tool) if row["region"] == name),
        ):
            expected = {"pid": member.pid, "state": "stopped", "stopped_by": key}
            assert report["lock"].items() >= expected.items()
        assert f'cowshm_lock_stalled{{region="{name}"}} 1\n' in tool("stat", name, "--prometheus")
        quiet = subprocess.run([tool.path, "ls", name, "-q"], capture_output=True, check=True)
        assert (quiet.stdout, b"is stopped inside" in quiet.stderr) == (b"x\n", True)
    assert "stopped" not in tool("stat", name)


def test_a_process_that_is_stopped_outside_the_lock_holds_nobody_up(tool):
    with by_signal(tool.member().pid):
        report = tool.json("stat", tool.region)
        assert (report["lock"], report["processes"][0]["stopped_by"]) == (None, "signal")
        assert [row["verdict"] for row in lock_checks(tool, tool.region)] == ["ok"]
        assert "inside" not in tool("ls", tool.region)
        assert f'stalled{{region="{tool.region}"}} 0' in tool("stat", tool.region, "--prometheus")


def test_a_holder_that_is_out_of_sight_is_named_too(tool):
    wrapper = ["unshare", "--map-current-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*wrapper, "true"], check=False).returncode:
        pytest.skip("this process may not make a pid namespace")
    with stalled(tool, tool.region) as member:
        said = subprocess.check_output([*wrapper, tool.path, "ls", tool.region], text=True)
        assert f"Process {member.pid} (" in said
        assert "other pid namespace) is inside the lock" in said


def test_reports_change_nothing(tool):
    with stalled(tool, tool.region) as member, open(tool.region, "rb") as file:
        before = os.pread(file.fileno(), 1 << 20, 0), os.stat(tool.region).st_blocks
        for command, *options in (
            ["ls"],
            ["stat"],
            ["map"],
            ["top", "-n1"],
            ["show", "x"],
            ["check"],
        ):
            tool(command, tool.region, *options)
        assert lock_checks(tool, tool.region)[0]["lock"]["pid"] == member.pid
        assert (os.pread(file.fileno(), 1 << 20, 0), os.stat(tool.region).st_blocks) == before
        assert f"{member.pid} (" in tool("gc", tool.region, status=1)


@pytest.mark.parametrize("kind", ["name", "region"])
def test_commands_that_need_the_lock_give_up_and_name_the_process(tool, kind):
    region = getattr(tool, kind)
    np.save("a.npy", np.arange(9))
    commands = ["put", "a.npy"], ["rm", "x"], ["gc"], ["check", "--lock"]
    with stalled(tool, region) as member:
        started = [
            tool.start(verb, region, *rest, stderr=subprocess.PIPE) for verb, *rest in commands
        ]
        for process in started:
            assert f" {member.pid} (".encode() in process.communicate(timeout=20)[1]
            assert process.returncode == 1
        assert tool("ls", region, "-q") == "x\n"
        tool("rm", region)


@pytest.mark.parametrize("kind", ["name", "region"])
def test_commands_that_join_only_to_read_go_on(tool, kind):
    region = getattr(tool, kind)
    with stalled(tool, region):
        tool("get", region, "x", "-o", "x.npy")
        assert np.load("x.npy").tolist() == [0] * 9
        tool("diff", f"{region}:x", "x.npy")
        tool("run", "--region", region, "true")


def test_a_holder_outlasts_the_stall_and_can_be_ended_during_it(tool):
    np.save("a.npy", np.arange(9))
    holder = tool.start("put", tool.name, "a.npy", "--hold")
    holder.stdout.readline()
    with stalled(tool, tool.name):
        with pytest.raises(subprocess.TimeoutExpired):
            holder.wait(1.5)
        holder.terminate()
        assert holder.wait(20) == 0
