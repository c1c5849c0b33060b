# SPDX-License-Identifier: LGPL-2.1-or-later
"""ls, stat, top, map, check, gc and doctor, on regions with real members."""

import json
import os
import pty
import random
import re
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

MIB = 1 << 20
SVG = "{http://www.w3.org/2000/svg}"
REPORTS = [["ls"], ["stat"], ["stat", "--prometheus"], ["map"], ["map", "--svg"], ["top", "-n1"]]


def processes(report):
    return {row["pid"]: row for row in report["processes"]}


def on_terminal(tool, *args, **variables):
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "120"} | variables
    process = subprocess.Popen(
        [tool.path, *args], stdin=terminal, stdout=terminal, stderr=terminal, env=env
    )
    tool.started.append(process)
    os.close(terminal)
    return process, os.fdopen(screen, "r+b", buffering=0)


def read_until(screen, text):
    seen = b""
    while text not in seen:
        seen += screen.read(4096)
    return seen


def test_the_process_whose_small_view_keeps_a_large_buffer_alive_is_named(tool):
    owner = tool.member("b = alloc(64 * MIB); call('publish', b, b'big'); release(b)")
    viewer = tool.member("b = make('lookup', region, b'big'); v = make('slice', b, 64, 100)")
    viewer("release(b)")
    owner("call('unpublish', region, b'big')")
    command = Path(f"/proc/{viewer.pid}/comm").read_text().strip()
    (row,) = tool.json("ls", tool.region)["unnamed"]
    assert row["memory"] == 64 * MIB
    assert [(each["pid"], each["command"]) for each in row["holders"]] == [(viewer.pid, command)]
    assert re.search(rf"@\d+ .* 64.0 MiB .* {viewer.pid} \({command}\)", tool("ls", tool.region))
    first = tool.json("stat", tool.region)["processes"][0]
    assert (first["pid"], first["exclusive"]) == (viewer.pid, 64 * MIB)


def test_ls_shows_states_pinning_tickets_and_queues(tool):
    member = tool.member("q = make('queue_open', region, b'jobs', 8, 1)")
    member("ticket('give', alloc(1000)); call('queue_push', q, alloc(2000), 0, 0)")
    member("a = alloc(3000, 2); b = alloc(4000, 4); c = alloc(5000); ticket('export', c)")
    member("release(alloc(6000))")
    dead = tool.member("alloc(7000)")
    dead.kill()
    listing = tool.json("ls", tool.region)
    rows = {row["size"]: row for row in listing["unnamed"]}
    assert {size: row["state"] for size, row in rows.items()} == {
        1000: "in-flight",
        2000: "in-flight",
        3000: "exclusive",
        4000: "write-through",
        5000: "shared",
        7000: "abandoned",
    }
    assert [size for size, row in rows.items() if row["pinned"]] == [3000]
    assert not any(row["locked"] for row in rows.values())
    assert rows[1000]["holders"] == [{"kind": "ticket", "count": 1}]
    assert rows[2000]["holders"][0].items() >= {"kind": "queue", "name": "jobs"}.items()
    assert abs(rows[1000]["created"] - time.time()) < 60
    assert [(row["name"], row["kind"]) for row in listing["names"]] == [("jobs", "queue")]
    table = tool("ls", tool.region)
    assert all(text in table for text in ("1 ticket", "queue jobs", ", dead)", "pool"))


@pytest.mark.parametrize("count", [30, 6000])
def test_ls_sorts_short_and_long_tables(tool, count):
    tool.member(
        f"[call('publish', alloc(1 + i * 7 % {count + 1}), b'n%d' % i) for i in range({count})]"
    )
    names = [f"n{i}" for i in range(count)]
    by_size = sorted(names, key=lambda name: -(int(name[1:]) * 7 % (count + 1)))
    assert tool("ls", tool.region, "-q").split() == names
    assert tool("ls", tool.region, "-q", "--sort", "size", "-r").split() == by_size[::-1]
    heading, *lines = tool("ls", tool.region, "--sort", "size").splitlines()
    assert [line.split()[0] for line in lines] == by_size
    assert {line.index("shared") for line in lines} == {heading.index("STATE")}
    assert '"colour" is none of' in tool("ls", tool.region, "--sort", "colour", status=2)


def test_names_sort_with_their_digits_read_as_numbers(tool):
    chance = random.Random(1)
    parts = ["layer.", "a", "é", ".", "1", "23", "456789012"]
    names = {"".join(chance.choices(parts, k=chance.randint(1, 9))) for _ in range(3000)}
    tool.member(f"b = alloc(1); [call('publish', b, name.encode()) for name in {names}]")

    def key(name):
        return [
            (ord(p[0]), 0) if not p.isdigit() else (48, int(p)) for p in re.findall(r"\d+|.", name)
        ]

    assert tool("ls", tool.region, "-q").split() == sorted(names, key=key)


