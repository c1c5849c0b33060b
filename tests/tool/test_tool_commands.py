# SPDX-License-Identifier: LGPL-2.1-or-later
"""put, get, ls, rm and demo as a user runs them."""

import io
import json
import os
import pty
import re
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture(autouse=True)
def weights(tool):
    np.save("w.npy", np.arange(6, dtype="f4").reshape(2, 3))


def names(tool, region):
    return {row.pop("name"): row for row in tool.json("ls", region)["names"]}


def test_help_version_and_wrong_usage(tool):
    assert re.fullmatch(r"cowshm \d+\.\d+\.\d+\n", tool("--version"))
    for command in "put get ls stat top map show rm diff demo check gc doctor".split():
        assert f"\n  {command} " in tool("--help")
        assert "Example" in tool(command, "--help")
        assert "unknown option --what" in tool(command, "--what", status=2)
    assert "unknown command" in tool("what", status=2)
    assert "missing" in tool("put", tool.region, status=2)
    assert "-o FILE is missing" in tool("get", tool.region, "w", status=2)
    assert "needs a value" in tool("get", tool.region, "w", "-o", status=2)
    assert "unexpected argument" in tool("rm", "a", "b", "c", status=2)
    assert "from 1 to 255" in tool("demo", "--workers", "0", status=2)


def test_ls_describes_names_and_a_checkpoints_tensors(tool):
    save_file({"h.10": np.zeros(2, "i2"), "h.9": np.zeros((), "f8")}, "m.safetensors")
    tool("put", tool.region, "w.npy")
    tool("put", tool.region, "m.safetensors")
    first = names(tool, tool.region)
    assert first["w"].items() >= {"kind": "tensor", "dtype": "float32", "shape": [2, 3]}.items()
    assert first["m"].items() >= {"kind": "checkpoint", "tensors": 2}.items()
    assert re.search(r"^w +tensor +float32 +\[2, 3\] ", tool("ls", tool.region), re.MULTILINE)
    assert tool.json("ls", tool.region, "m")["tensors"] == [
        {"name": "h.9", "dtype": "float64", "shape": [], "size": 8},
        {"name": "h.10", "dtype": "int16", "shape": [2], "size": 4},
    ]
    tool("put", tool.region, "w.npy")
    assert names(tool, tool.region)["w"]["version"] > first["w"]["version"]


def test_put_reports_in_json(tool):
    described = {"region": tool.region, "name": "w", "size": 24, "dtype": "float32"}
    assert tool.json("put", tool.region, "w.npy") == described | {"shape": [2, 3]}


def test_rm_gives_memory_back_and_leaves_other_files_alone(tool):
    np.save("big.npy", np.ones(16 << 20, "u1"))
    for _ in range(2):
        tool("put", tool.region, "big.npy")
    assert os.stat(tool.region).st_blocks * 512 < 24 << 20
    tool("rm", tool.region, "big")
    assert os.stat(tool.region).st_blocks * 512 < 8 << 20
    assert "big" in tool("rm", tool.region, "big", status=1)
    tool("rm", tool.region)
    assert tool.name in tool("ls", tool.region, status=1)
    assert "w.npy" in tool("rm", "./w.npy", status=1)
    assert os.path.exists("w.npy")


def test_a_failed_put_keeps_what_the_name_held(tool):
    tool("put", tool.region, "w.npy", "--limit", "8M")
    before = names(tool, tool.region)
    np.save("w.npy", np.ones(16 << 20, "u1"))
    assert "w.npy" in tool("put", tool.region, "w.npy", status=1)
    assert names(tool, tool.region) == before


def test_get_replaces_by_rename_through_links_and_writes_pipes_directly(tool):
    tool("put", tool.region, "w.npy")
    Path("old.npy").write_text("old")
    os.chmod("old.npy", 0o640)
    os.symlink("old.npy", "link.npy")
    with open("old.npy") as reader:
        tool("get", tool.region, "w", "-o", "link.npy")
        assert reader.read() == "old"
    assert os.path.islink("link.npy")
    assert os.stat("old.npy").st_mode & 0o777 == 0o640
    piped = tool.start("get", tool.region, "w", "-o", "-").stdout.read()
    assert (
        np.load(io.BytesIO(piped)).tolist() == np.load("old.npy").tolist() == [[0, 1, 2], [3, 4, 5]]
    )


def test_get_to_standard_output_appends_where_the_shell_does(tool):
    tool("put", tool.region, "w.npy")
    Path("all").write_bytes(Path("w.npy").read_bytes())
    with open("all", "ab") as file:
        subprocess.run([tool.path, "get", tool.region, "w", "-o", "-"], stdout=file, check=True)
    with open("all", "rb") as file:
        assert np.load(file).tolist() == np.load(file).tolist()


