# SPDX-License-Identifier: LGPL-2.1-or-later
"""The Python package beside its peers: python_package.py [BENCHMARK ...].

Contenders take turns, and each figure is a median. `gpt2` needs transformers, and the path of that
model's model.safetensors in $GPT2.
"""

import copy
import mmap
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from multiprocessing import resource_tracker, shared_memory
from pathlib import Path

import numpy as np

import cowshm

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
fork = multiprocessing.get_context("fork")
spawn = multiprocessing.get_context("spawn")


def medians(contenders, rounds):
    """Each contender runs once to warm up, then `rounds` times, and gives its own time."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            times[name].append(run())
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def timed(work, count=1):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(title, times):
    """The first contender is the one that the others are a multiple of."""
    print(title)
    base = next(iter(times.values()))
    for name, seconds in times.items():
        print(f"  {name:44}{seconds * 1e6:12.1f} us{base / seconds:9.2f}x", flush=True)


def memory(field):
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


class Job:
    """A contender in a process of its own, because install() cannot be undone."""

    def __init__(self, prepare, *args):
        self.pipe, theirs = fork.Pipe()
        self.process = fork.Process(target=self.serve, args=(theirs, prepare, args))
        self.process.start()

    @staticmethod
    def serve(pipe, prepare, args):
        work = prepare(*args)
        while (request := pipe.recv()) is not None:
            pipe.send(work(*request))

    def __call__(self, *request):
        self.pipe.send(request)
        return self.pipe.recv()

    def close(self):
        self.pipe.send(None)
        self.process.join()


def channel(kind, duplex=True):
    """(send, receive) for each of two ends."""
    if kind == "queue":
        there, back = cowshm.Queue(), cowshm.Queue()
        return (there.put, back.get), (back.put, there.get)
    if kind == "install":
        cowshm.install()
    if duplex:
        return [(end.send, end.recv) for end in fork.Pipe()]
    (take, send), (receive, reply) = fork.Pipe(False), fork.Pipe(False)
    return (send.send, receive.recv), (reply.send, take.recv)


def with_reader(kind, read, duplex=True):
    (send, receive), (reply, take) = channel(kind, duplex)

    def reader():
        while True:
            reply(read(take()))

    fork.Process(target=reader, daemon=True).start()
    return send, receive


def round_trips(kind, make, duplex=True):
    send, receive = with_reader(kind, lambda x: int(x.sum()), duplex)

    def once(count):
        x = make(count)
        x.fill(3) if isinstance(x, np.ndarray) else x.fill_(3)
        send(x)
        del x
        assert receive() == 3 * count

    return lambda size, repeats: timed(lambda: once(size // 8), repeats)


def segment_round_trips():
    def read(name):
        segment = shared_memory.SharedMemory(name)
        total = int(np.frombuffer(segment.buf, "i8").sum())
        segment.close()
        return total

    resource_tracker.ensure_running()
    send, receive = with_reader("pipe", read)

    def once(size):
        segment = shared_memory.SharedMemory(create=True, size=size)
        np.frombuffer(segment.buf, "i8").fill(3)
        send(segment.name)
        assert receive() == 3 * size // 8
        segment.close()
        segment.unlink()

    return lambda size, repeats: timed(lambda: once(size), repeats)


def reused_round_trips():
    """The best that can be done by hand: one segment, which both sides keep mapped."""
    segment = np.frombuffer(mmap.mmap(-1, 64 * MIB), "i8")
    send, receive = with_reader("pipe", lambda count: int(segment[:count].sum()))

    def once(count):
        segment[:count].fill(3)
        send(count)
        assert receive() == 3 * count

    return lambda size, repeats: timed(lambda: once(size // 8), repeats)


def round_trip():
    import torch

    torch.set_num_threads(1)
    makers = {
        "torch.empty": lambda n: torch.empty(n, dtype=torch.int64),
        "numpy.empty": lambda n: np.empty(n, "i8"),
        "cowshm.empty, tensor": lambda n: cowshm.empty(n, torch.int64),
        "cowshm.empty, array": lambda n: cowshm.empty(n, "i8"),
    }
    jobs = {
        "torch.multiprocessing": Job(round_trips, "pipe", makers["torch.empty"]),
        "pickle": Job(round_trips, "pipe", makers["numpy.empty"]),
        "shared_memory": Job(segment_round_trips),
        "one reused segment": Job(reused_round_trips),
    }
    for kind, label in (("install", "install() and Pipe"), ("queue", "cowshm.Queue")):
        jobs |= {f"{label}, {name}": Job(round_trips, kind, make) for name, make in makers.items()}
    for size, repeats in ((4 * KIB, 100), (MIB, 30), (64 * MIB, 2)):
        turns = {name: lambda job=job, s=size, r=repeats: job(s, r) for name, job in jobs.items()}
        report(f"fill, send, read, reply: {size // KIB} KiB", medians(turns, 5))
    for job in jobs.values():
        job.close()


def sizes():
    def make(count):
        return np.empty(count, "i8")

    for duplex, way in ((True, "one Pipe"), (False, "one-way Pipes")):
        theirs, ours = (Job(round_trips, kind, make, duplex) for kind in ("pipe", "install"))
        print(f"round trips over {way}, us: pickle, install() (target: 2x at 4 KiB, never slower)")
        for size in (8, *(count * KIB for count in (4, 9, 16, 17, 32, 64, 100, 128, 256))):
            turns = {job: lambda job=job, size=size: job(size, 100) for job in (theirs, ours)}
            slow, quick = (1e6 * seconds for seconds in medians(turns, 15).values())
            print(f"  {size:8} bytes{slow:12.1f}{quick:12.1f}{slow / quick:9.2f}x", flush=True)
        theirs.close()
        ours.close()


def resends():
    send, receive = with_reader("install", lambda x: int(x[-1]))
    arrays = {size: cowshm.share(np.ones(size, "u1")) for size in (4 * MIB, GIB)}

    def once(size):
        send(arrays[size])
        assert receive() == 1

    return lambda size: timed(lambda: once(size), 50)


def resend():
    job = Job(resends)
    turns = {"1 GiB": lambda: job(GIB), "4 MiB": lambda: job(4 * MIB)}
    report("send an existing shared array, and get a reply", medians(turns, 7))
    job.close()


def batch_costs():
    """By the loader's name, a function that times its batches."""
    import torch

    images = torch.rand(128, 3, 224, 224)
    options = {"batch_size": 64, "num_workers": 1, "sampler": list(range(128)) * 20}

    def per_batch(kind):
        batches = iter(kind(images, **options))
        for _ in range(8):
            next(batches)
        start = time.perf_counter()
        corners = [float(batch[-1, -1, -1, -1]) for batch in batches]
        return (time.perf_counter() - start) / len(corners)

    kinds = {"torch": torch.utils.data.DataLoader, "cowshm": cowshm.torch.DataLoader}
    for kind in kinds.values():
        halves = zip(kind(images, **options), images.chunk(2) * 20, strict=True)
        assert all(torch.equal(batch, half) for batch, half in halves)
    turns = {name: lambda kind=kind: per_batch(kind) for name, kind in kinds.items()}
    warm = torch.empty(64, 3, 224, 224)
    turns["stacking into warm memory, with no worker"] = lambda: timed(
        lambda: torch.stack(list(images[:64]), out=warm), 9
    )
    return turns


