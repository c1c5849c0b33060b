# SPDX-License-Identifier: LGPL-2.1-or-later
"""Four workers under --merge, beside glibc, fork after load, and KSM. Arguments choose parts.

Memory is the workers' anonymous pages, each counted once, and all that their region has, less what
four workers under glibc have before they load. So what cowshm itself takes counts against it.
"""

import contextlib
import mmap
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from preload import BUILD, ROUNDS, at_most, loaders

MERGE = [BUILD / "cowshm", "run", "--merge"]
SIZE = 95 * loaders.MIB
KSM = Path("/sys/kernel/mm/ksm")


@contextlib.contextmanager
def ksm_running():
    """Switch KSM on at full speed, and put its settings back afterwards."""
    wanted = {"pages_to_scan": "10000", "sleep_millisecs": "0", "smart_scan": "0", "run": "1"}
    before = {name: (KSM / name).read_text() for name in wanted if (KSM / name).exists()}
    try:
        for name in before:
            (KSM / name).write_text(wanted[name])
        yield
    finally:
        for name, value in reversed(before.items()):
            (KSM / name).write_text(value)


def with_ksm(workers):
    """Their memory once KSM has been over all of it, or None if it cannot be switched on."""
    if not os.access(KSM / "run", os.W_OK) or set(workers.ask("ksm")) != {"0"}:
        return None
    with ksm_running():
        scans = int((KSM / "full_scans").read_text())
        while int((KSM / "full_scans").read_text()) < scans + 4:
            time.sleep(0.05)
        return workers.memory()


def memory(name, path, env):
    """Bytes by way of running, and those of four workers before they load."""
    taken, digests = {}, set()

    def use(workers):
        digests.update(workers.ask("digest"))
        return workers.memory()

    with loaders.workers(name, path, env=env) as workers:
        empty = workers.memory()
        workers.ask("load")
        taken["glibc"] = use(workers)
        taken["KSM"] = with_ksm(workers)
    with loaders.workers(name, path, env=env, count=1) as workers:
        # Forking shares the interpreter too, which is not what is compared.
        saved = empty - workers.memory()
        workers.ask("load")
        for _ in range(3):
            workers.ask("fork")
        taken["fork"] = use(workers) + saved
    for way, ask in (("in turn", loaders.Workers.ask_in_turn), ("at once", loaders.Workers.ask)):
        with loaders.workers(name, path, MERGE, env=env) as workers:
            ask(workers, "load")
            taken[way] = use(workers)
    assert len(digests) == 1, f"{name}: the outputs differ"
    return {way: size for way, size in taken.items() if size}, empty


def timed_load(workers, which):
    """A VM's host may have taken free pages back, which then cost either side ten times as much."""
    with mmap.mmap(-1, 4 * SIZE, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE, 0, 2 * SIZE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)
    return float(workers.ask("load", slice(which, which + 1))[0])


def speed(name, path, env):
    """Ratios to glibc of the first load, a later one, and the use. Medians of pairs of runs."""
    ratios = []
    for _ in range(ROUNDS):
        with (
            loaders.workers(name, path, env=env, count=2) as plain,
            loaders.workers(name, path, MERGE, env=env, count=2) as merged,
        ):
            loads = [timed_load(w, which) for which in (0, 1) for w in (plain, merged)]
            uses = [
                [float(w.ask("time 5", slice(1))[0]) for w in (plain, merged)] for _ in range(5)
            ]
        use = min(ours for _, ours in uses) / min(theirs for theirs, _ in uses)
        # Both of glibc's loads do the same work, and the slower may have waited for the host.
        theirs = min(loads[0], loads[2])
        ratios.append((loads[1] / theirs, loads[3] / theirs, use, 1e3 * theirs))
    return [statistics.median(column) for column in zip(*ratios, strict=True)]


def loader(name, folder):
    path, env = folder / name, loaders.environment(BUILD, folder)
    size = loaders.make(name, path, SIZE)
    taken, empty = memory(name, path, env)
    times = {way: (total - empty) / size for way, total in taken.items()}
    print(f"{name}, times the file:", *(f" {way} {n:.2f}" for way, n in times.items()))
    for way in ("in turn", "at once"):
        if name == "onnx":
            at_most(f"all their memory against glibc's, {way}", taken[way] / taken["glibc"], 0.5)
        else:
            at_most(f"memory against the file, loading {way}", times[way], 1.25)
    first, later, use, ms = speed(name, path, env)
    at_most(f"the first load against glibc's {ms:.0f} ms", first, 1.25)
    at_most("a later load", later, 1)
    at_most("using what was loaded", use, 1.03)


def fasttext(folder):
    """Debian's program, as it is."""
    if not shutil.which("fasttext"):
        return print("fasttext is not installed")
    words = random.Random(0)
    (folder / "text").write_text(" ".join(f"w{words.randrange(500)}" for _ in range(20000)))
    options = f"-dim 100 -bucket {SIZE // 400} -epoch 1 -thread 1 -verbose 0".split()
    train = ["fasttext", "skipgram", "-input", folder / "text", "-output", folder / "model"]
    subprocess.run(train + options, check=True)
    command, taken, answers = ["fasttext", "print-word-vectors", folder / "model.bin"], {}, set()
    for way, prefix in (("glibc", []), ("at once", MERGE)):
        with loaders.Workers(prefix + command, greeting=None) as workers:
            answers.update(workers.ask("word"))
            taken[way] = workers.memory() / command[-1].stat().st_size
    assert len(answers) == 1, "fasttext: the outputs differ"
    print("fasttext, times the file:", *(f" {way} {n:.2f}" for way, n in taken.items()))
    at_most("all their memory against glibc's", taken["at once"] / taken["glibc"], 0.5)


def large(_folder):
    """It needs 11 GiB of memory."""
    output = subprocess.check_output([*MERGE, BUILD / "tests/bench/preload", "large"], text=True)
    merged, mappings = map(float, output.split())
    at_most(f"mappings for {merged:.2f} GiB, merged in unaligned steps", mappings, 16)


def main():
    parts = {name: lambda folder, name=name: loader(name, folder) for name in loaders.LOADERS}
    parts |= {"fasttext": fasttext, "large": large}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"no such part: {', '.join(unknown)}; there are {', '.join(parts)}")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["COWSHM_DIR"] = folder
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