def test_an_interrupted_get_ends_by_its_signal(tool):
    np.save("big.npy", np.ones(9 << 20, "u1"))
    tool("put", tool.region, "big.npy")
    process = tool.start("get", tool.region, "big", "-o", "-")
    process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    assert len(process.stdout.read()) < 9 << 20
    assert process.wait() == -signal.SIGINT


def test_a_get_that_runs_out_of_room_leaves_nothing(tool):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    tool("put", tool.region, "w.npy")
    message = tool("get", tool.region, "w", "-o", "out.npy", status=1, preexec_fn=limit)
    assert "out.npy: cannot write it: File too large" in message
    assert os.listdir() == ["w.npy"]


def hold(tool, *args):
    holder = tool.start("put", tool.name, "w.npy", "--hold", *args)
    assert b"float32 [2, 3]" in holder.stdout.readline()
    return holder


def test_put_into_a_region_that_nobody_holds_offers_hold(tool):
    assert "--hold" in tool("put", tool.name, "w.npy", status=1)


@pytest.mark.parametrize("end", ["name", "region", signal.SIGINT, signal.SIGTERM])
def test_a_holder_keeps_the_region_until_told(tool, end):
    holder = hold(tool)
    tool("diff", "w.npy", f"{tool.name}:w")
    if end == "name":
        tool("rm", tool.name, "w")
    elif end == "region":
        tool("rm", tool.name)
    else:
        holder.send_signal(end)
    assert holder.wait(10) == 0
    assert tool.name not in tool("ls")


def test_a_holder_stays_for_names_that_others_put(tool):
    holder = hold(tool)
    tool("put", tool.name, "w.npy", "--name", "other")
    tool("rm", tool.name, "w")
    with pytest.raises(subprocess.TimeoutExpired):
        holder.wait(0.7)
    tool("rm", tool.name, "other")
    assert holder.wait(10) == 0


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("512M", 512 << 20),
        ("1.5GiB", 3 << 29),
        ("2g", 2 << 30),
        (" 64 mib", 64 << 20),
        ("67108864", 64 << 20),
        (".5Gi", 1 << 29),
        ("4096MB", 4096 * 10**6),
    ],
)
def test_sizes_read_as_people_type_them(tool, text, size):
    hold(tool, "--limit", text)
    (row,) = [row for row in tool.json("ls")["regions"] if row["name"] == tool.name]
    assert (row["limit"], row["members"], row["names"]) == (size, 1, 1)


@pytest.mark.parametrize(
    "text", ["", "M", "-1G", "1,5G", "1.024", "1e9", "0x10", "0", "9999999P", "1GG"]
)
def test_other_sizes_are_refused(tool, text):
    assert f'"{text}"' in tool("put", tool.region, "w.npy", "--limit", text, status=2)


def test_any_name_stays_text_in_every_output(tool):
    name = b'a"b\n\x1b[31m\xff' + "é\u202e".encode()
    shown = 'a"b\\x0a\\x1b[31m\\xffé\\xe2\\x80\\xae'
    assert shown in tool("put", tool.region, "w.npy", "--name", name)
    assert shown in tool("ls", tool.region, env=os.environ | {"LC_ALL": "C"})
    assert list(names(tool, tool.region)) == ['a"b\n\x1b[31m\\xffé\u202e']
    tool("rm", tool.region, name)
    assert shown in tool("get", tool.region, name, "-o", "x", status=1)


def test_a_long_transfer_draws_a_bar_on_a_terminal(tool):
    np.save("big.npy", np.ones(9 << 20, "u1"))
    tool("put", tool.region, "big.npy")
    screen, terminal = pty.openpty()
    process = tool.start("get", tool.region, "big", "-o", "-", stderr=terminal)
    os.close(terminal)
    process.stdout.read(1)
    time.sleep(0.2)  # A reader this slow makes the transfer a long one.
    process.stdout.read()
    assert re.search(rb"saving \[#+ *\] +88% of 9.0 MiB", os.read(screen, 1000))
    os.close(screen)


def test_the_demo_passes_on_a_generated_checkpoint(tool):
    output = tool("demo", "--workers", "2")
    assert output.count("\nok ") == 6
    assert "plain copies" in output


def test_the_demo_reports_in_json(tool):
    report = json.loads(tool("demo", "w.npy", "--json"))
    assert [check["passed"] for check in report["checks"]] == [True] * 6
    assert report["workers"] == 4 and report["cowshm"]["total"] > report["size"] > 0


def test_the_demo_passes_on_a_tiny_file_and_fails_on_a_bad_one(tool):
    assert tool("demo", "w.npy").count("\nok ") == 6
    Path("bad").write_text("what is this")
    assert "load bad" in tool("demo", "bad", status=1)


def test_four_workers_on_gpt2_take_a_tenth_more_than_the_file_at_most(tool, gpt2):
    total = re.search(r"total memory +([\d.]+) MiB", tool("demo", gpt2, "--workers", "4"))
    assert 1.03 <= float(total[1]) * 2**20 / gpt2.stat().st_size <= 1.1