def test_stat_and_map_show_a_buffers_versions(tool):
    writer = tool.member("b = alloc(8 * MIB); write(b, 0, 8 * MIB); call('publish', b, b'old')")
    writer("write(b, MIB, 8192, 9); call('publish', b, b'new')")
    report = tool.json("stat", tool.region, "new")
    base, snapshot = report["versions"]
    assert (base["changed"], snapshot["changed"], snapshot["base"]) == (0, 8192, base["id"])
    assert report["id"] == snapshot["id"]
    assert {"kind": "name", "name": "old"} in base["holders"]
    assert tool.json("stat", tool.region, f"@{base['id']}")["versions"] == report["versions"]
    assert "snapshot new" in tool("stat", tool.region, "old")
    picture = tool.json("map", tool.region, "new")
    assert picture["ranges"][0] == {"kind": "changed", "offset": MIB, "size": 8192}
    assert picture["bands"][0]["cells"] == "=" * 128 + "C" + "=" * 895
    svg = ElementTree.fromstring(tool("map", tool.region, "new", "--svg"))
    assert len(svg.findall(f"{SVG}rect[@class='changed']")) == 2 + 1  # and the legend's
    totals = tool.json("map", tool.region)["totals"]
    assert (totals["shared"], totals["changed"]) == (8 * MIB, 8192)
    assert sum(totals.values()) == tool.json("stat", tool.region)["committed"]
    assert "nothing is published as 'none'" in tool("stat", tool.region, "none", status=1)


def test_stat_shows_queue_depths_and_pending_counts(tool):
    member = tool.member("q = make('queue_open', region, b'jobs', 8, 1)")
    member("[call('queue_push', q, alloc(10), 0, 0) for _ in range(3)]")
    member("l = make('pending_layout_new'); [make('pending_layout_add', l, n, 5) for n in (0, 4)]")
    member("s = make('pending_create', region, b'graph', l); call('pending_start', s, 0)")
    report = tool.json("stat", tool.region)
    assert report["queues"][0].items() >= {"name": "jobs", "depth": 3, "producers": 1}.items()
    assert report["counts"][0].items() >= {"nodes": 2, "pending": 4, "started": 1}.items()
    assert re.search(r"^jobs +3 +8 ", tool("stat", tool.region, "jobs"), re.MULTILINE)
    assert re.search(r"^ +1 +not_ready +4 ", tool("stat", tool.region, "graph"), re.MULTILINE)
    metrics = tool("stat", tool.region, "--prometheus")
    assert f'cowshm_queue_depth{{region="{tool.region}",name="jobs"}} 3\n' in metrics
    assert "not a buffer" in tool("map", tool.region, "jobs", status=1)


def test_any_name_or_command_stays_text_in_every_report(tool):
    name = b'<a&"b\\\n\x1b[31m\xff' + "é\uffff".encode()
    member = tool.member(f"ctypes.CDLL(None).prctl(15, {name!r}); import os")
    member(
        f"library.cow_region_close(region); region = make('region_open', b'{tool.region}', 0, 0)"
    )
    member(f"b = alloc(100); call('publish', b, {name!r})")
    member(f"q = make('queue_open', region, {name + b'q'!r}, 8, 1); call('queue_push', q, b, 0, 0)")
    for command, *options in [*REPORTS, ["stat", name], ["map", name], ["show", name]]:
        assert not re.search("[\x00-\x09\x0b-\x1f]", tool(command, tool.region, *options))
    decoded = name.decode(errors="backslashreplace")
    assert tool.json("stat", tool.region, name)["holders"][0]["name"] == decoded + "q"
    assert tool.json("stat", tool.region)["processes"][0]["command"] == decoded[:-1]
    svg = ElementTree.fromstring(tool("map", tool.region, name, "--svg"))
    assert '<a&"b\\\\x0a\\x1b[31m\\xffé' in svg.find(f"{SVG}title").text
    label = r'\w+="(?:[^"\\\n]|\\[\\"n])*"'
    for line in tool("stat", tool.region, "--prometheus").splitlines():
        assert re.fullmatch(rf"# (HELP|TYPE) \w+ .+|cowshm_\w+{{{label}(,{label})*}} \d+", line)


def test_a_member_in_another_pid_namespace_is_named_by_its_pid_here(tool):
    wrapper = ["unshare", "--map-current-user", "--pid", "--kill-child"]
    if subprocess.run([*wrapper, "true"], check=False).returncode:
        pytest.skip("this process may not make a pid namespace")
    outer = tool.member("b = alloc(100)", wrapper=wrapper).pid
    (row,) = tool.json("stat", tool.region)["processes"]
    assert f"\nPPid:\t{outer}\n" in Path(f"/proc/{row['pid']}/status").read_text()
    assert row["private"] == 0