# The package is not installed, so its start-up hook is read by hand.
UNDER_RUN = """
import site, sys
site.addsitedir(sys.argv[1])
import python_package
costs = python_package.batch_costs()
print(flush=True)
for name in sys.stdin:
    print(costs[name.strip()](), flush=True)
"""


def loader():
    package = Path(cowshm.__file__).parents[1]
    command = [package.parent / "cowshm", "run", sys.executable, "-c", UNDER_RUN, package]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {key: value for key, value in os.environ.items() if key != "COWSHM_REGION"}
    with subprocess.Popen(command, cwd=Path(__file__).parent, env=env, **pipes) as job:

        def under_run(name):
            print(name, file=job.stdin, flush=True)
            return float(job.stdout.readline())

        turns = batch_costs()
        job.stdout.readline()
        for name in ("torch", "cowshm"):
            turns[f"{name}, under cowshm run"] = lambda name=name: under_run(name)
        report("DataLoader, 64x3x224x224 float32, 1 worker: a batch", medians(turns, 5))


def clone():
    import torch

    plain = torch.ones(GIB // 4)
    shared, warm = cowshm.share(plain), plain.clone()

    def clone_and_write(make, source):
        start = time.perf_counter()
        other = make(source)
        other[:: 100 * 1024] = 2
        elapsed = time.perf_counter() - start
        assert source[0] == 1 and other[0] == 2
        return elapsed

    turns = {
        "torch._lazy_clone": lambda: clone_and_write(torch._lazy_clone, plain),
        "copy_ into warm memory": lambda: clone_and_write(warm.copy_, plain),
        "cowshm.clone": lambda: clone_and_write(cowshm.clone, shared),
    }
    report("clone 1 GiB and write 1% of its pages, scattered", medians(turns, 7))


def training(take, shared):
    import torch

    model = torch.nn.TransformerEncoder(
        torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), 4
    )
    if shared:
        cowshm.torch.share_module(model)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    saving = None

    def step():
        nonlocal saving
        # The saver has the last snapshot during this step, and is done with it before the next.
        saving = None
        saving = take({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
        optimizer.step()

    return lambda: timed(step, 3)


def snapshot():
    import torch  # noqa: F401 (once, for all the jobs)

    jobs = {
        "no snapshot": Job(training, lambda state: None, False),
        "copy.deepcopy": Job(training, copy.deepcopy, False),
        "cowshm.clone(eager=True)": Job(training, lambda state: cowshm.clone(state, True), False),
        "cowshm.clone, after share_module": Job(training, cowshm.clone, True),
    }
    times = medians(jobs, 7)
    alone = times.pop("no snapshot")
    stalls = {name: seconds - alone for name, seconds in times.items()}
    report("snapshot 28M parameters and AdamW state: stall a step, later faults included", stalls)
    for job in jobs.values():
        job.close()


def gpt2_worker(path, results, barrier):
    import torch
    import transformers

    torch.set_num_threads(1)
    with cowshm.torch.meta_parameters():
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    before = memory("Anonymous")
    state = cowshm.load(path)
    assert not cowshm.torch.load_into(model.transformer, state, strict=False).missing_keys
    with torch.no_grad():
        logits = model.eval()(torch.arange(16)[None]).logits.numpy()
    barrier.wait()
    results.put((logits, memory("Pss_Shmem"), memory("Anonymous") - before))
    barrier.wait()


def gpt2():
    path = os.environ.get("GPT2")
    if not path:
        print("gpt2: skipped, because $GPT2 is not set")
        return
    results, barrier = spawn.Queue(), spawn.Barrier(4)
    workers = [spawn.Process(target=gpt2_worker, args=(path, results, barrier)) for _ in range(4)]
    for worker in workers:
        worker.start()
    logits, shared, private = zip(*(results.get() for _ in workers), strict=True)
    import torch
    import transformers
    from safetensors.torch import load_file

    torch.set_num_threads(1)
    with torch.no_grad():
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
        model.transformer.load_state_dict(load_file(path), strict=False)
        wanted = model(torch.arange(16)[None]).logits
    size = Path(path).stat().st_size
    worst = max(float(np.abs(got - wanted.numpy()).max()) for got in logits)
    print(f"gpt2 in 4 spawned workers: logits differ from a normal load's by at most {worst:g}")
    print(f"  shared memory {sum(shared) / size:.2f}x the file, private {sum(private) / size:.2f}x")


def list_worker(records, results, barrier):
    before = memory("Private_Dirty")
    total = sum(map(len, records))
    barrier.wait()
    results.put((total, memory("Private_Dirty") - before))
    barrier.wait()


def shared_list():
    print("200,000 records of 1 KiB read by 4 forked workers: memory as a multiple of the data")
    for kind in (list, cowshm.SharedList):
        before = memory("Anonymous") + cowshm.stats()["used"]
        records = kind(f"{i:1024}" for i in range(200_000))
        own = memory("Anonymous") + cowshm.stats()["used"] - before
        results, barrier = fork.Queue(), fork.Barrier(4)
        for _ in range(4):
            fork.Process(target=list_worker, args=(records, results, barrier)).start()
        totals, private = zip(*(results.get() for _ in range(4)), strict=True)
        print(f"  {kind.__name__:44}{(own + sum(private)) / totals[0]:9.2f}x")
        del records


def crowd_costs(kind, count):
    """Seconds for each of `count` live arrays, and for an ordinary one beside them."""
    arrays, plain = [], np.zeros(512, "i4")
    steps = {
        "create": lambda: arrays.extend(
            cowshm.zeros(512, "i4", **{kind: True}) for _ in range(count)
        ),
        "clone all": lambda: cowshm.clone(arrays),
        "publish an ordinary array": lambda: [cowshm.publish("x", plain) for _ in range(count)],
        "drop": arrays.clear,
    }
    return {name: timed(step) / count for name, step in steps.items()}


def crowd():
    print("for each array, among 2,000 and among 100,000 live ones (target: within 2x)")
    for kind in ("shared_writes", "pinned"):
        turns = [(crowd_costs(kind, 2000), crowd_costs(kind, 100_000)) for _ in range(3)]
        for name in turns[0][0]:
            few, many = (statistics.median(turn[i][name] for turn in turns) for i in (0, 1))
            print(f"  {f'{kind}: {name}':44}{few * 1e6:9.2f} us{many * 1e6:9.2f} us", end="")
            print(f"{many / few:9.2f}x", flush=True)


def load():
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := f"{folder}/x.npy", np.ones(512 * MIB, "u1"))
        np.save(other := f"{folder}/y.npy", cowshm.load(path))
        held, warm = cowshm.load(path), np.ones(512 * MIB, "u1")

        def read_into_warm_memory():
            with open(path, "rb", 0) as file:
                file.readinto(warm)

        turns = {
            "numpy.load": lambda: timed(lambda: np.load(path)),
            "read() into warm memory": lambda: timed(read_into_warm_memory),
            "cowshm.load, the first": lambda: timed(lambda: cowshm.load(other)),
            "cowshm.load, with another holder": lambda: timed(lambda: cowshm.load(path)),
        }
        report(f"load {held.nbytes // MIB} MiB from the page cache", medians(turns, 5))


def load_npz():
    array = np.random.default_rng(0).normal(size=16 * MIB).astype("f4").round(2)
    for save in (np.savez, np.savez_compressed):
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            save(file.name, x=array)
            held = cowshm.load(file.name)
            turns = {
                "numpy.load": lambda: timed(lambda: np.load(file.name)["x"]),
                "cowshm.load, with another holder": lambda: timed(lambda: cowshm.load(file.name)),
            }
            report(f"load {held['x'].nbytes // MIB} MiB of {save.__name__}", medians(turns, 5))


BENCHMARKS = [
    round_trip,
    sizes,
    resend,
    loader,
    clone,
    snapshot,
    load,
    load_npz,
    gpt2,
    shared_list,
    crowd,
]

if __name__ == "__main__":
    chosen = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    for name in sys.argv[1:] or chosen:
        # Each in a fresh process, so that none inherits another's heap or threads.
        process = fork.Process(target=chosen[name])
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{name} failed")
