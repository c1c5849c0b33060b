# SPDX-License-Identifier: LGPL-2.1-or-later
"""Pinning and transfers, on the stand-in driver, which runs a stream's work as late as it can.

torch cannot use that driver, so the tests make the driver calls that torch would.
"""

import contextlib
import ctypes
import faulthandler
import functools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from processes import MIB, fork, isolated, joined, memory, started

import cowshm

STANDIN = Path(cowshm.__file__).parents[2] / "tests/gpu/.libs/libcuda.so.1"
needs_standin = pytest.mark.skipif(
    not STANDIN.exists(), reason="no stand-in driver: make check builds it if there is a toolkit"
)


class Driver:
    """A device, with a stream that is not the default one."""

    def __init__(self, device=0):
        self.library = ctypes.CDLL(str(STANDIN))
        self.context, self.stream = ctypes.c_void_p(), ctypes.c_void_p()
        assert not self.library.cuInit(0)
        assert not self.library.cuDevicePrimaryCtxRetain(ctypes.byref(self.context), device)
        self("cuStreamCreate", ctypes.byref(self.stream), 1)

    def __call__(self, name, *args):
        wide = [ctypes.c_uint64(arg) if isinstance(arg, int) else arg for arg in args]
        assert not self.library.cuCtxPushCurrent_v2(self.context)
        result = getattr(self.library, name)(*wide)
        assert not self.library.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
        assert result == 0, f"{name} gave {result}"

    def has_context(self, device):
        flags, active = ctypes.c_uint(), ctypes.c_int()
        self("cuDevicePrimaryCtxGetState", device, ctypes.byref(flags), ctypes.byref(active))
        return bool(active.value)

    def upload(self, device, array, stream=None):
        """As torch's non-blocking copy."""
        stream = self.stream if stream is None else stream
        self("cuMemcpyHtoDAsync_v2", device.address, array.ctypes.data, array.nbytes, stream)

    def waits(self, step):
        """Whether `step` waits for the stream, and lets another thread run meanwhile."""
        resume, resumed = self.stall(), threading.Event()
        timer = threading.Timer(0.1, lambda: (resumed.set(), resume()))
        timer.start()
        step()
        waited = resumed.is_set()
        timer.join()
        return waited

    def array(self, shape, dtype):
        return DeviceArray(self, np.empty(shape, dtype))

    def stall(self):
        """Hold up the stream until the function that this gives is called."""
        word = ctypes.POINTER(ctypes.c_uint32)()
        self("cuMemHostAlloc", ctypes.byref(word), 4, 1)
        word[0] = 0
        self("cuStreamWaitValue32_v2", self.stream, word, 1, 0)
        return lambda: word.__setitem__(0, 1)


class DeviceArray:
    def __init__(self, driver, model):
        self.driver, self.host, address = driver, model, ctypes.c_uint64()
        driver("cuMemAlloc_v2", ctypes.byref(address), model.nbytes)
        self.address = address.value
        self.__cuda_array_interface__ = model.__array_interface__ | {
            "data": (self.address, False),
            "stream": driver.stream.value,
        }

    def read(self):
        self.driver("cuStreamSynchronize", self.driver.stream)
        self.driver("cuMemcpyDtoH_v2", self.host.ctypes.data, self.address, self.host.nbytes)
        return self.host


def test_without_a_gpu_pinned_arrays_work_and_pinning_says_why_it_cannot():
    if cowshm._core.gpu_count():
        pytest.skip("this machine has a GPU")
    array = cowshm.share(np.arange(MIB), pinned=True)
    clone = cowshm.clone(array)
    array[0] = 5
    assert clone[0] == 0 and not cowshm.is_pinned(array)
    assert cowshm.stats()["pinned"] >= array.nbytes
    with pytest.raises(OSError, match="CUDA|driver"):
        cowshm.pin(array)


