# SPDX-License-Identifier: LGPL-2.1-or-later
"""Strided copy, conversion and comparison beside memcpy, NumPy, PyTorch and ONNX Runtime.

Everybody reads the same source and writes the same warm destination, in turns.
"""

import argparse
import ctypes
import math
import os
import statistics
import time

import numpy as np

U8, F16, F32, F64, C128 = np.uint8, np.float16, np.float32, np.float64, np.complex128
PERMUTATIONS = [
    ((4096, 4096), F32, (1, 0)),
    ((4099, 4093), F32, (1, 0)),
    ((8192, 4096), F16, (1, 0)),
    ((64, 64, 64, 64), F32, (0, 2, 3, 1)),
    ((256, 224, 224, 3), U8, (0, 3, 1, 2)),
    ((16, 2048, 16, 64), F16, (0, 2, 1, 3)),
    ((48, 56, 52, 60), F64, (3, 2, 1, 0)),
    ((8192, 8192), U8, (1, 0)),
    ((7001, 9001), U8, (1, 0)),
    ((3001, 2803), F64, (1, 0)),
    ((2048, 2048), C128, (1, 0)),
    ((50257, 384), F32, (1, 0)),
    ((24, 700001), F32, (1, 0)),
    ((1400003, 12), F32, (1, 0)),
    ((100, 3, 224, 224), F32, (0, 2, 3, 1)),
    ((8, 4, 1080, 1920), U8, (0, 2, 3, 1)),
    ((16000000, 2), F16, (1, 0)),
    ((32, 56, 56, 256), F16, (0, 3, 1, 2)),
    ((256, 256, 256), F32, (2, 1, 0)),
    ((301, 203, 257), F32, (1, 0, 2)),
    ((16384, 32, 32), F32, (0, 2, 1)),
    ((50000, 17, 19), F32, (0, 2, 1)),
    ((1800000, 3, 3), F32, (0, 2, 1)),
    ((4000, 5000, 3), U8, (1, 0, 2)),
    ((1500, 1100, 10), F32, (1, 0, 2)),
    ((1024, 1024, 3, 3), F64, (2, 3, 1, 0)),
    ((30, 28, 26, 32, 24), F32, (4, 1, 3, 0, 2)),
    ((16, 16, 16, 16, 16, 16), F32, (5, 4, 3, 2, 1, 0)),
    ((15, 17, 19, 21, 13, 23), F16, (3, 0, 5, 1, 4, 2)),
    ((100, 3, 14, 16, 14, 16), F32, (0, 2, 4, 1, 3, 5)),
    ((16, 16, 2, 2, 128, 128), F32, (0, 1, 4, 2, 5, 3)),
]
# What is copied, the source's shape and type, and the view of it.
SLICES = [
    ("padded rows", (4096, 4200), F32, np.s_[:, :4096]),
    ("crop", (400, 256, 256, 3), U8, np.s_[:, 16:240, 16:240]),
    ("rows of 12 bytes", (4000000, 4), F32, np.s_[:, :3]),
    ("rows of 100 bytes", (600000, 128), U8, np.s_[:, :100]),
    ("every other", (4096, 8192), F16, np.s_[:, ::2]),
    ("reversed", (4096, 4096), F32, np.s_[::-1, ::-1]),
    ("RGB to BGR", (10, 1080, 1920, 3), U8, np.s_[..., ::-1]),
]
CONVERSIONS = [
    ((16 << 20,), F32, (0,), F16, 1),
    ((16 << 20,), F16, (0,), F32, 1),
    ((8 << 20,), F64, (0,), F32, 1),
    ((100, 224, 224, 3), U8, (0, 3, 1, 2), F32, 1 / 255),
    ((4096, 4096), F32, (1, 0), F16, 1),
]


def longs(values):
    return (ctypes.c_int64 * len(values))(*values)


