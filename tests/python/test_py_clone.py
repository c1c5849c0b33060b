# SPDX-License-Identifier: LGPL-2.1-or-later
"""clone() beside copy.deepcopy()."""

import copy
import dataclasses
import enum
import threading
import types
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from processes import MIB, memory
from torch import nn

import cowshm

pytestmark = pytest.mark.filterwarnings("ignore")
both = pytest.mark.parametrize("duplicate", [copy.deepcopy, cowshm.clone])


class Guarded:
    """Cannot be pickled, and knows how to copy itself."""

    def __init__(self, data):
        self.data, self.lock = data, threading.Lock()

    def __deepcopy__(self, memo):
        return Guarded(copy.deepcopy(self.data, memo))


class Singleton:
    def __deepcopy__(self, memo):
        return self


def hooked():
    layer = nn.Linear(8, 8)
    layer.register_forward_hook(lambda module, inputs, output: output * 2)
    layer._register_load_state_dict_pre_hook(lambda *arguments: None)
    return layer


def patched():
    layer = nn.Linear(8, 8)
    layer.forward = types.MethodType(lambda self, x: x @ self.weight, layer)
    return layer


def local():
    class Local(nn.Linear):
        pass

    return Local(8, 8)


def tied():
    first, second = nn.Linear(8, 8), nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))
    second.bias = first.bias
    return nn.Sequential(first, second)


def quantized():
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)))


MODULES = {
    "hooked": hooked,
    "patched": patched,
    "local": local,
    "tied": tied,
    "quantized": quantized,
    "recurrent": lambda: nn.LSTM(8, 8, 2),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, activation=lambda x: x.relu()),
    "normalized": lambda: nn.Sequential(nn.BatchNorm1d(8), nn.LayerNorm(8)),
    "spectral": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
    "orthogonal": lambda: nn.utils.parametrizations.orthogonal(nn.Linear(8, 8)),
    "lazy": lambda: nn.LazyLinear(8),
    "traced": lambda: torch.fx.symbolic_trace(nn.Sequential(nn.Linear(8, 8), nn.ReLU())),
}


def output(module):
    torch.manual_seed(0)
    result = module(torch.arange(24.0).view(3, 8))
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("name", MODULES)
def test_a_module_is_cloned_as_it_is_deep_copied(name):
    module = MODULES[name]().eval()
    ours, theirs = cowshm.clone(module), copy.deepcopy(module)
    assert type(ours).__name__ == type(theirs).__name__
    assert torch.equal(output(ours), wanted := output(theirs))
    assert [key for key, _ in ours.named_parameters()] == [*dict(theirs.named_parameters())]
    with torch.no_grad():
        for parameter in (*ours.parameters(), *theirs.parameters()):
            parameter += 1
    assert torch.equal(output(ours), output(theirs)) and torch.equal(output(module), wanted)


@both
@pytest.mark.parametrize("extra", [None, Guarded([])], ids=["pickled", "deep-copied"])
def test_the_same_objects_are_copied_and_the_same_kept(duplicate, extra):
    @dataclasses.dataclass
    class Point:
        x: list

    class Marked(np.ndarray):
        def __array_finalize__(self, source):
            self.mark = getattr(source, "mark", None)

    log, point, marked = [], Point([1]), np.ones(5000).view(Marked)
    marked.mark = threading.Lock()
    hard = np.ma.array([1, 2], mask=[0, 1], hard_mask=True)
    kept = [lambda: 0, Point, weakref.ref(point), log.append, property(), enum.Enum("E", "a").a]
    value = {"kept": kept, "point": point, "marked": marked, "hard": hard, "extra": extra}
    got = duplicate(value)
    assert all(a is b for a, b in zip(got["kept"], kept, strict=True))
    assert got["point"] == point and got["point"].x is not point.x
    assert type(got["marked"]) is Marked and got["marked"].mark is marked.mark
    got["marked"][0] = got["hard"][:] = 7
    got["hard"][0] = np.ma.masked
    assert marked[0] == 1 and hard.tolist() == [1, None] and got["hard"].tolist() == [None] * 2


@both
def test_a_deepcopy_method_is_obeyed_and_shares_the_memo(duplicate):
    array, single = np.arange(5000), Singleton()
    guarded, same, one = duplicate([Guarded(array), array, single])
    assert guarded.data is same is not array and one is single and same.sum() == array.sum()
    assert duplicate(single) is single
    assert type(duplicate(pd.DataFrame({"lock": [threading.Lock()]}))) is pd.DataFrame
    with pytest.raises(TypeError, match="lock"):
        duplicate([single, threading.Lock()])


@both
def test_a_tensor_keeps_its_gradient_and_attributes(duplicate):
    tensor = torch.ones(3, requires_grad=True)
    tensor.sum().backward()
    tensor.notes = [Guarded(1)]
    got = duplicate(tensor)
    got.grad += 1
    assert got.grad.tolist() == [2] * 3 and tensor.grad.tolist() == [1] * 3
    assert got.notes[0].data == 1 and got.notes[0] is not tensor.notes[0]


@pytest.mark.parametrize("wrap", [lambda x: [x, lambda: 0], Guarded])
def test_arrays_beside_what_pickle_refuses_are_not_copied_and_still_alias(region, wrap):
    array = np.ones(MIB)
    parts = [array, array[1:], torch.ones(2 * MIB), pa.array(array), pd.DataFrame(array)]
    parts = cowshm.share([*parts, np.rec.fromarrays([array])], region=region)
    used, private = region.stats()["used"] + cowshm.stats()["used"], memory("Anonymous")
    clones = [cowshm.clone(wrap(parts)) for _ in range(4)]
    assert region.stats()["used"] + cowshm.stats()["used"] < used + MIB
    assert memory("Anonymous") - private < 16 * MIB
    got = clones[0].data if wrap is Guarded else clones[0][0]
    got[0][1] = 5
    assert got[1][0] == 5 and parts[0][1] == 1


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_copy_ahead_parts_a_checkpoint_from_its_holders_in_one_copy(framework):
    values = {f"w{i}": np.full(100_001, i, "f4") for i in range(5)}
    cowshm.publish("ahead", values)
    mine = cowshm.lookup("ahead", framework=framework)
    before = cowshm.stats()["copied"]
    cowshm.copy_ahead([mine, np.ones(3), "anything else"])
    assert 0 <= cowshm.stats()["copied"] - before - 5 * 400_004 < 5 * 8192
    for i, x in enumerate(mine.values()):
        assert (x == i).all()
        x += 1
    later = cowshm.clone(mine)
    mine["w4"][:] = 9
    assert (later["w4"] == 5).all() and (cowshm.lookup("ahead")["w4"] == 4).all()
    cowshm.unpublish("ahead")
