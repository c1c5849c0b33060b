# SPDX-License-Identifier: LGPL-2.1-or-later
"""The arrays of messages that nobody can read are freed, and those of others never."""

import multiprocessing
import pickle
import signal
import sys

import numpy as np
import pytest
from processes import MIB, descriptors, fork, in_a_new_job, joined, started

import cowshm

any_pipe = pytest.mark.parametrize("duplex", [False, True])


def used():
    """Unlike stats(), this does not itself free anything."""
    cowshm.default_region()._open().trim()
    return cowshm.default_region()._open().stat(1)


def send_three(writer):
    for i in range(3):
        writer.send({"array": np.full(MIB, i, "u1")})


def stalled_reader(reader, writer):
    ready = fork.Event()

    def stall():
        writer.close()
        ready.set()
        signal.pause()

    process = started(stall)
    ready.wait()
    reader.close()
    return process


def killed(process):
    process.kill()
    joined(process, status=-signal.SIGKILL)


@any_pipe
@pytest.mark.parametrize("closes", [False, True])
def test_a_sender_frees_what_a_killed_reader_left(duplex, closes):
    def check():
        before = descriptors()
        reader, writer = fork.Pipe(duplex)
        process = stalled_reader(reader, writer)
        send_three(writer)
        if closes:
            writer.close()
        assert cowshm.stats()["used"] == 3 * MIB
        killed(process)
        assert used() == 0
        writer.close(), process.close()
        assert descriptors() <= before + 1  # The Event's heap has one.

    in_a_new_job(check)


@any_pipe
def test_the_last_reader_frees_what_an_ended_sender_left(duplex):
    def check():
        reader, writer = fork.Pipe(duplex)
        joined(started(send_three, writer))
        writer.close()
        go = fork.Event()

        def read_one():
            go.wait()
            assert not reader.recv()["array"].any()
            reader.close()

        process = started(read_one)
        reader.close()
        assert used() == 3 * MIB
        go.set()
        joined(process)
        assert used() == 0

    in_a_new_job(check)


def test_whoever_has_the_other_end_frees_what_was_between_two_dead_processes():
    def check():
        reader, writer = fork.Pipe(duplex=False)
        process = stalled_reader(reader, writer)
        joined(started(send_three, writer))
        killed(process)
        writer.close()
        assert used() == 0

    in_a_new_job(check)


@any_pipe
def test_a_second_reader_gets_what_a_killed_one_left(duplex):
    def check():
        reader, writer = fork.Pipe(duplex)
        process = started(signal.pause)
        send_three(writer)
        writer.close()
        killed(process)
        assert [reader.recv()["array"][-1] for _ in range(3)] == [0, 1, 2]
        with pytest.raises(EOFError):
            reader.recv()

    in_a_new_job(check)


@any_pipe
def test_bytes_that_were_read_stay_good_after_the_reader_closes(duplex):
    def check():
        reader, writer = fork.Pipe(duplex)
        send_three(writer)
        message = reader.recv_bytes()
        reader.close()
        with pytest.raises(OSError):
            send_three(writer)
        assert cowshm.stats()["used"] == MIB and not pickle.loads(message)["array"].any()

    in_a_new_job(check)


def test_a_sender_forgets_the_tickets_that_were_read():
    def check():
        reader, writer = fork.Pipe()
        for _ in range(100):
            writer.send([np.ones(1000)])
            reader.recv()
        cowshm.stats()
        assert not any(route.tickets for route in cowshm._unread._routes.values())

    in_a_new_job(check)


def test_the_arguments_of_a_child_that_fails_to_start_are_freed():
    def check():
        context = multiprocessing.get_context("spawn")
        sys.modules["__main__"].__spec__ = None
        sys.modules["__main__"].__file__ = "/nonexistent/script.py"
        joined(started(print, np.ones(MIB), context=context), status=1)
        assert used() == 0

    in_a_new_job(check)
