# SPDX-License-Identifier: LGPL-2.1-or-later
"""A member of a region that runs one line of Python at a time, and says when it has."""

import ctypes
import os
import signal
import sys
from ctypes import byref, c_int64, c_size_t, c_uint64, c_void_p

library = ctypes.CDLL(sys.argv[1])
library.cow_last_error.restype = ctypes.c_char_p
MIB = 1 << 20
PR_SET_PDEATHSIG = 1


def call(function, *args):
    args = [c_uint64(arg) if isinstance(arg, int) else arg for arg in args]
    assert not getattr(library, f"cow_{function}")(*args), library.cow_last_error()


def make(function, *args):
    """Call a function whose last argument is the place for its result."""
    out = c_void_p()
    call(function, *args, byref(out))
    return out


def alloc(size, flags=1):
    return make("alloc", region, size, flags)


def release(buf):
    library.cow_release(buf)


def write(buf, offset, size, byte=7):
    ctypes.memset(make("map", buf).value + offset, byte, size)


def read(buf, size):
    return sum((ctypes.c_ubyte * size).from_address(make("map", buf).value)[::4096])


def ticket(function, buf):
    call(function, buf, 0, ctypes.create_string_buffer(64))


def describe(buf, dtype, offset, shape, strides):
    class Layout(ctypes.Structure):
        _fields_ = [("dtype", ctypes.c_int), ("ndim", ctypes.c_int), ("offset", c_size_t)]
        _fields_ += [("shape", c_int64 * 16), ("strides", c_int64 * 16)]

    call("tensor_describe", buf, byref(Layout(dtype, len(shape), offset, shape, strides)))


def fork(line):
    """Leave a child that has run `line`, and lives as long as this process."""
    done, tell = os.pipe()
    if not os.fork():
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        exec(line, globals())
        os.write(tell, b".")
        signal.pause()
    os.close(tell)
    assert os.read(done, 1)


region = make("region_open", sys.argv[2].encode(), 0, 0)
for line in sys.stdin:
    exec(line)
    print("done", flush=True)