@needs_standin
@isolated
def test_copyto_and_compare_reach_a_device_with_any_strides():
    driver = Driver()
    images = np.random.default_rng(0).integers(0, 256, (4, 64, 96, 3), "u1")
    pinned = cowshm.share(images, pinned=True)
    cowshm.publish("images", pinned)
    for source in (images, cowshm.share(images), pinned, cowshm.lookup("images")):
        view = source.transpose(0, 3, 1, 2)[:, ::-1]
        device, copied = driver.array(view.shape, "f2"), cowshm.stats()["copied"]
        cowshm.copyto(device, view)
        assert cowshm.stats()["copied"] == copied
        wanted = view.astype("f2")
        source[:] += 1
        assert np.array_equal(device.read(), wanted)
    assert cowshm.is_pinned(pinned)
    back = np.zeros(wanted.shape, "f4", order="F")
    cowshm.copyto(back, device)
    assert np.array_equal(back, wanted) and cowshm.compare(device, wanted)
    wanted[3, 2, 1, 0] = -1
    assert [pair.position for pair in cowshm.compare(wanted, device).worst] == [(3, 2, 1, 0)]
    with pytest.raises(TypeError, match="int64"):
        cowshm.copyto(device, 1)


@needs_standin
@isolated
def test_only_a_process_that_uses_cuda_page_locks():
    Driver()
    early = cowshm.empty(MIB, pinned=True)
    assert not cowshm.is_pinned(early) and cowshm.is_pinned(cowshm.pin(early)[5:])
    assert cowshm.is_pinned(cowshm.zeros(3, pinned=True))
    assert cowshm.is_pinned(cowshm.pin(cowshm.zeros(MIB, shared_writes=True)))
    with pytest.raises(ValueError, match="pinned=True"):
        cowshm.pin(cowshm.empty(MIB))
    cowshm.publish("x", early)
    with pytest.raises(ValueError, match="lazy clone"):
        cowshm.pin(cowshm.lookup("x"))
    # The stand-in ends a forked child that calls it.
    queue = cowshm.Queue()
    joined(started(lambda: queue.put(cowshm.zeros(MIB, pinned=True)), context=fork))
    assert cowshm.is_pinned(queue.get())


@needs_standin
@isolated
def test_a_pinned_batch_dropped_during_its_transfer_is_not_reused():
    import torch

    driver = Driver()
    faulthandler.dump_traceback_later(60, exit=True)
    # Of varying size, so that they lie across what was page-locked for earlier ones.
    data = [torch.full((100_000 + i * 370_001 % 900_000,), float(i)) for i in range(12)]
    labelled = list(zip(data, torch.arange(12), strict=True))
    loader = cowshm.torch.DataLoader(labelled, 1, num_workers=1, pin_memory=True)
    for batch, _ in loader:
        cowshm.copyto(driver.array(batch.shape, "f4"), batch)
    del batch, _
    labelled.reverse()
    devices = [driver.array(len(sample), "f4") for sample, _ in labelled]
    resume = driver.stall()
    for (batch, label), device in zip(loader, devices, strict=True):
        assert cowshm.is_pinned(batch) and cowshm.is_pinned(label)
        driver(
            "cuMemcpyHtoDAsync_v2", device.address, batch.data_ptr(), batch.nbytes, driver.stream
        )
        del batch, label
    assert cowshm.stats()["copied"] == 0 and cowshm.stats()["used"] >= sum(x.nbytes for x in data)
    resume()
    assert all((device.read() == 11 - i).all() for i, device in enumerate(devices))
    while cowshm.stats()["used"]:
        time.sleep(0.01)


@pytest.mark.parametrize("size", [100, 3 * MIB])
def test_a_forked_child_that_writes_to_a_pinned_array_faults(size):
    array = cowshm.zeros(size, "u1", pinned=True)

    def child():
        faulthandler.disable()
        array[:] = 7

    joined(started(child), status=-signal.SIGSEGV)
    assert not array.any()


@pytest.mark.parametrize("size", [4096, MIB])
@pytest.mark.parametrize("copy", [cowshm.clone, cowshm.share])
def test_a_copy_of_a_pinned_array_is_isolated_from_a_forked_child(copy, size):
    array = copy(cowshm.share(np.ones(size, "u1"), pinned=True))

    def child():
        assert array.all()
        array[:] = 7

    joined(started(child))
    assert (array == 1).all()


