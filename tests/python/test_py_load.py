# SPDX-License-Identifier: LGPL-2.1-or-later
"""cowshm.load()."""

import json
import os
import subprocess

import ml_dtypes
import numpy as np
import pytest
from processes import MIB, finish, start_python
from safetensors.numpy import save_file

import cowshm

HOLDER = """
import sys, cowshm
def bytes_read():
    return int(open("/proc/self/io").readline().split()[1])
before = bytes_read()
state = cowshm.load(sys.argv[1])
state["big"][0] += 1
print(bytes_read() - before > 16 << 20, int(state["big"].sum()), state["big"].base.region_name)
sys.stdout.flush()
sys.stdin.read()
"""


def test_a_checkpoint_arrives_whole_and_private(tmp_path):
    saved = {
        "wé/ight": np.arange(100_000, dtype="f4").reshape(100, -1),
        "half": np.ones(3, ml_dtypes.bfloat16),
        "step": np.array(7),
        "none": np.zeros((0, 2)),
    }
    save_file(saved, tmp_path / "model.safetensors")
    for path in (tmp_path / "model.safetensors", str(tmp_path)):
        state = cowshm.load(path)
        assert state.keys() == saved.keys()
        assert all(cowshm.compare(state[key], saved[key]) for key in saved)
        state["wé/ight"][:] = 0


def test_a_rewritten_file_or_shard_is_read_again(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(np.eye(3, 4)))
    times = os.stat(tmp_path / "a.npy")
    old = cowshm.load(tmp_path / "a.npy")
    np.save(tmp_path / "b.npy", np.asfortranarray(2 * np.eye(3, 4)))
    os.utime(tmp_path / "b.npy", ns=(times.st_atime_ns, times.st_mtime_ns))
    os.rename(tmp_path / "b.npy", tmp_path / "a.npy")
    assert np.array_equal(cowshm.load(tmp_path / "a.npy"), 2 * old) and old[2, 2] == 1

    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"x": "shard.safetensors"}}))
    save_file({"x": np.zeros(4)}, tmp_path / "shard.safetensors")
    first = cowshm.load(index)
    save_file({"x": np.ones(5)}, tmp_path / "shard.safetensors")
    assert cowshm.load(index)["x"].sum() == 5 and first["x"].shape == (4,)


def test_of_unrelated_processes_one_reads_and_the_memory_goes_with_the_last(tmp_path):
    save_file({"big": np.ones(32 * MIB, "u1")}, tmp_path / "m.safetensors")
    (tmp_path / "link").symlink_to("m.safetensors")
    holders = [start_python(HOLDER, tmp_path / name) for name in ("m.safetensors", "link") * 2]
    read, sums, names = zip(*(holder.stdout.readline().split() for holder in holders), strict=True)
    assert sorted(read) == ["False"] * 3 + ["True"] and set(sums) == {str(32 * MIB + 1)}
    (name,) = set(names)
    assert cowshm.Region(name, create=False).stats()["used"] < 33 * MIB
    holders.pop().kill()
    for holder in holders:
        finish(holder)
    with pytest.raises(FileNotFoundError):
        cowshm.Region(name, create=False)


def test_bad_files_say_what_is_wrong(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        cowshm.load(tmp_path / "absent")
    np.save(tmp_path / "objects.npy", np.array([None]))
    with pytest.raises((TypeError, ValueError), match="object"):
        cowshm.load(tmp_path / "objects.npy")
    save_file({"x": np.ones(1000)}, tmp_path / "cut.safetensors")
    os.truncate(tmp_path / "cut.safetensors", 500)
    (tmp_path / "index.json").write_text('{"weight_map": [1]}')
    os.mkfifo(tmp_path / "pipe")
    for name in ("cut.safetensors", "index.json", "pipe"):
        with pytest.raises(ValueError, match=name):
            cowshm.load(tmp_path / name)
    with pytest.raises(ValueError, match="framework"):
        cowshm.load(tmp_path, framework="jax")


def test_the_tool_and_python_read_each_others_names(tmp_path, region):
    def tool(*args):
        program = os.path.join(os.environ.get("builddir", "build"), "cowshm")
        subprocess.run([program, *map(str, args)], check=True, capture_output=True)

    array = np.arange(50_000, dtype="i4").reshape(50, -1)
    cowshm.publish("mine", array, region=region)
    tool("get", region.name, "mine", "-o", tmp_path / "out.npy")
    assert np.array_equal(np.load(tmp_path / "out.npy"), array)
    save_file({"x": array}, tmp_path / "in.safetensors")
    tool("put", region.name, tmp_path / "in.safetensors", "--name", "theirs")
    assert np.array_equal(cowshm.lookup("theirs", region=region)["x"], array)
