# SPDX-License-Identifier: LGPL-2.1-or-later
"""Strided copy, conversion and comparison beside memcpy, NumPy, PyTorch, ONNX Runtime and OpenCV.

Everybody reads the same source and writes the same warm destination, in turns. memcpy copies as
many bytes as the larger of the two has in its elements.
"""

import argparse
import ctypes
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
from copy_cases import MIB, SUITES, Case

PEERS = ("numpy", "torch", "ort", "opencv")
Run = Callable[[], object]
Times = dict[str, float]


def longs(values: Sequence[int]) -> ctypes.Array:
    return (ctypes.c_int64 * len(values))(*values)


def operand(array: np.ndarray) -> tuple:
    return ctypes.c_void_p(array.ctypes.data), longs([s // array.itemsize for s in array.strides])


def as_pairs(dst: np.ndarray, src: np.ndarray, order: tuple[int, ...]) -> tuple:
    """For those who lack complex numbers: as one more axis of float64."""
    if src.dtype != np.complex128:
        return dst, src, order
    return dst[..., None].view(np.float64), src[..., None].view(np.float64), (*order, len(order))


def with_numpy(case: Case, dst: np.ndarray, src: np.ndarray, threads: int) -> Run:
    view = src[case.cut].transpose(case.order)
    if case.scale == 1:
        return lambda: np.copyto(dst, view, "unsafe")
    return lambda: np.multiply(view, np.float32(case.scale), out=dst)


def with_torch(case: Case, dst: np.ndarray, src: np.ndarray, threads: int) -> Run | None:
    import torch

    def tensor(array: np.ndarray) -> torch.Tensor:
        if array.dtype.name == "bfloat16":
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)

    view = src[case.cut].transpose(case.order)
    if min(view.strides) < 0:
        return None
    torch.set_num_threads(threads)
    to, of = tensor(dst), tensor(view)
    return (lambda: to.copy_(of)) if case.scale == 1 else (lambda: to.copy_(of).mul_(case.scale))


def with_ort(case: Case, dst: np.ndarray, src: np.ndarray, threads: int) -> Run | None:
    import onnxruntime as ort
    from onnx import helper, numpy_helper

    if case.to:
        return None
    dst, src, order = as_pairs(dst, src, case.order)
    nodes, bounds = [helper.make_node("Transpose", ["x"], ["y"], perm=order)], {}
    if case.cut:
        ranges = [part.indices(n) for part, n in zip(case.cut, src.shape, strict=False)]
        starts, ends, steps = zip(*ranges, strict=True)
        ends = [end if end >= 0 else -(2**62) for end in ends]
        bounds = {"starts": starts, "ends": ends, "axes": range(len(steps)), "steps": steps}
        nodes[0].input[0] = "part"
        nodes.insert(0, helper.make_node("Slice", ["x", *bounds], ["part"]))
    kind = helper.np_dtype_to_tensor_dtype(src.dtype)
    graph = helper.make_graph(
        nodes,
        "copy",
        [helper.make_tensor_value_info("x", kind, src.shape)],
        [helper.make_tensor_value_info("y", kind, dst.shape)],
        [numpy_helper.from_array(np.array(values), name) for name, values in bounds.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads that spin would slow down whoever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, src.dtype, src.shape, src.ctypes.data)
    binding.bind_output("y", "cpu", 0, dst.dtype, dst.shape, dst.ctypes.data)
    return lambda: session.run_with_iobinding(binding)


def with_opencv(case: Case, dst: np.ndarray, src: np.ndarray, threads: int) -> Run | None:
    """It has no views but crops of images: it would copy any other to fresh memory first."""
    import cv2

    if case.to or case.cut:
        return None
    cv2.setNumThreads(threads)
    dst, src, order = as_pairs(dst, src, case.order)
    if src.dtype == np.float16:
        dst, src = dst.view(np.uint16), src.view(np.uint16)
    if order in ((1, 0), (1, 0, 2)) and src.strides[1] in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32):
        return lambda: cv2.transpose(src, dst)
    to, of = cv2.Mat(dst, wrap_channels=False), cv2.Mat(src, wrap_channels=False)
    return lambda: cv2.transposeND(of, order, to)


def race(runners: dict[str, Run], rounds: int, size: int) -> Times:
    """Medians in ms. A peer that twice takes over twice as long as another drops out."""
    samples: dict[str, list[float]] = {name: [] for name in runners}
    repeats = 1 + 4 * MIB // size
    for done in range(rounds * (1 if size > 16 * MIB else 3)):
        best = min(min(samples.get(peer) or [math.inf]) for peer in PEERS)
        for name, run in runners.items():
            if name in PEERS and done >= 2 and min(samples[name]) > 2 * best:
                continue
            if size <= 32 * MIB:
                run()  # It finds the caches as it leaves them.
            start = time.perf_counter()
            for _ in range(repeats):
                run()
            samples[name].append((time.perf_counter() - start) * 1e3 / repeats)
    return {name: statistics.median_low(values) for name, values in samples.items()}


def report(what: str, measured: float, least: float = 0, most: float = math.inf) -> None:
    target = f"at least {least}" if least else f"at most {most}"
    verdict = "met" if least <= measured <= most else "MISSED"
    print(f"  {what:58} {measured:9.3f}", f" ({target}: {verdict})" * (target != "at most inf"))


def summarize(suite: str, results: list[tuple[int, Times]]) -> None:
    # The size from which memcpy is the measure, and the targets for the mean and the worst.
    least, mean, worst = {
        "hptt": (0, 1.1, math.inf),
        "cache": (0, 1.5, 2.5),
        "everyday": (0, math.inf, math.inf),
    }.get(suite, (16 * MIB, 1.05, 1.6))
    slower = [times["cowshm"] / times["memcpy"] for size, times in results if size >= least]
    if slower and suite != "convert":
        what = f"times memcpy, {len(slower)} cases" + f" from {least // MIB} MiB" * bool(least)
        report(f"{what}, mean", statistics.mean(slower), most=mean)
        report(f"{what}, worst", max(slower), most=worst)
    if suite == "convert" and all("torch" in times for _, times in results):
        slower = [times["cowshm"] / times["torch"] for _, times in results]
        report("times PyTorch, mean", statistics.mean(slower))
        report("times PyTorch, worst", max(slower), most=0.95)
    elif all("numpy" in times for _, times in results):
        faster = [min(t.get(peer, math.inf) for peer in PEERS) / t["cowshm"] for _, t in results]
        report("speed over the best peer, geometric mean", statistics.geometric_mean(faster))
        report("speed over the best peer, worst", min(faster), least=1)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.lib = ctypes.CDLL(options.library)
        self.memory = [np.ones(0, np.uint8)] * 2

    def array(self, side: int, shape: Sequence[int], dtype: str) -> np.ndarray:
        """In warm memory from NumPy's allocator. The source's bytes make ordinary numbers."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self.memory[side].size:
            pattern = np.random.default_rng(1).integers(57, 68, 99991, np.uint8)
            self.memory[side] = np.resize(pattern, 64 * MIB << (size // (64 * MIB)).bit_length())
        return self.memory[side][:size].view(dtype).reshape(shape)

    def dtype(self, array: np.ndarray) -> ctypes.c_int:
        code = ctypes.c_int()
        assert self.lib.cow_dtype_from_name(array.dtype.name.encode(), ctypes.byref(code)) == 0
        return code

    def time(self, title: str, runners: dict[str, Run], size: int) -> Times:
        times = race(runners, self.options.rounds, size)
        columns = ("cowshm", "memcpy", *PEERS)
        cells = (f"{times[name]:9.3f}" if name in times else " " * 9 for name in columns)
        print(f"{title:60}{''.join(cells)}".rstrip(), flush=True)
        return times

    def copy(self, case: Case, threads: int) -> tuple[int, Times]:
        src = self.array(0, case.shape, case.dtype)
        view = src[case.cut].transpose(case.order)
        size = view.size * max(view.itemsize, np.dtype(case.to or case.dtype).itemsize)
        flat = [self.array(side, [size], "uint8").ctypes.data for side in (1, 0)]
        dst = self.array(1, view.shape, case.to or case.dtype)
        args = (*operand(dst), self.dtype(dst), *operand(view), self.dtype(view), longs(view.shape))
        args += (view.ndim, ctypes.c_double(case.scale))
        runners: dict[str, Run] = {
            "cowshm": lambda: self.lib.cow_convert_strided(*args),
            "memcpy": lambda: ctypes.memmove(*flat, size),
        }
        assert runners["cowshm"]() == 0
        # A sample of the result shows that each peer does the same work.
        sample = dst.reshape(-1)[::101]
        expected = sample.copy()
        for name in self.options.peers:
            if run := globals()[f"with_{name}"](case, dst, src, threads):
                sample[:] = 0
                run()
                assert np.array_equal(sample, expected), f"{name} differs on {case}"
                runners[name] = run
        return size, self.time(str(case), runners, size)

    def compare(self, title: str, a: np.ndarray, b: np.ndarray, threads: int) -> Times:
        result = (ctypes.c_uint64 * 128)()
        args = (*operand(a), *operand(b), longs(a.shape), a.ndim, self.dtype(a))
        args += (ctypes.c_double(1e-3), 0, result)
        runners: dict[str, Run] = {"cowshm": lambda: self.lib.cow_compare_strided(*args)}
        assert runners["cowshm"]() == 0 and result[:2] == [a.size, 0]
        if "numpy" in self.options.peers:
            runners["numpy"] = lambda: np.allclose(a, b, 1e-3, 1e-3)
        if "torch" in self.options.peers:
            import torch

            torch.set_num_threads(threads)
            x, y = torch.from_numpy(a), torch.from_numpy(b)
            runners["torch"] = lambda: torch.allclose(x, y, 1e-3, 1e-3)
        return self.time(title, runners, a.nbytes)

    def comparisons(self, threads: int) -> None:
        a = np.random.default_rng(1).random((8192, 8192), np.float32)
        times = self.compare("2 x 256 MiB float32", a, a * np.float32(1.0001), threads)
        if "numpy" in times:
            report("speed over numpy.allclose", times["numpy"] / times["cowshm"], 8)
        a = a[:2048].copy()
        self.compare("2 x 64 MiB float32, one transposed", a, np.asfortranarray(a), threads)
        self.compare("2 x 64 MiB float32, every other", a[:, ::2], a.copy()[:, ::2], threads)

    def run(self, suite: str, threads: int) -> None:
        assert self.lib.cow_set_threads(threads) == 0
        title = f"{suite}, {threads} thread(s), ms"
        print(f"\n{title:60}" + "".join(f"{name:>9}" for name in ("cowshm", "memcpy", *PEERS)))
        if suite == "compare":
            self.comparisons(threads)
            return
        cases = SUITES[suite](self.options.seed)[:: self.options.every]
        if cases := [case for case in cases if self.options.only in str(case)]:
            summarize(suite, [self.copy(case, threads) for case in cases])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libcowshm.so")
    parser.add_argument("suites", nargs="+", choices=[*SUITES, "compare"])
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=2018)
    parser.add_argument("--only", default="", help="the cases whose title has this text")
    parser.add_argument("--every", type=int, default=1, help="take one case in this many")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=PEERS, help="with none, only memcpy is timed"
    )
    options = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    bench = Bench(options)
    for suite in options.suites:
        for threads in options.threads:
            bench.run(suite, threads)


if __name__ == "__main__":
    main()
