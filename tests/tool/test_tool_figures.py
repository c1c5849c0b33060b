# SPDX-License-Identifier: LGPL-2.1-or-later
"""The figures of stat, top and map against the kernel's: smaps, and the blocks of the file."""

import os
import re
from pathlib import Path

import pytest

MIB = 1 << 20
SIZE = 16 * MIB
# A region's header and tables, which every member maps.
TABLES = MIB // 2
PUBLISH = f"w = alloc({SIZE}); write(w, 0, {SIZE}); call('publish', w, b'w')"
READ = f"w = make('lookup', region, b'w'); read(w, {SIZE})"


def processes(report):
    return {row["pid"]: row for row in report["processes"]}


def kernel_count(pid, path, field):
    mappings = re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text())
    found = [re.search(rf"\n{field}: +(\d+)", text)[1] for text in mappings if path in text]
    return 1024 * sum(map(int, found))


def checked(tool):
    """The report of stat, which has passed the checks that hold for any region."""
    report = tool.json("stat", tool.region)
    assert report["resident"] == os.stat(tool.region).st_blocks * 512
    rss = pss = 0
    for pid, row in processes(report).items():
        assert row["private"] == kernel_count(pid, tool.region, "Anonymous")
        assert row["shared"] <= report["resident"]
        assert row["shared"] + row["private"] <= kernel_count(pid, tool.region, "Rss")
        rss += kernel_count(pid, tool.region, "Rss")
        pss += kernel_count(pid, tool.region, "Pss")
    assert report["saved"] <= rss - pss
    assert pss <= report["resident"] + report["private"]
    frame = tool.json("top", tool.region, "-n1")
    metrics = tool("stat", tool.region, "--prometheus")
    for key in "resident", "shared", "private", "saved":
        assert frame[key] == report[key]
        assert f'cowshm_{key}_bytes{{region="{tool.region}"}} {report[key]}\n' in metrics
    return report


def test_four_readers_of_256_mib_and_one_that_dirties_10_agree_with_the_kernel(tool):
    tool.member("b = alloc(256 * MIB); call('publish', b, b'w'); release(b)")
    line = "w = make('lookup', region, b'w'); read(w, 256 * MIB)"
    workers = [tool.member(line) for _ in range(4)]
    workers[2]("write(w, 100 * MIB, 10 * MIB)")
    report = checked(tool)
    assert report["used"] == report["shared"] == 256 * MIB
    assert (report["private"], report["clones"]) == (10 * MIB, 4)
    assert report["saved"] == 4 * 256 * MIB - report["used"] - report["private"]
    assert report["resident"] < 260 * MIB
    for worker in workers:
        row = processes(report)[worker.pid]
        assert row["private"] == (10 * MIB if worker is workers[2] else 0)
        # A page of the header may be mapped twice.
        rss = kernel_count(worker.pid, tool.region, "Rss")
        assert row["shared"] + row["private"] == pytest.approx(rss, abs=16 << 10)
        assert row["shared"] + row["private"] >= 256 * MIB
        assert (row["held"], row["exclusive"]) == (256 * MIB, 0)
    writer = workers[2].pid
    assert re.search(rf"^ *{writer} .* 10.0 MiB$", tool("stat", tool.region), re.MULTILINE)
    assert processes(tool.json("stat", tool.region, "w"))[writer]["private"] == 10 * MIB
    assert tool.json("map", tool.region, "w")["ranges"] == [
        {"kind": "private", "offset": 100 * MIB, "size": 10 * MIB, "pid": writer}
    ]


@pytest.mark.parametrize(
    "more",
    [
        "pass",
        "call('publish', w, b'again'); ticket('export', w)",
        "q = make('queue_open', region, b'q', 8, 1); call('queue_push', q, make('clone', w), 0, 0)",
        f"[read(make('clone', w), {SIZE}) for _ in range(3)]",
        "s = make('slice', w, MIB, 4 * MIB); read(s, 4 * MIB); call('publish', s, b's')",
    ],
)
def test_one_process_saves_nothing_and_has_each_page_once(tool, more):
    member = tool.member(PUBLISH)(f"read(w, {SIZE})")(more)
    report = checked(tool)
    assert kernel_count(member.pid, tool.region, "Rss") >= 2 * SIZE
    assert (report["saved"], report["private"]) == (0, 0)
    shared = report["processes"][0]["shared"]
    assert shared == pytest.approx(kernel_count(member.pid, tool.region, "Pss"), abs=64 << 10)


def test_a_process_saves_only_what_it_has_touched_and_still_holds(tool):
    publisher = tool.member(PUBLISH)
    reader = tool.member("w = make('lookup', region, b'w')")
    assert checked(tool)["saved"] == 0
    reader("s = make('slice', w, 4 * MIB, 4 * MIB); release(w); read(s, 4 * MIB)")
    assert checked(tool)["saved"] == 4 * MIB
    tool.member(READ)
    assert checked(tool)["saved"] == 4 * MIB + SIZE
    publisher("release(w)")
    assert checked(tool)["saved"] == 4 * MIB


def test_readers_through_the_regions_own_mapping_count_too(tool):
    tool.member(PUBLISH)
    reader = tool.member("w = make('lookup', region, b'w'); library.cow_data.restype = c_void_p")
    reader(f"ctypes.string_at(library.cow_data(w), {SIZE})")
    assert checked(tool)["saved"] == SIZE


def test_versions_save_their_unchanged_pages(tool):
    tool.member(PUBLISH)("write(w, 0, 4 * MIB, 9); call('publish', w, b'w')")
    assert checked(tool)["saved"] == 0
    reader = tool.member(READ)
    assert checked(tool)["saved"] == SIZE - 4 * MIB
    tool.member(READ)
    assert checked(tool)["saved"] == 2 * SIZE - 4 * MIB
    # Half of this is over the version's own pages, and half over its base.
    reader("write(w, 2 * MIB, 4 * MIB, 5)")
    report = checked(tool)
    assert (report["saved"], report["private"]) == (2 * SIZE - 8 * MIB, 8 * MIB)
    assert processes(tool.json("stat", tool.region, "w"))[reader.pid]["private"] == 4 * MIB


def test_private_pages_that_forked_children_inherit_count_once(tool):
    parent = tool.member(PUBLISH)("write(w, 0, 4 * MIB, 9)")
    for _ in range(2):
        parent(f"fork('read(w, {SIZE})')")
    report = checked(tool)
    assert [row["private"] for row in report["processes"]] == [4 * MIB] * 3
    assert (report["private"], report["saved"]) == (4 * MIB, 2 * (SIZE - 4 * MIB))
    parent("fork('write(w, 0, MIB, 3)')")
    assert checked(tool)["private"] == 5 * MIB
    # A second generation, at the same addresses as the first.
    parent("write(w, 0, 4 * MIB, 8); fork('pass')")
    assert checked(tool)["private"] == pytest.approx(9 * MIB, abs=TABLES)
