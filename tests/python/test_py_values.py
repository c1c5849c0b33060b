# SPDX-License-Identifier: LGPL-2.1-or-later
"""Values of any library arrive as pickle gives them, and the large ones are not copied."""

import collections
import pickle
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from processes import (
    MIB,
    in_a_new_job,
    memory,
    through_a_name,
    through_a_queue,
    through_multiprocessing,
    used,
)

import cowshm

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning", "ignore:Validating")
ROUTES = [cowshm.share, cowshm.clone, through_a_name, through_a_queue, through_multiprocessing]
every_route = pytest.mark.parametrize("route", ROUTES)


class Labelled(np.ndarray):
    """Pickles its own attribute, in the way that NumPy's users commonly do."""

    def __array_finalize__(self, source):
        self.label = getattr(source, "label", "none")

    def __reduce__(self):
        make, args, state = super().__reduce__()
        return make, args, (state, self.label)

    def __setstate__(self, state):
        super().__setstate__(state[0])
        self.label = state[1]


class Blob:
    """A type that cowshm cannot know, with support for protocol 5."""

    def __init__(self, data):
        self.data = memoryview(data)

    def __reduce_ex__(self, protocol):
        return Blob, (pickle.PickleBuffer(self.data),)


def numbers(rng, count, dtype="f8"):
    array = np.random.default_rng(rng.randrange(1000)).integers(0, 100, count).astype(dtype)
    return cowshm.share(array) if rng.random() < 0.4 else array


