# SPDX-License-Identifier: LGPL-2.1-or-later
"""cowshm.load()."""

import json
import os
import random
import subprocess

import ml_dtypes
import numpy as np
import pytest
import torch
from processes import MIB, finish, start_python
from safetensors.numpy import save_file

import cowshm

# Says whether it made the shared copy, what it got, and the region. It starts on a line of input.
HOLDER = """
import sys, cowshm
from unittest import mock
reader = cowshm._load._TensorFile
print(flush=True)
sys.stdin.readline()
with mock.patch.object(reader, "read", autospec=True, side_effect=reader.read) as read:
    big = cowshm.load(sys.argv[1])["big"]
big[0] += 1
print(read.called, int(big.sum()), big.base.region_name, flush=True)
sys.stdin.read()
print(int(big.sum()))
"""


def load_at_once(paths):
    holders = [start_python(HOLDER, path) for path in paths]
    for holder in holders:
        holder.stdout.readline()
    for holder in holders:
        print(file=holder.stdin, flush=True)
    return holders, *zip(*(holder.stdout.readline().split() for holder in holders), strict=True)


@pytest.fixture
def unstamped():
    """Gives a mapping of a file through which writes change none of its times."""
    mappings = []

    def mapping(path):
        mappings.append(np.memmap(path, "u1", "r+"))
        mappings[-1][:] = mappings[-1].copy()  # only the first write to a page is stamped
        return mappings[-1]

    return mapping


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


def test_of_unrelated_processes_one_copies_and_the_memory_goes_with_the_last(tmp_path):
    save_file({"big": np.ones(32 * MIB, "u1")}, tmp_path / "m.safetensors")
    (tmp_path / "link").symlink_to("m.safetensors")
    holders, read, sums, names = load_at_once([tmp_path / "m.safetensors", tmp_path / "link"] * 2)
    assert sorted(read) == ["False"] * 3 + ["True"] and set(sums) == {str(32 * MIB + 1)}
    (name,) = set(names)
    assert cowshm.Region(name, create=False).stats()["used"] < 33 * MIB
    holders.pop().kill()
    for holder in holders:
        finish(holder)
    with pytest.raises(FileNotFoundError):
        cowshm.Region(name, create=False)


def test_after_an_unstamped_write_one_process_copies_again_and_holders_keep_theirs(
    tmp_path, unstamped
):
    save_file({"big": np.ones(32 * MIB, "u1")}, path := tmp_path / "m.safetensors")
    file = unstamped(path)
    (old,), _, _, _ = load_at_once([path])
    file[-1] = 8
    holders, read, sums, names = load_at_once([path, tmp_path] * 2)
    assert sorted(read) == ["False"] * 3 + ["True"] and set(sums) == {str(32 * MIB + 8)}
    assert int(finish(old)) == 32 * MIB + 1
    (name,) = set(names)
    with cowshm.Region(name, create=False) as region:
        region.trim()
        assert region.stats()["used"] < 33 * MIB
    for holder in holders:
        finish(holder)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">c16", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_any_changed_bit_of_an_array_is_seen_and_no_change_is_shared(
    tmp_path, unstamped, dtype, order
):
    rng = random.Random(3)
    array = np.frombuffer(rng.randbytes(9 * MIB), dtype).reshape(3, 96, -1)
    np.save(path := tmp_path / "a.npy", np.asarray(array, order=order))
    file, held = unstamped(path), []
    for at in (-1, -array.nbytes, -rng.randrange(array.nbytes)):
        held.append((cowshm.load(path), np.load(path)))
        file[at] ^= 1
    held += [(cowshm.load(path), np.load(path)) for _ in range(2)]
    for got, wanted in held:
        assert got.tobytes() == wanted.astype(got.dtype).tobytes()
    assert cowshm.stats(held[-1][0].base.region_name)["used"] < 4.5 * array.nbytes


def replace_in(file, old, new):
    at = bytes(file).index(old)
    file[at : at + len(new)] = list(new)


