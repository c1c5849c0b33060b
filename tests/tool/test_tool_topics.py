# SPDX-License-Identifier: LGPL-2.1-or-later
"""Topics in ls, stat and top, and cowshm watch."""

import json
import signal
import subprocess

WAIT, DROP = 0, 1
OPEN = "t = make('topic_open', region, b'frames', 8, 1)"
PUBLISH = "[call('topic_publish', t, alloc(100), tag, 0) for tag in range({})]"


def test_reports_show_each_subscribers_lag_and_drops(tool):
    publisher = tool.member(OPEN)
    reader = tool.member("t = make('topic_open', region, b'frames', 0, 0)")
    reader(f"make('subscribe', t, 8, {WAIT}, 0); make('subscribe', t, 2, {DROP}, 0)")
    publisher(PUBLISH.format(5))
    listing = tool.json("ls", tool.region)
    top = json.loads(tool("top", tool.region, "-n", "1", "--json"))
    for report in listing, top, tool.json("stat", tool.region, "frames"):
        (topic,) = report["topics"]
        assert topic.items() >= {"name": "frames", "published": 5, "kept": 5}.items()
        assert (topic["publishers"], topic["subscribers"]) == (1, 2)
        rows = [(r["pid"], r["overflow"], r["lag"], r["dropped"]) for r in report["subscriptions"]]
        assert sorted(rows) == [(reader.pid, "drop", 2, 3), (reader.pid, "wait", 5, 0)]
    assert [row["kind"] for row in listing["names"]] == ["topic"]
    assert {row["holders"][0]["kind"] for row in listing["unnamed"]} == {"topic"}
    for table in tool("ls", tool.region), tool("top", tool.region, "-n", "1"):
        assert ["drop", "2", "2", "3"] in [line.split()[-4:] for line in table.splitlines()]
    lines = tool("stat", tool.region, "--prometheus").splitlines()
    drops = dict(line.rsplit(" ", 1) for line in lines if line.startswith("cowshm_subscription_dr"))
    assert sorted(drops.values()) == ["0", "3"]
    reader.kill()
    assert {row["state"] for row in tool.json("ls", tool.region)["subscriptions"]} <= {"dead"}
    tool("gc", tool.region)
    assert tool.json("ls", tool.region)["topics"][0]["kept"] == 0


def test_watch_prints_history_with_types_and_values(tool):
    member = tool.member(f"{OPEN}; call('topic_set_history', t, 2)")
    member("b = alloc(12); write(b, 0, 1, 9); write(b, 4, 1, 5); describe(b, 3, 0, (2, 3), (1, 2))")
    member("call('topic_publish', t, b, 7, 0); call('topic_publish', t, alloc(100), 2**64 - 1, 0)")
    args = "watch", tool.region, "frames", "--last", "100", "--count", "2"
    first, second = tool(*args).splitlines()
    assert first.startswith("0  tag 7  tensor int16 ")
    assert first.endswith("[2, 3]  12 B  9 5 0 0 0 0")
    assert second == f"1  tag {2**64 - 1}  bytes  100 B  0 0 0 0 0 0 0 0 ..."
    row = json.loads(tool(*args, "--json").splitlines()[0])
    assert row.items() >= {"number": 0, "tag": 7, "shape": [2, 3], "dropped": 0}.items()
    assert row["values"] == [9, 5, 0, 0, 0, 0]
    assert "nothing is published as 'none'" in tool("watch", tool.region, "none", status=1)


def test_a_stopped_watch_holds_up_nobody_counts_its_drops_and_outlasts_the_publisher(tool):
    member = tool.member(f"{OPEN}; call('topic_set_history', t, 1); {PUBLISH.format(1)}")
    args = "watch", tool.region, "frames", "--last=1", "--depth=1", "--json"
    watch = tool.start(*args, stderr=subprocess.PIPE)
    assert json.loads(watch.stdout.readline())["number"] == 0
    watch.send_signal(signal.SIGSTOP)
    try:
        member(PUBLISH.format(1000))
    finally:
        watch.send_signal(signal.SIGCONT)
    rows = [json.loads(watch.stdout.readline())]
    while rows[-1]["number"] < 1000:
        rows.append(json.loads(watch.stdout.readline()))
    assert len(rows) + sum(row["dropped"] for row in rows) == 1000 > len(rows)
    member.kill()
    assert b"without finishing" in watch.stderr.readline()
    tool.member(f"{OPEN}; {PUBLISH.format(1)}")
    assert json.loads(watch.stdout.readline())["number"] == 1001
    watch.send_signal(signal.SIGINT)
    assert watch.wait() == 0