@needs_standin
@pytest.mark.parametrize("first_use", ["pin", "upload"])
@isolated
def test_a_pinned_array_from_before_the_first_use_of_cuda_outlasts_its_transfer(first_use):
    driver = Driver()
    small, large = (cowshm.share(np.ones(size, "u1"), pinned=True) for size in (4096, 5 * MIB))
    device = driver.array(4096, "u1")
    if first_use == "pin":
        cowshm.pin(cowshm.zeros(4096, "u1", pinned=True))
    else:
        cowshm.copyto(device, np.zeros(4096, "u1"))
    assert cowshm.is_pinned(small) and cowshm.is_pinned(large)
    resume = driver.stall()
    driver("cuMemcpyHtoDAsync_v2", device.address, small.ctypes.data, 4096, driver.stream)
    del small
    later = [cowshm.share(np.full(4096, 9, "u1"), pinned=True) for _ in range(4)]
    resume()
    assert (device.read() == 1).all() and later[0][0] == 9


@needs_standin
@isolated
def test_a_pin_of_shared_writes_that_waits_for_the_device_lets_threads_run_and_ctrl_c_in():
    driver = Driver()
    faulthandler.dump_traceback_later(60, exit=True)
    shared = [cowshm.pin(cowshm.zeros(MIB, shared_writes=True))]

    def make(size):
        return cowshm.empty(size, "u1", pinned=True, shared_writes=True)

    # The last lies across the end of what was page-locked for the first, where one is in use.
    make(3 * MIB)
    while cowshm.stats()["used"] > shared[0].nbytes + MIB:
        time.sleep(0.01)
    shared.append(make(MIB))
    resume = driver.stall()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        make(5 * MIB)
    resume()
    while cowshm.stats()["used"] > shared[0].nbytes + 2 * MIB:
        time.sleep(0.01)
    assert driver.waits(lambda: make(5 * MIB))
    assert driver.waits(shared.clear)


@needs_standin
@isolated
def test_a_pinned_array_in_a_container_comes_through_a_queue_pinned():
    Driver()
    with cowshm.Queue() as queue:
        queue.put({"x": cowshm.pin(cowshm.share(np.arange(MIB), pinned=True))})
        array = queue.get()["x"]
    assert cowshm.is_pinned(array) and np.array_equal(array, np.arange(MIB))


def test_an_array_in_a_container_is_written_in_place_after_a_queue():
    with cowshm.Queue() as queue:
        queue.put({"x": cowshm.zeros(32 * MIB, "u1")})
        array = queue.get()["x"]
    before = memory("Anonymous")
    array[:] = 1
    assert memory("Anonymous") - before < 8 * MIB


@needs_standin
@isolated
def test_device_arrays_agree_on_the_default_stream_however_they_name_it():
    driver = Driver()
    a, b = driver.array(10, "f4"), driver.array(10, "f4")
    own = driver.stream.value
    for value, streams in enumerate([(1, None), (0, 1), (None, None), (None, own), (own, None)]):
        a.__cuda_array_interface__["stream"], b.__cuda_array_interface__["stream"] = streams
        cowshm.copyto(b, np.full(10, value, "f4"))
        driver("cuCtxSynchronize")
        cowshm.copyto(a, b)
        assert cowshm.compare(a, b) and (a.read() == value).all()


@needs_standin
@isolated
def test_a_device_array_is_read_on_its_own_device_after_the_work_on_its_own_stream():
    first, second, beside = Driver(0), Driver(1), Driver(1)
    ones = cowshm.pin(cowshm.share(np.ones(100, "f4"), pinned=True))

    def being_written(stream):
        array = second.array(100, "f4")
        array.__cuda_array_interface__["stream"] = stream
        second.upload(array, ones, stream)
        return array

    for stream in (1, second.stream.value):
        back = np.zeros(100, "f4")
        cowshm.copyto(back, being_written(stream))
        assert (back == 1).all()
        for target in (first.array(100, "f4"), beside.array(100, "f4")):
            cowshm.copyto(target, being_written(stream))
            assert (target.read() == 1).all()
        assert cowshm.compare(target, being_written(stream))
    empty = second.array(1, "f4")
    empty.__cuda_array_interface__ |= {"shape": (0,), "data": (0, False), "stream": None}
    cowshm.copyto(empty, np.zeros(0, "f4"))


