# SPDX-License-Identifier: LGPL-2.1-or-later
"""cowshm run, LD_PRELOAD, and real programs under them."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import termios
import uuid
from fcntl import ioctl
from pathlib import Path

import programs
import pytest

BUILD = Path(os.environ["builddir"]).resolve()  # noqa: SIM112
TOOL = BUILD / "cowshm"
PRELOAD = BUILD / ".libs/libcowshm-preload.so"
ALLOCATE = [sys.executable, "-c", "print(len(b'x' * int('3000000')))"]

pytestmark = pytest.mark.skipif(
    "\nSANITIZE = -f" in (BUILD / "Makefile").read_text(),
    reason="a sanitizer replaces malloc itself",
)


@pytest.fixture(autouse=True)
def rendezvous(tmp_path, monkeypatch):
    """Each test has a folder of its own for the names of regions."""
    monkeypatch.setenv("COWSHM_DIR", str(tmp_path))
    monkeypatch.delenv("COWSHM_REGION", raising=False)
    return tmp_path / f"cowshm-{os.geteuid()}"


def call(*command, env=(), **options):
    options = {"capture_output": True, "text": True, "timeout": 120} | options
    return subprocess.run(command, env=os.environ | dict(env), check=False, **options)


def run(*args, **options):
    return call(TOOL, "run", *args, **options)


def counts(report):
    """Blocks by row, summed over all the reports in the text."""
    totals = {}
    for row, blocks in re.findall(r"^cowshm: ([a-z ]+?) +(\d+) blocks", report, re.M):
        totals[row] = totals.get(row, 0) + int(blocks)
    return totals


def waiting(code, **options):
    """Python under cowshm run, once it has run the code and holds a diverted block."""
    code = f"import os, select, signal, sys, time; x = b'x' * int('3000000'); {code}; "
    # Python runs the handler of a signal that comes just before a call only when that returns.
    code += "print(os.getpid(), flush=True)\nwhile not select.select([0], [], [], 0.1)[0]: pass"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True} | options
    process = subprocess.Popen([TOOL, "run", sys.executable, "-c", code], **options)
    return process, int(process.stdout.readline())


def test_exit_status_arguments_and_streams_are_the_programs(rendezvous):
    done = run("sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--report", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (7, "in", "--report\n")
    assert not list(rendezvous.iterdir())


def test_program_finds_the_region_and_the_built_preload_in_its_environment():
    script = 'echo "$COWSHM_RUN $COWSHM_REGION $COWSHM_MIN_SIZE $LD_PRELOAD"'
    options = ["--region", "mine", "--min-size", "1.5M"]
    done = run(*options, "--", "sh", "-c", script, env={"LD_PRELOAD": "libm.so.6"})
    assert done.stdout.split() == ["1", "mine", "1572864", f"{PRELOAD}:libm.so.6"]


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        ([], 2, "missing"),
        (["--min-size", "lots", "true"], 2, "no size"),
        (["--min-size", "4K", "true"], 2, "under 64 KiB"),
        (["--region", "/no/such/folder", "true"], 125, "/no/such/folder"),
        (["/dev/null"], 126, "Permission denied"),
        (["no-such-program"], 127, "no-such-program"),
    ],
)
def test_what_cannot_start_says_why(args, status, words):
    done = run(*args)
    assert done.returncode == status
    assert words in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN])
def test_signal_reaches_the_program_whose_death_shows(number, rendezvous):
    process, _ = waiting("pass")
    with process:
        process.send_signal(number)
        assert process.wait(60) == -number
    assert not list(rendezvous.iterdir())


def test_signal_that_the_program_handles_does_not_end_the_run():
    process, _ = waiting("signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))")
    with process:
        process.terminate()
        assert process.wait(60) == 3


def test_ctrl_c_reaches_the_program_once():
    terminal, device = os.openpty()
    code = "signal.signal(signal.SIGINT, lambda *_: print('interrupted', flush=True))"
    process, _ = waiting(
        code, start_new_session=True, preexec_fn=lambda: ioctl(device, termios.TIOCSCTTY, 0)
    )
    with process:
        os.write(terminal, b"\x03")
        assert process.stdout.readline() == "interrupted\n"
        process.stdin.close()
        assert (process.stdout.read(), process.wait(60)) == ("", 0)
    os.close(terminal)
    os.close(device)


def test_killing_the_tool_ends_the_program():
    process, _ = waiting("pass")
    with process:
        process.kill()
        assert process.stdout.read() == ""


def test_file_region_keeps_none_of_a_killed_programs_memory():
    region = Path(f"/dev/shm/cowshm-test-{uuid.uuid4().hex}")
    try:
        code = "import os; x = b'x' * int('30000000'); os.kill(os.getpid(), 9)"
        done = run("--region", region, "--report", sys.executable, "-c", code)
        assert done.returncode == -signal.SIGKILL
        assert counts(done.stderr)["diverted"] == 1
        assert region.stat().st_blocks * 512 < programs.MIB
    finally:
        region.unlink(missing_ok=True)


def test_report_sums_up_all_processes():
    code = """if True:
        import ctypes, numpy
        for _ in range(3):
            numpy.ones(1 << 20)
        x, y = numpy.ones(1 << 20), numpy.zeros(1 << 23)
        slice_at = ctypes.CDLL("libcowshm.so.0").cow_slice_at
        slice_at.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
        assert slice_at(x.ctypes.data, x.nbytes, ctypes.byref(ctypes.c_void_p())) == 0
    """
    script = '"$0" -c "$1" && "$0" -c "$1"'
    done = run("--report", "--min-size=8M", "sh", "-c", script, sys.executable, code)
    assert done.returncode == 0, done.stderr
    assert counts(done.stderr) == {
        "diverted": 8, "reused": 6, "shared": 2, "anonymous": 2, "ceded": 0, "fell back": 0,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("env", "row", "blocks"),
    [
        ({}, "diverted", 1),
        ({"COWSHM_MIN_SIZE": " 3 MB "}, "diverted", 1),
        ({"COWSHM_MIN_SIZE": "3MiB"}, "diverted", 0),
        ({"COWSHM_REGION": "/no/such/folder"}, "fell back", 1),
    ],
)
def test_variables_do_what_the_options_do(env, row, blocks, rendezvous):
    done = call(*ALLOCATE, env={"LD_PRELOAD": str(PRELOAD), "COWSHM_REPORT": "1"} | env)
    assert (done.stdout, counts(done.stderr)[row]) == ("3000000\n", blocks)
    assert not list(rendezvous.glob("*"))


@pytest.mark.parametrize("size", ["lots", "1", "-2M", "2Q", "nan"])
def test_bad_size_in_the_environment_is_named_and_diverts_nothing(size):
    env = {"LD_PRELOAD": str(PRELOAD), "COWSHM_REPORT": "1", "COWSHM_MIN_SIZE": size}
    done = call(*ALLOCATE, env=env)
    assert (done.stdout, counts(done.stderr)["diverted"]) == ("3000000\n", 0)
    assert "COWSHM_MIN_SIZE is no size" in done.stderr


def test_limited_address_space_is_left_to_the_program():
    limit = (4 << 30, 4 << 30)
    done = run(
        "--report", *ALLOCATE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit)
    )
    assert (done.stdout, counts(done.stderr)["fell back"]) == ("3000000\n", 1)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """The command line of guest.cc, with 20 libraries for it to load."""
    folder = tmp_path_factory.mktemp("guest")
    source = Path(__file__).with_name("guest.cc")
    subprocess.run(["c++", "-std=c++17", "-pthread", source, "-o", folder / "guest"], check=True)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "0.so"],
        input=b"static __thread char a[3 << 20]; int touch(void) { return ++a[1 << 20]; }",
        check=True,
    )
    copies = [shutil.copy(folder / "0.so", folder / f"{n}.so") for n in range(1, 21)]
    return [folder / "guest", *copies]


@pytest.mark.parametrize(
    ("order", "diverted"),
    [
        ("cowshm", 12),
        # These two have an operator new of their own, which does not call malloc.
        ("cowshm jemalloc", 12),
        ("cowshm mimalloc", 12),
        ("jemalloc cowshm", 0),
        ("mimalloc cowshm", 0),
    ],
)
def test_cxx_dlopen_and_fork_work_beside_other_allocators(guest, order, diverted):
    paths = [PRELOAD if name == "cowshm" else programs.allocator(name) for name in order.split()]
    if None in paths:
        pytest.skip(f"not installed: one of {order}")
    done = call(*guest, env={"LD_PRELOAD": " ".join(map(str, paths)), "COWSHM_REPORT": "1"})
    assert done.returncode == 0, done.stderr
    assert counts(done.stderr)["diverted"] == (diverted and diverted + len(guest) - 1)


PLUGIN = b"""
#include <new>
#include <vector>
static int calls;
extern "C" int run() {
    std::vector<char> small(100, 1), large(4 << 20, 1);
    volatile std::size_t huge = -1ul / 4;
    std::set_new_handler([] { calls++, std::set_new_handler(nullptr); });
    try { operator delete(operator new(huge)); } catch (std::bad_alloc &) { calls++; }
    return calls + !operator new[](huge, std::align_val_t(64), std::nothrow) + large.back();
}
"""


def test_cxx_plugin_of_a_c_program_gets_the_standard_operator_new(tmp_path):
    compile = ["c++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "plugin.so"]
    subprocess.run(compile, input=PLUGIN, check=True)
    code = f"import ctypes; print(ctypes.CDLL('{tmp_path}/plugin.so').run())"
    done = run("--report", sys.executable, "-c", code)
    assert (done.stdout, counts(done.stderr)["diverted"]) == ("4\n", 1)


@pytest.mark.parametrize(
    ("needs", "prepare"),
    [
        ("sort", programs.sort),
        ("xz", programs.xz),
        ("gcc", programs.gcc),
        ("git", programs.git_gc),
        ("redis-server", programs.redis),
        ("env", programs.pytorch),
    ],
    ids=["sort", "xz", "gcc", "git", "redis", "pytorch"],
)
def test_real_program_gives_what_it_gives_alone(needs, prepare, tmp_path):
    if not shutil.which(needs):
        pytest.skip(f"{needs} is not installed")
    job = prepare(tmp_path, 1)
    with open(tmp_path / "report", "w") as report:

        def start(command, **options):
            prefix = [TOOL, "run", "--report", "--min-size=64K", *more]
            return subprocess.Popen(prefix + command, stderr=report, **options)

        more, alone = [], job(subprocess.Popen)
        assert job(start) == alone
        more.append("--merge")
        assert job(start) == alone
    totals = counts((tmp_path / "report").read_text())
    assert totals["diverted"] > 0
