# SPDX-License-Identifier: LGPL-2.1-or-later
"""cowshm.load()."""

import json
import os
import random
import re
import subprocess
import sys
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from processes import MIB, finish, start_python
from safetensors.numpy import save_file
from torch.utils._pytree import tree_map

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


def mixed_arrays():
    values = np.random.default_rng(0).normal(size=(300, 70))
    kinds = ["f2", ml_dtypes.bfloat16, "f4", "f8", "i8", "?"]
    return {np.dtype(kind).name: values.astype(kind) for kind in kinds}


def write_gguf(path, arrays):
    gguf = pytest.importorskip("gguf")
    writer = gguf.GGUFWriter(path, "test")
    for name, array in arrays.items():
        packed = {"bfloat16": "BF16", "uint8": "Q8_0"}.get(array.dtype.name)
        writer.add_tensor(name, array, raw_dtype=packed and gguf.GGMLQuantizationType[packed])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


WRITERS = {
    "safetensors": (lambda path, arrays: save_file(arrays, path), None),
    "npz": (lambda path, arrays: np.savez(path, **arrays), "bfloat16"),
    "deflated.npz": (lambda path, arrays: np.savez_compressed(path, **arrays), "bfloat16"),
    "gguf": (write_gguf, "bool"),
}


@pytest.mark.parametrize("dtype", [None, np.float16, "bfloat16", "f4", float])
@pytest.mark.parametrize("ending", WRITERS)
def test_each_format_is_converted_once_and_shared(tmp_path, ending, dtype):
    write, lacks = WRITERS[ending]
    saved = {name: array for name, array in mixed_arrays().items() if name != lacks}
    write(path := tmp_path / f"m.{ending}", saved)
    as_it_is, first = cowshm.load(path), cowshm.load(path, dtype=dtype)
    with mock.patch.object(cowshm._load._TensorFile, "read", side_effect=AssertionError):
        second = cowshm.load(path, dtype=dtype)
    for name, array in saved.items():
        wanted = array.astype("f8").astype(dtype) if dtype and "float" in name else array
        assert cowshm.compare(first[name], wanted) and cowshm.compare(second[name], wanted)
        assert cowshm.compare(as_it_is[name], array)


@pytest.mark.parametrize("ending", ["safetensors", "gguf", "npy"])
def test_an_unstamped_change_is_seen_through_a_conversion(tmp_path, unstamped, ending):
    array, path = np.ones((1100, 1000), "f2"), tmp_path / f"m.{ending}"
    if ending == "npy":
        np.save(path, np.asfortranarray(array.astype(">f2")))
    else:
        WRITERS[ending][0](path, {"x": array})
    file = unstamped(path)
    old = cowshm.load(path, dtype="f8")
    file[-2:] = 0
    array[-1, -1] = 0
    old, new = (x if ending == "npy" else x["x"] for x in (old, cowshm.load(path, dtype="f8")))
    assert old.all() and cowshm.compare(new, array.astype("f8"))


def test_an_unstamped_change_of_a_npz_is_seen(tmp_path, unstamped):
    np.savez(path := tmp_path / "m.npz", **{"a/data.pkl": np.zeros(9)})
    np.savez(other := tmp_path / "n.npz", **{"a/data.pkl": np.ones(9)})
    file, old = unstamped(path), cowshm.load(path)
    file[:] = np.fromfile(other, "u1")
    assert cowshm.load(path)["a/data.pkl"].all() and not old["a/data.pkl"].any()