def test_gc_reaps_the_dead_and_gives_their_memory_back(tool):
    tool.member("call('publish', alloc(100), b'kept'); alloc(32 * MIB)").kill()
    assert tool.json("stat", tool.region)["processes"][0]["state"] == "dead"
    result = tool.json("gc", tool.region)
    assert result["reaped"] == 1
    assert result["freed"] >= 32 * MIB > 4 * MIB > os.stat(tool.region).st_blocks * 512
    assert "reaped 0 dead processes" in tool("gc", tool.region)
    assert tool("ls", tool.region, "-q") == "kept\n"


def test_check_finds_damage_and_no_report_crashes_on_it(tool):
    Path("w.npy").write_bytes(
        b"\x93NUMPY\1\0\x39\0{'descr': '<f4', 'fortran_order': False, 'shape': (2,)} \n" + bytes(8)
    )
    for name in "abc":
        tool("put", tool.region, "w.npy", "--name", name, "--limit", "8M")
    assert tool("check", tool.region, "--lock") == f"{tool.region}: sound\n"
    assert tool.json("check", tool.region)["verdict"] == "sound"
    sound = Path(tool.region).read_bytes()
    in_use = [found.start() for found in re.finditer(rb"[^\0]", sound) if found.start() >= 256]
    chance, verdicts = random.Random(1), set()
    with open(tool.region, "r+b") as file:
        for _ in range(8):
            places = chance.sample(in_use, 12)
            for at in places:
                os.pwrite(file.fileno(), chance.randbytes(1), at)
            for command, *options in [*REPORTS, ["stat", "a"], ["show", "b"], ["check"]]:
                args = [tool.path, command, tool.region, *options]
                done = subprocess.run(args, capture_output=True, timeout=60, check=False)
                assert done.returncode == 0 or done.stderr.startswith(b"cowshm: "), done
                assert done.returncode in (0, 1) and b"Sanitizer" not in done.stderr, done
            verdicts.add(b"damaged" in done.stderr)
            for at in places:
                os.pwrite(file.fileno(), sound[at : at + 1], at)
    assert True in verdicts


def test_top_prints_rates_and_lets_the_region_go(tool):
    member = tool.member(region=tool.name)
    top = tool.start("top", tool.name, "--json", "-d", "0.05", stderr=subprocess.PIPE)
    assert "rates" not in json.loads(top.stdout.readline())
    member("b = alloc(8 * MIB)")
    while not (frame := json.loads(top.stdout.readline()))["used"]:
        assert frame["rates"]["used"] == 0
    assert frame["rates"]["used"] > 0
    member.kill()
    assert tool.name.encode() in top.communicate(timeout=30)[1]
    assert top.returncode == 1


def test_top_draws_on_a_terminal_and_obeys_keys(tool):
    member = tool.member("b = alloc(8 * MIB)")
    top, screen = on_terminal(tool, "top", tool.region, "-d", "1000")
    with screen:
        frame = read_until(screen, b"now by held")
        assert str(member.pid).encode() in frame
        assert b"\x1b[32m#" in frame
        screen.write(b"p")
        read_until(screen, b"private")
        screen.write(b"q")
        assert top.wait(30) == 0


@pytest.mark.parametrize("refused", ["", "1"])
def test_colour_is_for_terminals_whose_user_wants_it(tool, refused):
    tool.member("b = alloc(100)")
    _, screen = on_terminal(tool, "map", tool.region, NO_COLOR=refused)
    with screen:
        assert (b"\x1b[" in read_until(screen, b"of the cell")) == (not refused)


def test_doctor_notices_which_fast_paths_are_off(tool):
    env = os.environ | {"COWSHM_DISABLE": "huge,punch,scan,pagemap,avx512,avx2"}
    checks = {row["name"]: row for row in json.loads(tool("doctor", "--json", env=env))["checks"]}
    for name in "huge-pages", "hole-punch", "dirty-pages":
        assert checks[name]["verdict"] == "slow"
        assert "COWSHM_DISABLE" in checks[name]["advice"]
    assert "portable" in checks["simd"]["detail"]
    assert checks["regions"]["verdict"] == "ok"
    assert {"gpu", "preload"} <= checks.keys()
    assert re.search(r"^ok +hole-punch", tool("doctor"), re.MULTILINE)
    Path("file").touch()
    env = os.environ | {"COWSHM_DIR": os.path.abspath("file")}
    assert re.search(r"^broken +regions", tool("doctor", env=env, status=1), re.MULTILINE)