def test_unstamped_changes_to_headers_and_shards_are_seen(tmp_path, unstamped):
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"x": "one"}}))
    save_file({"x": np.ones((2, 3), "i4")}, tmp_path / "one")
    save_file({"x": np.full(1, 2)}, tmp_path / "two")
    shard, text = unstamped(tmp_path / "one"), unstamped(index)
    held = [cowshm.load(tmp_path)]
    for file, old, new, name, wanted in [
        (shard, b"[2,3]", b"[3,2]", "x", np.ones((3, 2), "i4")),
        (shard, b"I32", b"U32", "x", np.ones((3, 2), "u4")),
        (text, b"one", b"two", "x", np.full(1, 2)),
    ]:
        replace_in(file, old, new)
        held.append(cowshm.load(tmp_path))
        assert cowshm.compare(held[-1][name], wanted)
    held.append(cowshm.load(tmp_path / "one"))
    replace_in(shard, b'"x"', b'"y"')
    assert list(cowshm.load(tmp_path / "one")) == ["y"]
    replace_in(shard, b"U32", b"???")
    with pytest.raises((TypeError, ValueError), match=r"\?\?\?"):
        cowshm.load(tmp_path / "one")


def test_a_torch_file_is_shared_and_its_unstamped_changes_are_seen(tmp_path, unstamped):
    big = torch.full((MIB,), 0x41, dtype=torch.uint8)
    state = {"big": big, "tail": big[5::2], "small": torch.full((8,), 0x42).byte(), "tag": "old"}
    torch.save(state, path := tmp_path / "m.pt")
    file = unstamped(path)
    first, second = cowshm.load(path), cowshm.load(path)
    region = f"load-{cowshm._load._identity(path)}"
    assert MIB <= cowshm.stats(region)["used"] < 1.5 * MIB
    replace_in(file, b"A" * 100, b"AAAAAZ")
    replace_in(file, b"B" * 8, b"C")
    third = cowshm.load(path)
    assert third["big"][5] == third["tail"][0] == ord("Z") and third["small"][0] == ord("C")
    for old in (first, second):
        assert old.pop("tag") == "old" and all(torch.equal(old[key], state[key]) for key in old)


def test_different_folders_never_stand_for_each_other(tmp_path):
    names = ["MODEL.SAFETENSORS", "Model.SafeTensors", "m.safetensors"] * 2
    held = []
    for number, name in enumerate(names):
        (folder := tmp_path / str(number)).mkdir()
        save_file({"w": np.full(4, number)}, folder / name)
        held.append(cowshm.load(folder)["w"])
    assert [w[0] for w in held] == list(range(6))
    assert len({w.base.region_name for w in held}) == 6
    (tmp_path / "empty").mkdir()
    (tmp_path / "0" / "other.safetensors").symlink_to("MODEL.SAFETENSORS")
    for name, cause in (("empty", "no safetensors file"), ("0", "name one")):
        with pytest.raises(OSError, match=cause):
            cowshm.load(tmp_path / name)


def test_revisions_in_a_download_cache_have_one_index_and_shards_of_their_own(tmp_path):
    (tmp_path / "index").write_text(json.dumps({"weight_map": {"w": "parts/a"}}))
    for number in (1, 2):
        save_file({"w": np.full(4, number)}, tmp_path / f"blob{number}")
        (tmp_path / f"{number}/parts").mkdir(parents=True)
        (tmp_path / f"{number}/M.Safetensors.Index.JSON").symlink_to("../index")
        (tmp_path / f"{number}/parts/a").symlink_to(f"../../blob{number}")
    paths = ["1", "2", "1/M.Safetensors.Index.JSON"]
    one, two, again = (cowshm.load(tmp_path / path)["w"] for path in paths)
    assert (one[0], two[0], again[0]) == (1, 2, 1)
    assert one.base.region_name == again.base.region_name != two.base.region_name
    (tmp_path / "blob1").unlink()
    with pytest.raises(FileNotFoundError, match="parts/a"):
        cowshm.load(tmp_path / "1")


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
