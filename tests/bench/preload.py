# SPDX-License-Identifier: LGPL-2.1-or-later
"""The preload beside glibc, jemalloc and mimalloc. Arguments choose parts; the default is all."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "preload"))
import loaders  # noqa: E402
import programs  # noqa: E402

BUILD = Path(os.environ["builddir"])  # noqa: SIM112
ROUNDS = int(os.environ.get("ROUNDS", "3"))
LIBRARIES = {
    "glibc": "",
    "jemalloc": programs.allocator("jemalloc"),
    "mimalloc": programs.allocator("mimalloc"),
    "cowshm": str(BUILD / ".libs/libcowshm-preload.so"),
    "merge": str(BUILD / ".libs/libcowshm-merge.so"),
}
LIBRARIES = {name: path for name, path in LIBRARIES.items() if path is not None}
# Told never to give memory back.
WARM_GLIBC = {"GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"}
OURS = ("glibc", "cowshm", "merge")
# With the scale of their input.
PROGRAMS = {
    "sort": (programs.sort, 4),
    "xz": (programs.xz, 1),
    "gcc": (programs.gcc, 3),
    "git": (programs.git_gc, 3),
    "redis": (programs.redis, 2),
    "pytorch": (programs.pytorch, 2),
    "samples": (programs.samples, 4),
}
# These take minutes, mostly asleep, so they run only when named.
CPYTHON = ["test_threading", "test_subprocess", "test_os", "test_multiprocessing_fork"]

EXPRESSION = """
import statistics, time, numpy
a, b, c = (numpy.full(1 << 23, x) for x in (1.5, 2.5, 3.5))
times = []
for _ in range(9):
    began = time.perf_counter()
    result = a * b + c * a - numpy.abs(b)
    times.append(1e3 * (time.perf_counter() - began))
print(statistics.median(times[2:]), times[0])
"""


def starter(name):
    variables = WARM_GLIBC if name == "warm glibc" else {"LD_PRELOAD": LIBRARIES[name]}

    def start(command, **options):
        return subprocess.Popen(command, env=os.environ | variables, **options)

    return start


def medians(measure, names=LIBRARIES):
    """For each allocator, the medians of the figures that measure(name) gives. Interleaved."""
    rounds = [{name: measure(name) for name in names} for _ in range(ROUNDS)]
    return {
        name: [statistics.median(row) for row in zip(*(r[name] for r in rounds), strict=True)]
        for name in names
    }


def printed(*command):
    return lambda name: [float(word) for word in programs.output(starter(name), *command).split()]


def show(what, results, column=0):
    print(f"{what:46}", *(f"{name} {row[column]:<8.2f}" for name, row in results.items()))
    return {name: row[column] for name, row in results.items()}


def judge(what, measured, target, met):
    print(f"  {what:58} {measured:9.3f}  ({target}: {'met' if met else 'MISSED'})", flush=True)


def at_most(what, measured, target):
    judge(what, measured, f"at most {target:.3g}", measured <= target)


def at_least(what, measured, target):
    judge(what, measured, f"at least {target:.3g}", measured >= target)


def small():
    ns = show("small malloc and free, ns", medians(printed(BUILD / "tests/bench/preload", "small")))
    at_most("ns more than without the preload", ns["cowshm"] - ns["glibc"], 3)


def copy():
    ns = show("small memcpy, ns", medians(printed(BUILD / "tests/bench/preload", "copy"), OURS))
    at_most("ns more with --merge", ns["merge"] - ns["glibc"], 1)


def cycle():
    results = medians(printed(BUILD / "tests/bench/preload", "cycle"), [*LIBRARIES, "warm glibc"])
    ms = show("allocate, fill and free 64 MiB, ms", results)
    show("  the first time", results, 1)
    show("  the second time", results, 2)
    ours, _ = ms.pop("cowshm"), ms.pop("merge")
    del ms["warm glibc"]
    at_least("times as fast as glibc", ms["glibc"] / ours, 3)
    at_least("times as fast as the best of the others", min(ms.values()) / ours, 1)


def numpy():
    results = medians(printed(sys.executable, "-c", EXPRESSION), [*LIBRARIES, "warm glibc"])
    ms = show("NumPy expression, 64 MiB temporaries, ms", results)
    show("  the first time", results, 1)
    at_least("times as fast as under glibc", ms["glibc"] / ms["cowshm"], 1)


def share():
    first, later, copy = medians(printed(BUILD / "tests/bench/preload", "share"), ["cowshm"])[
        "cowshm"
    ]
    print(f"share 1 GiB by address: first {first:.2f} ms, later {later:.2f}; memcpy {copy:.1f}")
    at_most("part of a warm memcpy, at a size's first use", first / copy, 1 / 50)
    at_most("part of a warm memcpy, once the size has been filled", later / copy, 1 / 50)


def peak_during(work):
    samples, done = [0], threading.Event()

    def watch():
        while not done.wait(0.004):
            try:
                children = list(loaders.children(os.getpid()))
                samples.append(loaders.footprint(children) / loaders.MIB)
            except OSError:  # A process has ended.
                continue

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return max(samples)


def program(title, prepare, scale):
    """Gives the time as a ratio to glibc's. Memory is sampled in runs that are not timed."""
    with tempfile.TemporaryDirectory() as folder:
        job, outputs = prepare(Path(folder), scale), []

        def timed(name):
            began = time.perf_counter()
            outputs.append(job(starter(name)))
            return [time.perf_counter() - began]

        peaks = {name: [peak_during(lambda name=name: timed(name))] for name in OURS}
        seconds = show(f"{title}, s", medians(timed))
    assert all(output == outputs[0] for output in outputs), f"{title}: the outputs differ"
    mib = show("  peak MiB", peaks)
    for name, how in (("cowshm", ""), ("merge", ", with --merge")):
        at_most(f"time against glibc's{how}", seconds[name] / seconds["glibc"], 1.03)
        at_most(f"peak memory against glibc's{how}", mib[name] / mib["glibc"], 1.1)
    return seconds["cowshm"] / seconds["glibc"]


def main():
    parts = {part.__name__: part for part in (small, copy, cycle, numpy, share)}
    chosen = sys.argv[1:] or [*parts, *PROGRAMS]
    real = PROGRAMS | {module: (programs.cpython(module), 1) for module in CPYTHON}
    if unknown := set(chosen) - {*parts, *real}:
        sys.exit(f"no such part: {', '.join(unknown)}; there are {', '.join([*parts, *real])}")
    for name in chosen:
        if name in parts:
            parts[name]()
    ratios = [program(name, *real[name]) for name in chosen if name in real]
    if len(ratios) > 1:
        at_most("geometric mean of the programs' times", statistics.geometric_mean(ratios), 1)


if __name__ == "__main__":
    main()
