# SPDX-License-Identifier: LGPL-2.1-or-later
"""Every command refuses a file that is not a sound region, by name, and leaves it as it was."""

import os
import re
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

KEPT = Path(__file__).resolve().parent / "region-v1.tar.gz"
# In the file: two fields of the identity, and the first buffer's count and the first hold.
VERSION_AT, ID_AT = 8, 16
CONTEXTS_AT, HOLDS_AT = 270336, 12853248
COUNT_AT, HOLD_AT = CONTEXTS_AT + 48 + 4, HOLDS_AT + 16

# Each succeeds on the kept region. {region} is its path, and {file} that of a .npy file.
COMMANDS = [
    "check {region}",
    "check {region} --lock",
    "diff {region}:tensor {region}:tensor",
    "gc {region}",
    "get {region} tensor -o {file}",
    "ls {region}",
    "ls {region} checkpoint",
    "map {region}",
    "put {region} {file} --name new",
    "rm {region} plain",
    "run --region {region} true",
    "show {region} tensor",
    "stat {region}",
    "top {region} --count 1 --json",
]
# The kept region has no topic.
REFUSING = [*COMMANDS, "watch {region} frames"]


def overwrite(at, data):
    def change(path):
        with path.open("r+b") as file:
            file.seek(at)
            file.write(data)

    return change


SPOILERS = {
    "damaged header": (overwrite(ID_AT, bytes(16)), "damaged"),
    "damaged table": (overwrite(HOLD_AT, b"\xff" * 16), "damaged"),
    "damaged count": (overwrite(COUNT_AT, struct.pack("=I", 1000)), "damaged"),
    "truncated": (lambda path: os.truncate(path, path.stat().st_size - 1), "truncated"),
    "truncated header": (lambda path: os.truncate(path, 100), "damaged"),
    "foreign": (lambda path: path.write_text("somebody's notes\n" * 1000), "not a cowshm region"),
    "empty": (lambda path: os.truncate(path, 0), "not a cowshm region"),
    "newer": (overwrite(VERSION_AT, struct.pack("=I", 1000)), "newer"),
}


def cowshm(*args):
    tool = Path(os.environ["builddir"]) / "cowshm"  # noqa: SIM112
    return subprocess.run([tool, *args], capture_output=True, text=True, timeout=60, check=False)


def contents(path):
    """Its identity and the pages that are not zeros: reading a hole in a mapping fills it."""
    pages = {}
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        at = 0
        while True:
            try:
                at = file.seek(at, os.SEEK_DATA)
            except OSError:
                return status.st_ino, status.st_size, status.st_mode, pages
            page = file.read(4096)
            if page.strip(b"\0"):
                pages[at] = page
            at += 4096


@pytest.fixture
def region():
    with tempfile.TemporaryDirectory(prefix="cowshm-test-", dir="/dev/shm") as folder:
        subprocess.run(["tar", "-xzof", KEPT, "-C", folder], check=True)
        yield Path(folder) / "region-v1"


@pytest.fixture
def run(region, tmp_path):
    file = tmp_path / "array.npy"
    np.save(file, np.arange(3))
    return lambda line: cowshm(*(word.format(region=region, file=file) for word in line.split()))


def test_every_command_that_takes_a_region_is_tried():
    commands = re.findall(r"^  (\w+)  ", cowshm("--help").stdout, re.MULTILINE)
    taking = {name for name in commands if "REGION" in cowshm(name, "--help").stdout}
    # doctor only asks who has the region's lock.
    assert taking - {"doctor"} == {line.split()[0] for line in REFUSING}


@pytest.mark.parametrize("line", COMMANDS)
def test_command_accepts_the_kept_region(run, line):
    done = run(line)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("fault", SPOILERS)
@pytest.mark.parametrize("line", REFUSING)
def test_command_refuses_by_name_and_changes_nothing(region, run, line, fault):
    spoil, cause = SPOILERS[fault]
    spoil(region)
    before = contents(region)
    done = run(line)
    assert done.returncode > 0, done.stdout
    assert str(region) in done.stdout + done.stderr
    assert cause in done.stdout + done.stderr
    assert contents(region) == before
    assert list(region.parent.iterdir()) == [region]


@pytest.mark.parametrize("fault", SPOILERS)
def test_rm_removes_any_region_and_never_another_file(region, run, fault):
    spoil, cause = SPOILERS[fault]
    spoil(region)
    before = contents(region)
    done = run("rm {region}")
    if cause == "not a cowshm region":
        assert done.returncode == 1
        assert f"'{region}': {cause}" in done.stderr
        assert contents(region) == before
    else:
        assert done.returncode == 0, done.stderr
        assert not region.exists()