def some_array(rng, n):
    dtype = rng.choice(["?", "u1", ">i4", "f2", "c16", "M8[s]", "m8[ms]", "S3", "U2", "O"])
    array = numbers(rng, 4 * n, dtype).reshape(n, 4)
    array = rng.choice([array, array.T, array[::-2], array[:, 1], array[n // 2 :, :3]])
    array.flags.writeable = rng.random() < 0.8
    return array


def some_subclass(rng, n):
    grid = numbers(rng, 2 * n).reshape(n, 2)
    labelled = grid.view(Labelled)
    labelled.label = "mine"
    records = np.rec.fromarrays([grid[:, 0], numbers(rng, n, "i2")], names="x,y")
    choices = [records, records[::-3], np.asmatrix(grid).T, labelled, np.char.array(["ab"] * n)]
    choices += [np.ma.array(grid), np.ma.array(grid, mask=grid > 50, fill_value=7).T]
    return rng.choice([*choices, np.ma.array(records.view(np.ndarray), mask=grid[:, 0] > 50)])


def some_frame(rng, n):
    values = numbers(rng, n, "i8")
    columns = {
        "number": numbers(rng, n),
        "text": pd.array(values.astype("U2"), "str"),
        "category": pd.Categorical(values % 3),
        "nullable": pd.arrays.IntegerArray(values.copy(), values > 90),
        "time": pd.to_datetime(values, utc=True),
        "arrow": pd.array(pa.array(values.copy()), "int64[pyarrow]"),
        "object": values.astype("O"),
    }
    chosen = rng.sample(sorted(columns), rng.randint(1, 4))
    frame = pd.DataFrame({name: columns[name] for name in chosen}, copy=False)
    frame.index = rng.choice([frame.index, values + 1, pd.MultiIndex.from_arrays([values] * 2)])
    parts = [frame, frame.iloc[n // 3 :], frame.iloc[::2], frame[chosen[0]], frame.index]
    # Those of one frame share memory until one of them is written.
    return rng.sample(parts, rng.randint(1, 3))


def some_table(rng, n):
    values = numbers(rng, n, "i8")
    text = pa.array(values.astype("U2"), mask=values > 90)
    lists = pa.ListArray.from_arrays(np.arange(n + 1, dtype="i4"), values)
    table = pa.table({"a": values, "b": text, "c": text.dictionary_encode(), "d": lists})
    choices = [table, table.slice(n // 2), pa.concat_tables([table] * 2), text, table["d"]]
    return rng.choice([*choices, pa.py_buffer(values.tobytes()), [values, pa.array(values)]])


def some_polars(rng, n):
    values = numbers(rng, n, "i8")
    frame = pl.DataFrame({"a": values, "b": values.astype("U2")})
    return rng.choice([frame, frame["b"]])


def some_sparse(rng, n):
    dense = numbers(rng, 3 * n + 3).reshape(-1, 3)
    kind = rng.choice(["csr_array", "csc_matrix", "coo_array", "bsr_array"])
    return getattr(scipy.sparse, kind)(dense * (dense > 30))


def some_tensor(rng, n):
    tensor = torch.from_numpy(numbers(rng, 2 * n, "f4").reshape(n, 2))
    choices = [tensor, tensor.T, tensor[::3], tensor.bfloat16(), tensor[:9].to_sparse()]
    return rng.choice([*choices, torch.nn.Parameter(tensor)])


def some_blob(rng, n):
    data = numbers(rng, n).tobytes()
    return rng.choice([Blob(data), Blob(bytearray(data)), data, bytearray(data)])


MAKERS = [some_array, some_subclass, some_frame, some_table]
MAKERS += [some_polars, some_sparse, some_tensor, some_blob]


def some_value(rng):
    parts = [rng.choice(MAKERS)(rng, rng.choice([0, 3, 200, 9000])) for _ in range(3)]
    named = dict(zip("abc", parts, strict=True))
    return rng.choice([parts[0], parts, (parts[0], *parts), named, collections.OrderedDict(named)])


def leaves(value):
    if isinstance(value, dict):
        return [type(value), *value, *leaves(list(value.values()))]
    if isinstance(value, list | tuple):
        return [type(value), *(leaf for part in value for leaf in leaves(part))]
    return [value]


def assert_same(got, wanted, copied):
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray):
        # pickle makes a big-endian array native, if it goes in-band.
        assert got.dtype.newbyteorder("=") == wanted.dtype.newbyteorder("=")
        assert got.shape == wanted.shape and got.tolist() == wanted.tolist()
        assert got.flags.writeable >= wanted.flags.writeable
        assert getattr(got, "label", None) == getattr(wanted, "label", None)
        if isinstance(wanted, np.ma.MaskedArray):
            assert got.fill_value == wanted.fill_value
            assert copied or got.mask.shape == wanted.mask.shape
    elif isinstance(wanted, pd.DataFrame | pd.Series):
        assert got.equals(wanted) and got.index.equals(wanted.index)
    elif isinstance(wanted, pa.Buffer):
        assert got == wanted and got.is_mutable == wanted.is_mutable
    elif isinstance(wanted, torch.Tensor):
        assert (got.dtype, got.requires_grad) == (wanted.dtype, wanted.requires_grad)
        assert got.layout == wanted.layout and torch.equal(got.to_dense(), wanted.to_dense())
    elif scipy.sparse.issparse(wanted):
        assert np.array_equal(got.toarray(), wanted.toarray())
    elif isinstance(wanted, Blob):
        assert got.data == wanted.data and got.data.readonly == wanted.data.readonly
    elif hasattr(wanted, "equals") and not isinstance(wanted, type):
        assert got.equals(wanted)
    else:
        assert got == wanted


def write(x):
    """Change it in place, wherever its type allows that."""
    if isinstance(x, np.ndarray):
        x[:1] = x[-1:]
    elif isinstance(x, pd.DataFrame | pd.Series) and len(x):
        at = (0,) * (x.ndim - 1)
        x.iloc[(len(x) // 2, *at)] = x.iloc[(0, *at)]
    elif isinstance(x, torch.Tensor) and not x.is_sparse:
        x.detach().add_(1)
    elif scipy.sparse.issparse(x):
        x.data += 1
    elif isinstance(x, Blob) and len(x.data) and not x.data.readonly:
        x.data[0] ^= 1


@every_route
def test_random_values_arrive_as_pickle_gives_them_and_take_the_same_writes(route):
    def check():
        rng = random.Random(ROUTES.index(route))
        for _ in range(40):
            value = some_value(rng)
            before = pickle.dumps(value, 5)
            got, wanted = leaves(route(value)), leaves(pickle.loads(before))
            for _ in range(2):
                for ours, theirs in zip(got, wanted, strict=True):
                    assert_same(ours, theirs, copied=route is cowshm.clone)
                for ours, theirs in zip(got, wanted, strict=True):
                    if not isinstance(theirs, np.ndarray) or theirs.flags.writeable:
                        write(ours), write(theirs)
            for ours, theirs in zip(leaves(value), leaves(pickle.loads(before)), strict=True):
                if not isinstance(ours, np.ndarray):
                    assert_same(ours, theirs, copied=True)
                else:
                    assert ours.tolist() == theirs.tolist()

    in_a_new_job(check)


def large_values():
    column = np.arange(MIB)
    text = pa.array(column).cast(pa.large_string())
    yield pa.table({"number": column, "text": text})
    strings = pd.StringDtype("pyarrow", np.nan)  # The default from pandas 3 on.
    yield pd.DataFrame({"text": pd.array(text, strings), "time": column.astype("M8[s]")})
    yield np.rec.fromarrays([column, column])
    yield np.ma.array(column, mask=column % 2)
    yield np.asmatrix(column)
    yield scipy.sparse.csr_array(column[None])
    yield Blob(bytes(8 * MIB))
    yield {"a": column, "b": torch.ones(MIB)}


@every_route
def test_large_values_of_any_library_are_not_copied(route):
    def check():
        for value in large_values():
            shared = cowshm.share(value)
            size, private = used(), memory("Anonymous")
            holders = [route(shared) for _ in range(8)]
            assert size >= 8 * MIB and used() < size + MIB, type(value)
            assert memory("Anonymous") - private < 2 * size, type(value)
            assert {type(holder) for holder in holders} == {type(value)}
            del shared, holders

    in_a_new_job(check)


@every_route
def test_frames_stay_apart_while_the_arrays_beside_them_alias(route):
    def check():
        for place in (np.array, cowshm.share):
            array, other = place(np.zeros(MIB)), np.zeros(MIB)
            frame = pd.DataFrame({"x": array}, copy=False)
            value = [other, frame, frame.iloc[:-1], frame["x"], pa.array(array), array, other[1:]]
            first, whole, head, column, arrow, array, last = route(value)
            whole.iloc[0, 0], column.iloc[1], array[2], first[1] = 1, 2, 3, 4
            assert whole["x"].sum() == 1 and column.sum() == 2 and not head["x"].any()
            assert not arrow.to_numpy().any() and last[0] == 4

    in_a_new_job(check)


def test_buffers_and_subclasses_share_their_writes_if_asked():
    def check():
        value = [Blob(bytearray(8)), np.rec.fromarrays([np.zeros(3)], names="x")]
        blob, records = cowshm.share(value, shared_writes=True)
        for route in (through_a_name, through_a_queue, through_multiprocessing, cowshm.clone):
            got = route([blob, records])
            got[0].data[0] += 1
            got[1].x[0] += 1
        assert blob.data[0] == records.x[0] == 3

    in_a_new_job(check)
