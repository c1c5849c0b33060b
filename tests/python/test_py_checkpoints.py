# SPDX-License-Identifier: LGPL-2.1-or-later
"""A published dict of arrays, as the tool and Python read it."""

import collections
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from processes import MIB, through_a_name
from test_py_torch import storage, tied_model

import cowshm

TOOL = Path(cowshm.__file__).parents[2] / "cowshm"


def tool(*arguments, status=0):
    done = subprocess.run([TOOL, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def listed(region, name):
    rows = json.loads(tool("ls", region.name, "--json"))["names"]
    return next(row for row in rows if row["name"] == name)


def state_dict():
    state = tied_model().state_dict()
    state["half"], state["empty"] = torch.randn(MIB).bfloat16(), torch.empty(0, 3)
    state["stepped"] = torch.randn(60, 50)[::2, 1:]
    return state


def turned():
    state = state_dict()
    state["turned"], state["rows"] = state["0.weight"].T, state["0.weight"][3:, 1:]
    return state


@pytest.mark.parametrize(
    ("make", "shared", "kind"),
    [(state_dict, False, "checkpoint"), (state_dict, True, "bundle"), (turned, False, "bundle")],
)
def test_the_tool_reads_a_state_dict_and_python_gets_it_whole(region, tmp_path, make, shared, kind):
    state = cowshm.share(make(), region=region) if shared else make()
    before = region.stats()["used"]
    cowshm.publish("model", state, region=region)
    size = state["half"].nbytes + state["0.weight"].nbytes
    row = listed(region, "model")
    assert row["kind"] == kind and size < row["size"] < 1.02 * size
    assert region.stats()["used"] - before < (0.05 if shared else 1.05) * size
    assert kind != "checkpoint" or row["memory"] > size
    tensors = json.loads(tool("ls", region.name, "model", "--json"))["tensors"]
    assert {tensor["name"] for tensor in tensors} == set(state)

    tool("get", region.name, "model", "-o", path := tmp_path / "model.safetensors")
    torch.testing.assert_close(safetensors.torch.load_file(path), dict(state), rtol=0, atol=0)
    assert b"cowshm" not in path.read_bytes()
    tool("get", region.name, "model/stepped", "-o", tmp_path / "one.npy")
    assert np.array_equal(np.load(tmp_path / "one.npy"), state["stepped"])
    tool("diff", path, f"{region.name}:model")
    shown = tool("show", region.name, "model/1.weight", status=int(kind == "bundle"))
    assert ("cowshm get" if kind == "bundle" else "[1 1 1") in shown

    got = cowshm.lookup("model", region=region)
    assert type(got) is collections.OrderedDict and list(got) == list(state)
    assert got._metadata == state._metadata
    torch.testing.assert_close(got, state, rtol=0, atol=0)
    assert storage(got["0.weight"]) == storage(got["2.weight"]) != storage(got["half"])
    assert got["half"].untyped_storage().nbytes() == got["half"].nbytes
    got["0.weight"][7, 7] = 99
    cowshm.publish("edited", got, region=region)
    assert listed(region, "edited")["kind"] == kind
    assert region.stats()["used"] - before < (0.15 if shared else 1.15) * size
    report = tool("diff", f"{region.name}:model", f"{region.name}:edited", status=1)
    assert "0.weight" in report and "2.weight" in report and "half" not in report


def test_entries_keep_their_types_flags_and_attributes():
    weight = torch.nn.Parameter(torch.ones(500))
    weight.mask = np.arange(900)
    array = np.arange(5000.0)
    value = {"weight": weight, "again": weight, "array": array, "tail": array[8:], "": array[:0]}
    got = through_a_name(collections.defaultdict(list, value))
    assert got.default_factory is list and got["weight"] is got["again"]
    assert got["weight"].requires_grad and np.array_equal(got["weight"].mask, weight.mask)
    got["tail"][0] = -1
    assert got["array"][8] == -1 and array[8] == 8


@pytest.mark.parametrize("flag", ["shared_writes", "pinned"])
def test_special_memory_stays_special(region, flag):
    array = cowshm.zeros(5000, region=region, **{flag: True})
    cowshm.publish("x", {"special": array, "plain": np.ones(9)}, region=region)
    assert cowshm.lookup("x", region=region)["special"].base.flags == array.base.flags != 0


@pytest.mark.parametrize(
    "entry",
    [{"a\0b": np.ones(2)}, {"\ud800": np.ones(2)}, {1: np.ones(2)}, {"x": np.ones(2, ">f4")}],
)
def test_a_dict_that_c_cannot_describe_still_arrives(region, tmp_path, entry):
    cowshm.publish("x", entry, region=region)
    assert repr(cowshm.lookup("x", region=region)) == repr(entry)
    assert "can be saved" in tool("get", region.name, "x", "-o", tmp_path / "x.npy", status=1)
