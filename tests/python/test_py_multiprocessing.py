# SPDX-License-Identifier: LGPL-2.1-or-later
"""install(), with NumPy arrays. Each test is a job of its own."""

import concurrent.futures
import multiprocessing
import os
import pickle
import signal
import struct
import threading
from multiprocessing.connection import Client, Listener
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from processes import METHODS, MIB, fork, in_a_new_job, isolated, joined, run_python, started

import cowshm


def tickets():
    return cowshm.stats()["tickets"]


def in_region(array):
    return getattr(array.base, "region_name", None) == cowshm.default_region().name


def double(array):
    assert in_region(array)
    array *= 2
    return np.array(array)


def relay(array, pipe, queue, method):
    assert in_region(array)
    array[0] = -1
    pipe.send(double(pipe.recv()))
    joined(started(send_ones, queue, context=multiprocessing.get_context(method)))


def send_ones(queue):
    queue.put({"ones": np.ones(MIB)})


@pytest.mark.parametrize("method", METHODS)
@isolated
def test_every_channel_carries_tickets_also_in_grandchildren(method):
    context = multiprocessing.get_context(method)
    array = cowshm.share(np.arange(float(MIB)))
    (here, there), queue = context.Pipe(), context.Queue()
    child = context.Process(target=relay, args=(array, there, queue, method))
    cowshm.install()
    child.start()
    here.send(array)
    results = [here.recv(), 2 * array, queue.get()["ones"]]
    assert in_region(results[0]) and in_region(results[2]) and results.pop().sum() == MIB
    joined(child)
    with context.Pool(2) as pool:
        results += pool.map(double, [array, np.array(array)], chunksize=1)
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        results.append(executor.submit(double, array).result())
    assert all(map(in_region, results[2:]))
    assert all(np.array_equal(result, 2 * np.arange(MIB)) for result in results)
    assert array[0] == 0 and tickets() == 0


def test_a_fork_server_older_than_the_import_still_serves_the_job():
    run_python("""
import multiprocessing.forkserver
multiprocessing.forkserver.ensure_running()
import cowshm, numpy, test_py_multiprocessing as tests
cowshm.install()
with multiprocessing.get_context("forkserver").Pool(1) as pool:
    assert tests.in_region(pool.apply(tests.double, [numpy.ones(100_000)]))
""")


def test_a_child_whose_parent_is_no_member_sends_the_bytes():
    run_python("""
import multiprocessing, numpy
def child(pipe):
    import cowshm
    cowshm.install()
    pipe.send((numpy.ones(1000), cowshm.SharedList("abc")))
here, there = multiprocessing.Pipe()
process = multiprocessing.get_context("fork").Process(target=child, args=(there,))
process.start()
process.join()
array, records = here.recv()
assert array.sum() == 1000 and list(records) == ["a", "b", "c"]
""")


@isolated
def test_a_message_is_small_good_once_and_plain_pickle_has_the_data():
    array = cowshm.zeros(8 * MIB, "u1")
    assert len(ForkingPickler.dumps(array)) > array.nbytes
    cowshm.install()
    message = ForkingPickler.dumps([array, array[1:], "text"])
    array[:] = 1
    assert len(message) < 1000 and tickets() == 1 and cowshm.stats()["copied"] == 0
    whole, part, text = pickle.loads(message)
    assert not whole.any() and text == "text"
    whole[1] = 9
    assert part[0] == 9
    with pytest.raises(OSError, match="already redeemed"):
        pickle.loads(message)
    assert len(pickle.dumps(array)) > array.nbytes
    assert bytes(ForkingPickler.dumps({"no": ["arrays"]})) == pickle.dumps({"no": ["arrays"]}, 5)


@isolated
def test_a_small_lone_array_goes_inside_the_message_unless_its_memory_is_special():
    cowshm.install()
    array = cowshm.share(np.arange(1024).reshape(4, -1))
    message = ForkingPickler.dumps(array)
    assert tickets() == 0
    arrived = pickle.loads(message)
    assert arrived.dtype == array.dtype and np.array_equal(arrived, array)
    arrived[0, 0] = 9
    assert array[0, 0] == 0
    for kind in ("shared_writes", "pinned"):
        message = ForkingPickler.dumps(cowshm.zeros(512, **{kind: True}))
        assert tickets() == 1 and not pickle.loads(message).any()


def test_small_arrays_of_every_kind_arrive_whole_and_never_fill_a_pipe():
    def check():
        ours, theirs = fork.Pipe()
        dtypes = [*np.typecodes["AllInteger"], *np.typecodes["AllFloat"], "?", ">i4", "M8[s]", "S2"]
        dtypes += [np.dtype("f4", metadata={"unit": "m"}), np.dtype("i2,f8"), "O"]
        for dtype in dtypes:
            for shape in ((), (0, 2), (1,), (3, 5), (1, 2, 1, 4), (2900,)):
                array = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
                array.flags.writeable = len(shape) != 2
                for sent in (array, array.T):
                    ours.send(sent)
                    got = theirs.recv()
                    assert got.dtype == sent.dtype
                    assert (got.dtype.metadata or None) == sent.dtype.metadata
                    assert np.array_equal(got, sent) and got.flags.carray | got.flags.farray
        for i in range(50):
            ours.send(np.full(10_000, i))
        assert [theirs.recv()[-1] for _ in range(50)] == list(range(50))

    in_a_new_job(check)