@needs_standin
@isolated
def test_a_copy_to_a_device_has_ended_on_return_unless_it_is_non_blocking():
    driver = Driver()
    pinned = cowshm.pin(cowshm.share(np.ones(MIB, "u1"), pinned=True))
    cowshm.publish("x", pinned)
    device = driver.array(MIB, "u1")
    for source in (np.ones(MIB, "u1"), pinned, cowshm.lookup("x"), driver.array(MIB, "u1")):
        assert driver.waits(functools.partial(cowshm.copyto, device, source))
        # What to_device() calls.
        views = [cowshm._copy.view_of(x, "it") for x in (device, source)]
        resume = driver.stall()
        cowshm._gpu.copy(*views, non_blocking=True)
        resume()


@needs_standin
@isolated
def test_a_background_thread_makes_no_context_and_spoils_no_capture():
    import torch

    driver, main = Driver(1), threading.current_thread()
    capturer = Driver(1)

    def current_device():
        return int(threading.current_thread() is main)

    def is_current_stream_capturing():
        Driver(current_device())  # as the runtime makes a context
        return False

    class Graph:
        def capture_begin(self, fail=False):
            if fail:
                raise RuntimeError("no capture began")
            capturer("cuStreamBeginCapture_v2", capturer.stream, 0)

        def capture_end(self):
            capturer("cuStreamEndCapture", capturer.stream, ctypes.byref(ctypes.c_void_p()))

    @contextlib.contextmanager
    def capture(graph):
        graph.capture_begin()
        yield
        graph.capture_end()

    @contextlib.contextmanager
    def capture_of_other_code():
        with cowshm.capturing():
            capturer("cuStreamBeginCapture_v2", capturer.stream, 0)
            yield
            capturer("cuStreamEndCapture", capturer.stream, ctypes.byref(ctypes.c_void_p()))

    assert {"capture_begin", "capture_end"} <= vars(torch.cuda.CUDAGraph).keys()
    torch.cuda.CUDAGraph, torch.cuda.is_initialized = Graph, lambda: True
    torch.cuda.current_device = current_device
    torch.cuda.is_current_stream_capturing = is_current_stream_capturing
    with ThreadPoolExecutor(1) as background:
        for block in (contextlib.nullcontext(), capture(Graph()), capture_of_other_code()):
            arrays = [background.submit(cowshm.share, np.ones(MIB, "u1"), pinned=True).result()]
            background.submit(int).result()  # the pool forgets the result
            assert cowshm.is_pinned(arrays[0]) and not driver.has_context(0)
            with pytest.raises(RuntimeError):
                Graph().capture_begin(fail=True)
            device, resume = driver.array(MIB, "u1"), driver.stall()
            driver.upload(device, arrays[0])
            with block:
                background.submit(arrays.clear).result()
                cowshm.zeros(MIB, "u1", pinned=True)
            resume()
            assert (device.read() == 1).all() and not driver.has_context(0)
            while cowshm.stats()["used"]:
                time.sleep(0.01)


@needs_standin
@isolated
def test_a_dropped_array_that_cannot_be_held_is_kept_until_a_later_drop():
    driver = Driver()
    first, second = (cowshm.pin(cowshm.share(np.ones(MIB, "u1"), pinned=True)) for _ in range(2))
    device, resume = driver.array(MIB, "u1"), driver.stall()
    driver("cuMemcpyHtoDAsync_v2", device.address, first.ctypes.data, MIB, driver.stream)

    def refuse(device, buffer):
        raise MemoryError

    # Not a Mock, whose record of the call would keep the buffer.
    with mock.patch.object(cowshm._core, "gpu_hold", refuse):
        del first
    used = cowshm.stats()["used"]
    del second
    resume()
    assert used >= 2 * MIB and (device.read() == 1).all()
    while cowshm.stats()["used"]:
        time.sleep(0.01)
