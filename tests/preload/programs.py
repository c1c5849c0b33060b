# SPDX-License-Identifier: LGPL-2.1-or-later
"""Real programs, for the tests and the benchmark.

Each function prepares its input in a folder, and returns a job. A job takes a function that starts
a command under some allocator, as subprocess.Popen does, and returns what the program produced.
"""

import hashlib
import random
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

MIB = 1 << 20


def allocator(name):
    """The path of the installed libNAME.so.2, or None."""
    return next(map(str, Path("/usr/lib").glob(f"*/lib{name}.so.2")), None)


def output(start, *command, **options):
    process = start([str(word) for word in command], stdout=subprocess.PIPE, **options)
    result = process.communicate()[0]
    assert process.returncode == 0, result[-4000:].decode(errors="replace")
    return result


def digest(data):
    return hashlib.sha256(data).hexdigest()


def lines(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex("\n", 24).encode()


def sort(folder, scale):
    (folder / "lines").write_bytes(lines(16 * MIB * scale))
    return lambda start: digest(output(start, "env", "LC_ALL=C", "sort", folder / "lines"))


def xz(folder, scale):
    (folder / "plain").write_bytes(lines(MIB * scale // 4) * 16)
    command = ["xz", "-T2", "-3", f"--block-size={2 * scale}MiB", "-c", folder / "plain"]
    return lambda start: digest(output(start, *command))


def gcc(folder, scale):
    numbers = ",".join(map(str, range(60000 * scale)))
    functions = "".join(
        f"int f{i}(int n) {{ int s = 0; while (n--) s += t[n] * {i}; return s; }}\n"
        for i in range(50 * scale)
    )
    (folder / "big.c").write_text(f"int t[] = {{{numbers}}};\n{functions}")

    def job(start):
        output(start, "gcc", "-O2", "-c", "big.c", cwd=folder)
        return digest((folder / "big.o").read_bytes())

    return job


def git_gc(folder, scale):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "pack.threads=1"]
    origin, copy = folder / "origin", folder / "copy"
    output(subprocess.Popen, *git, "init", "-q", origin)
    text = lines(3 * MIB)
    for commit in range(3 * scale):
        text = text[1000:] + lines(20000, commit)
        (origin / "file").write_bytes(text)
        output(subprocess.Popen, *git, "add", "file", cwd=origin)
        output(subprocess.Popen, *git, "commit", "-qm", "change", cwd=origin)

    def job(start):
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(origin / ".git", copy)
        output(start, *git, "--git-dir", copy, "gc", "-q")
        return [digest(pack.read_bytes()) for pack in copy.glob("objects/pack/*.pack")]

    return job


class Redis:
    """A server of our own on loopback, and one connection to it."""

    def __init__(self, start, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = {"bind": "127.0.0.1", "port": port, "dir": folder, "save": "", "logfile": "log"}
        options |= {"enable-debug-command": "yes", "rdbcompression": "no"}
        words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        self.process = start(["redis-server", *words])
        while True:
            try:
                self.stream = socket.create_connection(("127.0.0.1", port)).makefile("rwb")
                return
            except ConnectionRefusedError:
                assert self.process.poll() is None, "redis-server has ended"
                time.sleep(0.005)

    def __enter__(self):
        try:
            while self("PING") != b"PONG":
                time.sleep(0.005)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stream.close()
        self.process.terminate()
        self.process.wait()

    def __call__(self, *words):
        words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        self.stream.write(b"*%d\r\n" % len(words))
        self.stream.writelines(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
        self.stream.flush()
        reply = self.stream.readline()
        assert not reply.startswith(b"-ERR"), reply
        return self.stream.read(int(reply[1:]) + 2)[:-2] if reply[:1] == b"$" else reply[1:-2]


def redis(folder, scale):
    """What BGSAVE writes must be the data as of its start, whatever is written meanwhile."""
    keys, value = 8 * scale, lines(3 * MIB)

    def job(start):
        (folder / "dump.rdb").unlink(missing_ok=True)
        with Redis(start, folder) as call:
            call("DEBUG", "POPULATE", 50000 * scale)
            for key in range(keys):
                call("SET", key, b"%d" % key + value)
            before = call("DEBUG", "DIGEST")
            call("CONFIG", "SET", "rdb-key-save-delay", -100)
            call("BGSAVE")
            for turn in range(1000 * scale):
                call("SETRANGE", turn % keys, turn * 40503 % (3 * MIB), "changed")
            while b"rdb_bgsave_in_progress:1" in call("INFO", "persistence"):
                time.sleep(0.005)
            after = call("DEBUG", "DIGEST")
        with Redis(start, folder) as call:
            assert call("DEBUG", "DIGEST") == before != after
        return before, after

    return job


def pytorch(_folder, scale):
    script = Path(__file__).with_name("train.py")
    return lambda start: output(start, sys.executable, script, scale)


SAMPLES = """
import pathlib, sys, numpy
paths, total = sorted(pathlib.Path(sys.argv[1]).glob("*.npy")), 0
for epoch in range(int(sys.argv[2])):
    for first in range(0, len(paths), 8):
        batch = [numpy.load(path) for path in paths[first : first + 8]]
        for sample in batch:
            sample -= sample.mean()
        total += numpy.concatenate(batch).std()
print(total)
"""


def samples(folder, scale):
    """Loads many files of various sizes, changes each and drops it: the worst case for --merge."""
    import numpy

    generator = numpy.random.default_rng(0)
    for i in range(64):
        numpy.save(folder / f"{i}.npy", generator.random(generator.integers(MIB // 16, MIB // 2)))
    return lambda start: output(start, sys.executable, "-c", SAMPLES, folder, 2 * scale)


def cpython(module):
    """One module of libpython3-testsuite. It produces the outcome of each case."""

    def prepare(folder, _scale):
        def job(start):
            command = ["/usr/bin/python3", "-m", "test", "-v", module]
            log = output(start, *command, cwd=folder, stderr=subprocess.STDOUT).decode()
            return sorted(re.findall(r"^(test\w+ \(\S+\)).*?\.\.\. .*?(ok|skipped)", log, re.M))

        return job

    return prepare