def test_a_small_array_is_a_plain_pickle_and_a_cut_one_is_refused():
    def check():
        ours, theirs = fork.Pipe()
        array = np.arange(6, dtype="f2").reshape(2, 3)
        message = bytes(ForkingPickler.dumps(array))
        assert b"cowshm" not in message and np.array_equal(pickle.loads(message), array)
        longer = message.replace(b"J\3", b"J\4")
        for bad in (longer, *(message[:-cut] + message[-3:] for cut in range(6, 16))):
            ours.send_bytes(bad)
            with pytest.raises((pickle.UnpicklingError, ValueError, EOFError)):
                theirs.recv()

    in_a_new_job(check)


@pytest.mark.parametrize("duplex", [False, True])
def test_messages_pass_to_and_from_stock_connections_through_signals(duplex):
    messages = [b"", b"x", os.urandom(70_000), os.urandom(3 * MIB)]

    def check():
        reader, writer = fork.Pipe(duplex)

        def write_both_ways():
            signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
            for message in messages:
                writer.send_bytes(message)
                for size in (struct.pack("!i", len(message)), struct.pack("!iQ", -1, len(message))):
                    writer._send(size + message)
            writer._send(struct.pack("!i", 9) + b"short")

        signal.signal(signal.SIGALRM, lambda *arguments: None)
        process = started(write_both_ways)
        writer.close()
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        for message in messages:
            assert reader._recv_bytes().getvalue() == message
            assert reader.recv_bytes() == reader.recv_bytes() == message
        with pytest.raises(OSError, match="end of file during message"):
            reader.recv()
        with pytest.raises(EOFError):
            reader.recv()
        joined(process)

        reader, writer = fork.Pipe(duplex)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for block in (reader.recv, lambda: writer.send(messages[-1])):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                block()

    in_a_new_job(check)


@isolated
def test_what_cannot_be_shared_is_pickled_as_before():
    cowshm.install()
    for value in (np.array([{}] * 5000), bytearray(50_000)):
        message = ForkingPickler.dumps(value)
        assert tickets() == 0 and type(pickle.loads(message)) is type(value)
    with pytest.raises(TypeError, match="pickle"):
        ForkingPickler.dumps([np.ones(MIB), threading.Lock()])
    assert cowshm.stats()["buffers"] == 0


def test_a_full_region_sends_the_bytes():
    region = cowshm.Region(limit=16 * MIB)
    code = """
import cowshm, numpy, multiprocessing
cowshm.install()
arrays = [numpy.full(6 << 20, i, "u1") for i in range(5)] + [numpy.ones(50 << 20, "u1")[::2]]
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert all(map(numpy.array_equal, pool.apply(list, [arrays]), arrays))
"""
    run_python(code, env={"COWSHM_REGION": region.name})
    assert region.stats()["buffers"] == 0


@isolated
def test_managers_and_network_connections_get_the_data():
    cowshm.install()
    array, records = np.ones(2000), cowshm.SharedList(range(3))
    for address in (("127.0.0.1", 0), None):
        with Listener(address) as listener, Client(listener.address) as client:
            server = listener.accept()
            for sender, receiver in ((client, server), (server, client)):
                sender.send(array)
                assert receiver.recv_bytes() == pickle.dumps(array)
                sender.send(records)
                assert tickets() == 0 and list(receiver.recv()) == [0, 1, 2]
    with fork.Manager() as manager:
        table = manager.dict(x=array)
        assert not in_region(table["x"]) and table["x"].sum() == 2000


def fill_and_count(array, records):
    array[:] = len(records)
    assert records[-1] == "9999"


@isolated
def test_shared_lists_and_shared_writes_need_no_install():
    array, records = cowshm.zeros(4, shared_writes=True), cowshm.SharedList(map(str, range(10000)))
    message = ForkingPickler.dumps(records)
    assert len(message) < 1000 and len(pickle.loads(message)) == 10000
    assert len(ForkingPickler.dumps(cowshm.zeros(MIB, "u1"))) > MIB
    joined(
        started(fill_and_count, array[1:], records, context=multiprocessing.get_context("spawn"))
    )
    assert array.tolist() == [0, 10000, 10000, 10000]


@isolated
def test_arrays_of_another_region_outlive_their_sender(tmp_path):
    cowshm.install()
    path = os.path.join(tmp_path, "a.npy")
    np.save(path, np.arange(MIB))
    here, there = fork.Pipe()
    there.send(cowshm.load(path))
    assert cowshm.stats()["used"] == 0
    assert here.recv()[-1] == MIB - 1
    np.save(path, np.arange(MIB + 1))
    joined(started(lambda: there.send(cowshm.load(path))))
    assert here.recv()[-1] == MIB
    joined(started(lambda: there.send(cowshm.SharedList("abc", region=cowshm.Region()))))
    assert list(here.recv()) == ["a", "b", "c"]


@isolated
def test_unread_messages_go_with_their_last_reader_and_no_sooner():
    cowshm.install()
    reader, writer = fork.Pipe(duplex=False)
    go = fork.Event()

    def read_one():
        go.wait()
        assert reader.recv().all()
        assert tickets() == 2
        reader.close()

    child = started(read_one)
    for _ in range(3):
        writer.send(np.ones(MIB))
    reader.close()
    go.set()
    joined(child)
    assert cowshm.stats()["used"] == 0
    with pytest.raises(BrokenPipeError):
        writer.send(np.ones(MIB))
    queue = fork.Queue()
    joined(started(queue.put, np.ones(MIB)))
    assert tickets() == 1
    del queue
    assert cowshm.stats()["used"] == 0
