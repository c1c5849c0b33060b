# SPDX-License-Identifier: LGPL-2.1-or-later
"""Workers that each load one file with a real library, for the tests and the benchmark of --merge.

As a script this is one worker, which knows nothing of cowshm but for the one line under onnx():
`loaders.py LOADER FILE`. It answers each line on its input with one line.
"""

import ctypes
import hashlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

MIB = 1 << 20
WIDTH = 768
PR_SET_MEMORY_MERGE = 67


def matrix(size):
    import numpy

    return numpy.random.default_rng(size).random((size // (4 * WIDTH), WIDTH), "float32")


def product(array):
    return array @ array[0]


# Each loader imports its library, and gives functions to save, to load, and to use what was loaded.


def npy():
    import numpy

    return lambda file, size: numpy.save(file, matrix(size)), numpy.load, product


def npz():
    import numpy

    def save(file, size):
        numpy.savez(file, weights=matrix(size))

    return save, lambda path: numpy.load(path)["weights"], product


def joblib():
    import joblib

    return lambda file, size: joblib.dump(matrix(size), file), joblib.load, product


def faiss():
    import faiss

    def save(file, size):
        index = faiss.IndexFlatL2(WIDTH)
        index.add(matrix(size))
        faiss.write_index(index, file.name)

    return save, faiss.read_index, lambda index: index.search(matrix(4 * WIDTH), 5)[0]


def torch():
    import torch

    def network(size):
        shapes = [(WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
        count = max(round(size / (36 * WIDTH * WIDTH)), 1)
        return torch.nn.Sequential(*(torch.nn.Linear(*shape) for shape in shapes * count))

    def load(path):
        model = network(os.path.getsize(path))
        model.load_state_dict(torch.load(path))
        return model

    def use(model):
        with torch.no_grad():
            return model(torch.ones(8, WIDTH)).numpy()

    use(torch.nn.Linear(WIDTH, 8))
    return lambda file, size: torch.save(network(size).state_dict(), file), load, use


def onnx():
    import numpy
    import onnxruntime

    def save(file, _size):
        from huggingface_hub import hf_hub_download

        file.write(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes())

    def load(path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        if "COWSHM_RUN" in os.environ:
            __import__("cowshm").merge()
        return session

    def use(session):
        ids = numpy.arange(1000, 1032)[None]
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return session.run(None, inputs)[0]

    return save, load, use


LOADERS = {loader.__name__: loader for loader in (npy, faiss, npz, joblib, torch, onnx)}


def serve(name, path):
    save, load, use = LOADERS[name]()
    loaded, forked = None, []
    # Servers have threads, and pages at the ends of a write might be theirs.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    print("ready", flush=True)
    for line in sys.stdin:
        order, *args = line.split()
        began = time.perf_counter()
        if order == "save":
            with open(path, "wb") as file:
                answer = save(file, int(args[0]))
        elif order == "load":
            loaded = load(path)
            answer = time.perf_counter() - began
        elif order == "digest":
            answer = hashlib.sha256(use(loaded).tobytes()).hexdigest()
        elif order == "time":
            answer = min(timed(use, loaded) for _ in range(int(args[0])))
        elif order == "ksm":
            answer = ctypes.CDLL(None).prctl(PR_SET_MEMORY_MERGE, 1, 0, 0, 0)
        elif order == "fork":
            if not (answer := os.fork()):
                use(loaded)
                print("forked", flush=True)
                time.sleep(600)
            forked.append(answer)
            continue
        elif order == "double":
            loaded = (loaded, loaded * 2)
            answer = len(loaded)
        print(answer, flush=True)
    for child in forked:
        os.kill(child, 9)


def timed(work, *args):
    began = time.perf_counter()
    work(*args)
    return time.perf_counter() - began


# The rest is for whoever starts workers.


def environment(build, folder):
    """Variables with which Python finds the built package as it finds an installed one."""
    (folder / "sitecustomize.py").write_text(f"import site; site.addsitedir('{build}/python')")
    return os.environ | {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}


class Workers:
    """Processes that are talked to in lines, and end with the `with` block."""

    def __init__(self, command, count=4, env=None, greeting="ready"):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
        self.processes = [subprocess.Popen(command, **options) for _ in range(count)]
        self.greeting = greeting

    def __enter__(self):
        for process in self.processes:
            assert not self.greeting or process.stdout.readline().strip() == self.greeting
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.communicate(timeout=60)

    def ask(self, line, which=slice(None)):
        """Tell them all at the same moment, and give their answers."""
        for process in self.processes[which]:
            print(line, file=process.stdin, flush=True)
        answers = [process.stdout.readline().strip() for process in self.processes[which]]
        assert all(answers), "a worker has ended"
        return answers

    def ask_in_turn(self, line):
        return [self.ask(line, slice(i, i + 1))[0] for i in range(len(self.processes))]

    def memory(self):
        return footprint([process.pid for process in self.processes])


def workers(name, path, prefix=(), **options):
    return Workers([*prefix, sys.executable, __file__, name, path], **options)


def make(name, path, size):
    with workers(name, path, count=1) as maker:
        maker.ask(f"save {size}")
    return path.stat().st_size


def children(pid):
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        yield from map(int, listing.read_text().split())


def family(pid):
    yield pid
    for child in children(pid):
        yield from family(child)


def footprint(roots):
    """Bytes that some processes and their descendants have: anonymous memory, and whole regions."""
    total, regions = 0, {}
    for pid in (pid for root in roots for pid in family(root)):
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        total += int(rollup.partition("Pss_Anon:")[2].split()[0]) * 1024 if rollup else 0
        for link in Path(f"/proc/{pid}/fd").iterdir():
            if os.readlink(link).startswith("/memfd:cowshm:"):
                regions[link.stat().st_ino] = link.stat().st_blocks * 512
    return total + sum(regions.values())


if __name__ == "__main__":
    serve(*sys.argv[1:])