def operand(array):
    return ctypes.c_void_p(array.ctypes.data), longs([s // array.itemsize for s in array.strides])


def label(shape, dtype):
    return f"{'x'.join(map(str, shape))} {np.dtype(dtype).name}"


class Bench:
    def __init__(self, options):
        self.options = options
        self.lib = ctypes.CDLL(options.library)
        self.threads = 1
        # Large enough for every case. NumPy takes these from malloc.
        self.memory = [np.ones(size << 20, U8) for size in (80, 80)]
        self.memory[0][:] = np.resize(np.random.default_rng(1).integers(0, 60, 99991, U8), 80 << 20)

    def array(self, which, shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return self.memory[which][:size].view(dtype).reshape(shape)

    def dtype(self, array):
        code = ctypes.c_int()
        assert self.lib.cow_dtype_from_name(array.dtype.name.encode(), ctypes.byref(code)) == 0
        return code

    def set_threads(self, count):
        self.threads = count
        assert self.lib.cow_set_threads(count) == 0
        if self.options.peers:
            import torch

            torch.set_num_threads(count)
        print(f"\n{count} thread(s), ms{'':33} cowshm  memcpy   numpy   torch     ort")

    def race(self, title, runners):
        samples = {name: [] for name in runners}
        for _ in range(self.options.rounds):
            for name, run in runners.items():
                start = time.perf_counter()
                run()
                samples[name].append((time.perf_counter() - start) * 1e3)
        times = {name: statistics.median(values) for name, values in samples.items()}
        cells = (
            f"{times[name]:8.2f}" if name in times else " " * 8
            for name in ("cowshm", "memcpy", "numpy", "torch", "ort")
        )
        print(f"{title:48}{''.join(cells)}".rstrip(), flush=True)
        return times

    def onnx_transpose(self, dst, src, order):
        import onnxruntime as ort
        from onnx import helper

        kind = helper.np_dtype_to_tensor_dtype(src.dtype)
        graph = helper.make_graph(
            [helper.make_node("Transpose", ["x"], ["y"], perm=order)],
            "transpose",
            [helper.make_tensor_value_info("x", kind, src.shape)],
            [helper.make_tensor_value_info("y", kind, dst.shape)],
        )
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        # Idle threads that spin would slow down whoever is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = ort.InferenceSession(model.SerializeToString(), options)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, src.dtype, src.shape, src.ctypes.data)
        binding.bind_output("y", "cpu", 0, dst.dtype, dst.shape, dst.ctypes.data)
        return lambda: session.run_with_iobinding(binding)

    def copy(self, title, src, dtype, scale=1, transposes=None):
        if self.options.only not in title:
            return None
        dst = self.array(1, src.shape, dtype)
        args = (*operand(dst), self.dtype(dst), *operand(src), self.dtype(src), longs(src.shape))
        args += (src.ndim, ctypes.c_double(scale))
        flat = [memory.ctypes.data for memory in self.memory]
        runners = {
            "cowshm": lambda: self.lib.cow_convert_strided(*args),
            "memcpy": lambda: ctypes.memmove(flat[1], flat[0], max(dst.nbytes, src.nbytes)),
        }
        assert runners["cowshm"]() == 0
        if self.options.peers:
            import torch

            assert np.array_equal(dst, src.astype(dtype) if scale == 1 else src * F32(scale))
            if scale == 1:
                runners["numpy"] = lambda: np.copyto(dst, src)
            else:
                runners["numpy"] = lambda: np.multiply(src, F32(scale), out=dst)
            if min(src.strides) > 0:
                to, of = torch.from_numpy(dst), torch.from_numpy(src)
                runners["torch"] = lambda: to.copy_(of) if scale == 1 else to.copy_(of).mul_(scale)
            if transposes and dtype != C128:
                runners["ort"] = self.onnx_transpose(dst, *transposes)
        return self.race(title, runners)

    def permutations(self):
        results = []
        for shape, dtype, order in PERMUTATIONS:
            src = self.array(0, shape, dtype)
            title = f"{label(shape, dtype)} {''.join(map(str, order))}"
            results.append(self.copy(title, src.transpose(order), dtype, transposes=(src, order)))
        results = [times for times in results if times]
        if not results:
            return
        slower = [times["cowshm"] / times["memcpy"] for times in results]
        report("times memcpy, geometric mean", statistics.geometric_mean(slower), most=1.25)
        report("times memcpy, worst", max(slower), most=2)
        if self.options.peers:
            faster = [
                min(times.get(peer, math.inf) for peer in ("numpy", "torch", "ort"))
                / times["cowshm"]
                for times in results
            ]
            report(
                "speed over the best peer, geometric mean", statistics.geometric_mean(faster), 2.5
            )
            report("speed over the best peer, worst", min(faster), 1)

    def copies(self):
        self.permutations()
        for title, shape, dtype, view in SLICES:
            self.copy(f"{label(shape, dtype)} {title}", self.array(0, shape, dtype)[view], dtype)
        for shape, dtype, order, to, scale in CONVERSIONS:
            title = f"{label(shape, dtype)} {''.join(map(str, order))} to {np.dtype(to).name}"
            src = self.array(0, shape, dtype)
            # Arbitrary bits would underflow, which sends NumPy down a slow path.
            src[:] = np.resize(np.arange(1, 250, dtype=dtype), shape)
            self.copy(title, src.transpose(order), to, scale)

    def compare(self, title, a, b):
        result = (ctypes.c_uint64 * 128)()
        args = (*operand(a), *operand(b), longs(a.shape), a.ndim, self.dtype(a))
        args += (ctypes.c_double(1e-3), 0, result)
        runners = {"cowshm": lambda: self.lib.cow_compare_strided(*args)}
        assert runners["cowshm"]() == 0 and result[:2] == [a.size, 0]
        if self.options.peers:
            import torch

            x, y = torch.from_numpy(a), torch.from_numpy(b)
            runners["numpy"] = lambda: np.allclose(a, b, 1e-3, 1e-3)
            runners["torch"] = lambda: torch.allclose(x, y, 1e-3, 1e-3)
        return self.race(title, runners)

    def comparisons(self):
        a = np.random.default_rng(1).random((8192, 8192), F32)
        times = self.compare("2 x 256 MiB float32", a, a * F32(1.0001))
        if self.options.peers:
            report("speed over numpy.allclose", times["numpy"] / times["cowshm"], 8)
        a = a[:2048].copy()
        self.compare("2 x 64 MiB float32, one transposed", a, np.asfortranarray(a))
        self.compare("2 x 64 MiB float32, every other", a[:, ::2], a.copy()[:, ::2])


def report(what, measured, least=0, most=math.inf):
    target = f"at least {least}" if least else f"at most {most}"
    verdict = "met" if least <= measured <= most else "MISSED"
    print(f"  {what:58} {measured:9.3f}  ({target}: {verdict})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["copies", "comparisons"])
    parser.add_argument("library", help="the path of libcowshm.so")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, len(os.sched_getaffinity(0))])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="the copies whose title has this text")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    bench = Bench(options)
    for count in options.threads:
        bench.set_threads(count)
        getattr(bench, options.work)()


if __name__ == "__main__":
    main()