def test_a_torch_file_is_converted_once_and_keeps_its_ties(tmp_path):
    state = torch.nn.BatchNorm1d(5000).bfloat16().state_dict()
    state |= {"big": (big := torch.randn(300, 300).bfloat16()), "view": big[7:].T}
    state |= {"more": [torch.nn.Parameter(torch.randn(999).double()), torch.arange(999)]}
    torch.save(state, path := tmp_path / "m.pt")
    first = cowshm.load(path, dtype=torch.float32)
    with mock.patch.object(cowshm._load._TorchFile, "read", side_effect=AssertionError):
        got = cowshm.load(path, dtype=torch.float32)
    wanted = tree_map(lambda x: x.float() if x.is_floating_point() else x, state)
    torch.testing.assert_close([first, got], [wanted] * 2, rtol=0, atol=0)
    assert got._metadata == state._metadata and type(got["more"][0]) is torch.nn.Parameter
    got["view"][3, 0] = 99
    assert got["big"][7, 3] == 99 != first["big"][7, 3]


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this torch has no float4")
def test_packed_and_rare_dtypes_arrive_as_their_own_libraries_give_them(tmp_path):
    raw = torch.arange(256, dtype=torch.uint8).view(4, 64)
    names = ["float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn_x2"]
    path = tmp_path / "m.safetensors"
    safetensors.torch.save_file({n: raw.clone().view(getattr(torch, n)) for n in names}, path)
    arrays, tensors = cowshm.load(path), cowshm.load(path, dtype=torch.float32)
    for name, theirs in safetensors.torch.load_file(path).items():
        assert (tensors[name].dtype, tensors[name].shape) == (theirs.dtype, theirs.shape)
        assert torch.equal(tensors[name].view(torch.uint8), raw)
        assert (arrays[name].dtype.metadata or {"packed": arrays[name].dtype.name}) == {
            "packed": name
        }
        assert np.array_equal(arrays[name].view("u1"), raw)
    for name in names[:3]:
        assert cowshm.compare(arrays[name], tensors[name]).failures == 1  # the NaN
        assert cowshm.compare(arrays[name], tensors[name], equal_nan=True)


def test_quantized_blocks_arrive_as_labelled_bytes(tmp_path):
    gguf = pytest.importorskip("gguf")
    q8 = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(np.linspace(-1, 1, 192, dtype="f4").reshape(3, 64), q8)
    write_gguf(path := tmp_path / "m.gguf", {"w": blocks})
    array, tensor = cowshm.load(path)["w"], cowshm.load(path, framework="torch")["w"]
    assert cowshm.clone(array).dtype.metadata["packed"] == tensor.packed == "q8_0"
    assert np.array_equal(array, blocks) and np.array_equal(tensor, blocks)


@pytest.mark.parametrize("dtype", ["i4", torch.int8, ">f4", "float8_e5m2", "nonsense"])
def test_only_floats_can_be_asked_for(tmp_path, dtype):
    np.save(tmp_path / "a.npy", np.ones(3))
    with pytest.raises(TypeError, match="float16, bfloat16|nonsense"):
        cowshm.load(tmp_path / "a.npy", dtype=dtype)


SCRIPT = """
import multiprocessing, sys, cowshm

def hold(ready):
    held = cowshm.load("wéights.npy")
    print(held.base.region_name, flush=True)
    ready.recv()

if __name__ == "__main__":
    held, (ours, theirs) = cowshm.load("wéights.npy"), multiprocessing.Pipe()
    multiprocessing.get_context(sys.argv[1]).Process(target=hold, args=(theirs,)).start()
    sys.stdin.read()
    ours.send(None)
"""


@pytest.mark.parametrize(
    ("words", "script"),
    [
        (["-uXutf8", "-W", "ignore", "./serve.py", "spawn"], "./serve.py"),
        (["-Bm", "serve", "forkserver"], "-m serve"),
    ],
)
def test_the_tool_names_a_loaded_file_and_the_script_that_holds_it(tmp_path, words, script):
    def tool(*args):
        program = os.path.join(os.environ.get("builddir", "build"), "cowshm")
        return subprocess.run([program, *args], capture_output=True, text=True).stdout

    np.save(path := tmp_path / "wéights.npy", np.ones(MIB))
    (tmp_path / "serve.py").write_text(SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, *words], cwd=tmp_path, **pipes) as job:
        name = job.stdout.readline().strip()
        files = {
            row["name"]: row.get("file") for row in json.loads(tool("ls", "--json"))["regions"]
        }
        assert files[name] == str(path) and files[cowshm.default_region().name] is None
        assert re.search(f"{name} .* {re.escape(str(path))}", tool("ls"))
        report, text = json.loads(tool("stat", name, "--json")), tool("stat", name)
        assert [process["script"] for process in report["processes"]] == [script] * 2
        assert f"a copy of {path}" in text and text.count(script) == 2
        assert f") {os.path.basename(script)}" in tool("ls", name)
