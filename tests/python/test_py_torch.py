# SPDX-License-Identifier: LGPL-2.1-or-later
"""Tensors, modules, the DataLoader and broadcast. Children are forked, to import torch once."""

import collections
import dataclasses
import gc
import io
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from processes import MIB, fork, joined, run_python, started, through_a_name
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate

import cowshm
import cowshm.torch

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:Validating sparse tensor"
)

DTYPES = [
    *(getattr(torch, name) for name in cowshm._core.DTYPES if hasattr(torch, name)),
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
]


def in_child(function, *args):
    def run():
        # OpenMP's threads do not survive a fork.
        torch.set_num_threads(1)
        function(*args)

    return started(run)


def sent(x):
    return pickle.loads(ForkingPickler.dumps(x))


def bits(tensor):
    return tensor.detach().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)


def storage(tensor):
    return tensor.untyped_storage()._cdata


def check_tensors_survive(way):
    for dtype in DTYPES:
        for shape in [(), (0, 2), (5,), (300, 300)]:
            tensor = torch.randint(0, 2, shape).float().to(dtype)
            got = way(tensor)
            assert (type(got), got.dtype, got.shape) == (torch.Tensor, dtype, tensor.shape)
            assert torch.equal(bits(got), bits(tensor)) and got._base is None
    base = torch.randn(8, 30, 20, 10)
    for root in (base, cowshm.share(base)):
        views = [root[3], root[:, 1::7], root.permute(3, 1, 0, 2), root[0, 0].expand(9, 20, 10)]
        views += [root.to(torch.complex64).conj(), root.to(memory_format=torch.channels_last)]
        assert all(torch.equal(way(view), view) for view in views)
        assert way(views[-1]).is_contiguous(memory_format=torch.channels_last)
        got = way(root)
        got.zero_()
        assert root.any() and not got.is_shared()

    weight = nn.Parameter(torch.randn(300, 100))
    value = [weight, weight.detach(), weight.detach()[5:].T, nn.Parameter(base, False)]
    value += [torch.ones(3, requires_grad=True), torch.ones(3, dtype=torch.int8)]
    got = way(value)
    assert [(type(t), t.requires_grad) for t in got] == [(type(t), t.requires_grad) for t in value]
    assert all(map(torch.equal, got, value)) and len(set(map(storage, got))) == 4
    got[1][5, 7] = 99
    assert got[0][5, 7] == got[2][7, 0] == 99 != weight[5, 7]
    (got[0].sum() + got[4].sum()).backward()
    assert got[0].grad.all() and got[4].grad.all()
    file = io.BytesIO()
    torch.save(got, file)
    file.seek(0)
    assert all(map(torch.equal, torch.load(file), got)) and file.tell() < 2 * base.nbytes


@pytest.mark.parametrize("way", [cowshm.share, cowshm.clone, through_a_name])
def test_dtypes_views_parameters_and_ties_survive(way):
    check_tensors_survive(way)
    marked = nn.Parameter(torch.ones(2))
    marked.no_decay = True
    sparse, meta = torch.eye(3).to_sparse(), torch.empty(3, device="meta")
    got = way([sparse, meta, marked * 2, torch.ones(9).share_memory_()])
    assert way(marked).no_decay and got[0].is_sparse and got[1].is_meta
    assert got[2].requires_grad and got[2].is_leaf and not got[3].is_shared()


def test_tensors_travel_as_tickets_unless_torch_shares_them():
    def child():
        cowshm.install()
        check_tensors_survive(sent)
        tensor, queue = torch.zeros(MIB), torch.multiprocessing.get_context("fork").Queue()
        shared = torch.zeros(3).share_memory_()
        queue.put((tensor, shared, torch.eye(3).to_sparse()))
        private, same, sparse = queue.get()
        private += 1
        same += 1
        assert not tensor.is_shared() and not tensor.any() and shared.all() and sparse.is_sparse
        assert cowshm._core.slice_at(private.data_ptr(), 1) is not None
        with pytest.raises(RuntimeError, match="non-leaf"):
            sent(torch.ones(1, requires_grad=True) * 2)

    joined(in_child(child))


def test_install_before_importing_torch_holds_in_a_spawned_child():
    run_python("""
import cowshm, sys
cowshm.install()
assert "torch" not in sys.modules
import torch, torch.multiprocessing
loader = cowshm.torch.DataLoader(torch.arange(80_000.0).view(4, -1), 2, num_workers=1,
                                 multiprocessing_context="spawn")
assert [batch[1, 0] for batch in loader] == [20_000, 60_000] and not loader.dataset.is_shared()
""")


def test_new_tensors_follow_the_dtype_and_speak_dlpack():
    tensor = cowshm.zeros((300, 400), torch.bfloat16)
    assert type(tensor) is torch.Tensor and tensor.dtype is torch.bfloat16 and not tensor.any()
    assert cowshm.empty(0, torch.int8).shape == (0,) and cowshm.empty((), torch.int8).ndim == 0
    array = cowshm.zeros(MIB, "f4")
    torch.from_dlpack(array)[3] = 1
    assert array[3] == 1

    class Exporter:
        def __dlpack__(self, **options):
            return tensor.__dlpack__(**options)

        def __dlpack_device__(self):
            return tensor.__dlpack_device__()

    # NumPy 2.5 takes bfloat16 itself, once ml_dtypes is imported.
    tensor[1, 2] = 3
    got = torch.from_dlpack(cowshm.from_dlpack(Exporter()))
    assert got.dtype is torch.bfloat16 and torch.equal(got, tensor)


def test_copyto_and_compare_mix_tensors_and_arrays():
    source, target = torch.randn(40, 50), torch.empty(50, 40, dtype=torch.bfloat16)
    cowshm.copyto(target, source.numpy().T)
    assert torch.equal(target, source.T.bfloat16()) and cowshm.compare(source, source.numpy())
    cowshm.copyto(target, np.arange(40))
    assert target[7].tolist() == list(range(40))
    with pytest.raises(TypeError, match="cast"):
        cowshm.copyto(torch.empty(40, 50, dtype=torch.int32), source)
    with pytest.raises(TypeError, match="strided"):
        cowshm.compare(source.to_sparse(), source)
    weight = torch.ones(3, requires_grad=True)
    loss = (weight * weight).sum()
    cowshm.copyto(weight, 2.0)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def tied_model():
    model = nn.Sequential(nn.Embedding(500, 64), nn.BatchNorm1d(64), nn.Linear(64, 500))
    model[2].weight = model[0].weight
    return model


def test_a_snapshot_of_model_and_optimizer_stays_as_it_was():
    model = tied_model()
    optimizer = torch.optim.AdamW(model.parameters())
    assert cowshm.torch.share_module(model) is model and model[2].weight is model[0].weight
    snapshots = []
    for eager in (False, True, False):
        model(torch.arange(8)).sum().backward()
        optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()["state"]}
        snapshots.append((cowshm.clone(state, eager), pickle.dumps(state)))
    for snapshot, wanted in snapshots:
        torch.testing.assert_close(snapshot, pickle.loads(wanted), rtol=0, atol=0)
        assert storage(snapshot["model"]["0.weight"]) == storage(snapshot["model"]["2.weight"])
        assert snapshot["model"]._metadata["1"]["version"] == 2
    assert not torch.equal(*(snapshot["model"]["0.weight"] for snapshot, _ in snapshots[:2]))
    twin = cowshm.clone(model)
    assert twin[2].weight is twin[0].weight is not model[0].weight


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_load_into_adopts_a_checkpoint_and_keeps_ties(tmp_path, device, framework):
    original = tied_model().bfloat16().eval()
    saved = {key: value for key, value in original.state_dict().items() if key != "2.weight"}
    save_file(saved, tmp_path / "m.safetensors")
    with torch.device(device):
        model = tied_model().bfloat16().eval()
    state = cowshm.load(tmp_path / "m.safetensors", framework=framework)
    assert cowshm.torch.load_into(model, state) == ([], [])
    assert torch.equal(model(torch.arange(8)), original(torch.arange(8)))
    assert model[2].weight is model[0].weight and model[0].weight.requires_grad
    state["0.weight"][0, 0] = 5
    assert model[2].weight[0, 0] == 5
    torch.save(model.state_dict(), tmp_path / "again.pt")
    again = cowshm.load(tmp_path / "again.pt")
    assert again["2.weight"][0, 0] == 5 and storage(again["0.weight"]) == storage(again["2.weight"])


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("make", [torch.clone, cowshm.share, lambda x: cowshm.share(x.numpy())])
def test_load_into_does_not_tie_weights_that_only_the_state_ties(device, make):
    with torch.device(device):
        model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(4)))
    original = torch.arange(384 * 256.0).view(384, 256)
    views = [lambda x: x[128:], lambda x: x[:256], lambda x: x[:256], lambda x: x[:256].T]
    whole = make(original)
    cowshm.torch.load_into(model, {f"{i}.weight": view(whole) for i, view in enumerate(views)})
    for i, layer in enumerate(model):
        layer.weight.data += i + 1
    for i, view in enumerate(views):
        assert torch.equal(model[i].weight, view(original) + i + 1)


def test_load_into_refuses_a_wrong_state_and_changes_nothing():
    model, good = tied_model(), tied_model().state_dict()
    before = model[0].weight.clone()
    for change, cause in [
        ({"2.bias": torch.ones(3)}, r"'2.bias' has shape \(3,\)"),
        ({"2.weight": torch.ones(500, 64)}, "tied"),
        ({"surplus": torch.ones(1)}, "unexpected.*surplus"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            cowshm.torch.load_into(model, good | change)
    with pytest.raises(RuntimeError, match="missing"):
        cowshm.torch.load_into(model, {})
    assert torch.equal(model[0].weight, before)
    result = cowshm.torch.load_into(model, {"2.bias": np.ones(500)[::-1], "x": 1}, strict=False)
    assert result.unexpected_keys == ["x"] and "0.weight" in result.missing_keys
    assert model[2].bias.dtype is torch.float32 and model[2].bias.all()


@dataclasses.dataclass(slots=True)
class Table:
    rows: torch.Tensor


class Encoder(nn.Module):
    """It has tensors that no checkpoint has, wherever models keep them."""

    UNLISTED = ["norm.positions", "scale", "cache['sin'][0]", "table.rows"]

    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.norm = nn.Embedding(9, 4), nn.LSTM(4, 4), nn.LayerNorm(4)
        self.tied = self.also_tied = nn.Parameter(torch.randn(4))
        self.norm.register_buffer("positions", torch.arange(3), persistent=False)
        self.scale, self.table = torch.tensor(0.5), Table(torch.ones(4))
        self.cache = {"sin": [torch.arange(4.0).sin()], "owner": self}

    def forward(self, x):
        x = self.embed(x + self.norm.positions) * self.scale + self.cache["sin"][0]
        return self.norm(self.rnn(x + self.table.rows)[0]) + self.tied * self.also_tied


def test_parameters_built_on_the_meta_device_give_the_same_model():
    original, x = Encoder(), torch.tensor([1, 2, 3])
    with cowshm.torch.meta_parameters():
        model = Encoder()
        with ThreadPoolExecutor() as pool:
            assert not pool.submit(nn.Linear, 2, 2).result().weight.is_meta
    assert all(p.is_meta for p in model.parameters()) and not nn.Linear(2, 2).weight.is_meta
    assert cowshm.torch.load_into(model, cowshm.share(original.state_dict())) == ([], [])
    assert torch.equal(model(x), original(x)) and model.tied is model.also_tied


def test_load_into_names_every_tensor_that_would_stay_on_the_meta_device():
    original, x = Encoder(), torch.tensor([1, 2, 3])
    with torch.device("meta"):
        model = Encoder()
    model.alias = model.embed.weight.data
    state = original.state_dict()
    with pytest.raises(RuntimeError, match="meta_parameters") as caught:
        cowshm.torch.load_into(model, state)
    assert all(name in str(caught.value) for name in Encoder.UNLISTED)
    assert all(p.is_meta for p in model.parameters())
    missing, _ = cowshm.torch.load_into(model, state, strict=False)
    assert sorted(missing) == sorted(Encoder.UNLISTED)
    rest = [original.norm.positions, original.scale, original.cache["sin"][0], original.table.rows]
    state |= dict(zip(Encoder.UNLISTED, rest, strict=True))
    assert cowshm.torch.load_into(model, state) == ([], [])
    assert torch.equal(model(x), original(x)) and torch.equal(model.alias, original.embed.weight)


class WithExtraState(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.table = torch.zeros(2)

    def get_extra_state(self):
        return {"table": self.table}

    def set_extra_state(self, state):
        self.table = state["table"]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_load_into_undoes_what_it_did_before_a_late_failure(device):
    good = WithExtraState().state_dict()
    with torch.device(device):
        model = WithExtraState()
    before = [storage(t) for t in (model.weight, model.bias, model.table)]
    nothing = torch.empty(2, device="meta")
    for change, error, cause in [
        ({"_extra_state": {}}, KeyError, "table"),
        ({"_extra_state": {"table": nothing}}, RuntimeError, "'table'.*meta"),
        ({"bias": nothing}, RuntimeError, "'bias'.*meta"),
    ]:
        with pytest.raises(error, match=cause):
            cowshm.torch.load_into(model, good | change)
        assert [storage(t) for t in (model.weight, model.bias, model.table)] == before
    assert cowshm.torch.load_into(model, good) == ([], [])
    assert torch.equal(model.weight, good["weight"]) and model.table.is_cpu


Sample = collections.namedtuple("Sample", "image label")


class Samples:
    def __len__(self):
        return 22

    def __getitem__(self, index):
        if index == getattr(self, "bad", None):
            raise ZeroDivisionError("bad sample")
        if index == getattr(self, "fatal", None):
            os.kill(os.getpid(), signal.SIGKILL)
        pair = Sample(torch.rand(3, 64, 64).permute(1, 2, 0), index)
        return {"pair": pair, "mask": np.full((100, 100), index), "name": str(index)}


class Stream(IterableDataset):
    def __iter__(self):
        return (torch.full((20_000,), i) for i in range(7))


kept = []


def keep_and_overwrite(samples):
    for earlier in kept:
        earlier.zero_()
    kept.append(default_collate(samples)["mask"])
    return kept[-1], kept[-1][1:], torch.stack([sample["pair"].image for sample in samples])


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (Samples(), {"shuffle": True, "num_workers": 2}),
        (Samples(), {"num_workers": 0}),
        (Samples(), {"batch_size": None}),
        (Samples(), {"persistent_workers": True, "drop_last": True}),
        (Stream(), {"num_workers": 2}),
    ],
)
def test_the_loader_gives_the_stock_ones_batches(dataset, options):
    def epochs(kind):
        torch.manual_seed(3)
        loader = kind(dataset, **{"batch_size": 4, "num_workers": 1} | options)
        return [batch for _ in range(2) for batch in loader]

    ours, theirs = epochs(cowshm.torch.DataLoader), epochs(DataLoader)
    if isinstance(dataset, Samples):
        assert [batch.pop("name") for batch in ours] == [batch.pop("name") for batch in theirs]
        assert type(ours[0]["pair"]) is Sample
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


# It prints whether torch's own shared memory carried the batches, and then what they hold.
UNCHANGED_LOADING = """
import site, sys
site.addsitedir(sys.argv[1])
import torch
from torch.utils.data import DataLoader, TensorDataset

class Strict(DataLoader):
    def __reduce_ex__(self, protocol):
        raise TypeError("it cannot be copied")

torch.manual_seed(0)
data = TensorDataset(torch.rand(10, 3, 64, 64), torch.arange(10))
loaders = [DataLoader(data, 4, True, num_workers=2)]
loaders += [Strict(data, 3, num_workers=1, persistent_workers=True)]
batches = [batch for loader in loaders * 2 for batch in loader]
print({images.is_shared() for images, _ in batches})
batches += DataLoader(data, 5, True)
print([(hash(tuple(images.flatten().tolist())), labels.tolist()) for images, labels in batches])
print(any("cowshm.torch" in name for name in sys.modules))
"""


def test_under_cowshm_run_the_stock_loader_is_ours_and_gives_the_same_batches():
    package = Path(cowshm.__file__).parents[1]
    env = {key: value for key, value in os.environ.items() if key != "COWSHM_REGION"}
    command = [sys.executable, "-c", UNCHANGED_LOADING, package]
    stock, ours = (
        subprocess.check_output([*run, *command], env=env, text=True).splitlines()
        for run in ([], [package.parent / "cowshm", "run"])
    )
    assert (stock[0], stock[2]) == ("{True}", "False") and ours == ["{False}", stock[1], "True"]


def test_batches_are_not_copied_and_a_collate_function_may_keep_its_own():
    copied = cowshm.stats()["copied"]
    for batch in cowshm.torch.DataLoader(Samples(), 11, num_workers=1):
        assert cowshm.stats()["used"] >= batch["mask"].nbytes and not batch["mask"].is_shared()
    assert cowshm.stats()["copied"] == copied
    loader = cowshm.torch.DataLoader(Samples(), 4, num_workers=1, collate_fn=keep_and_overwrite)
    batches = list(loader)
    assert [mask[1, 0, 0] for mask, _, _ in batches] == list(range(1, 22, 4))
    assert all(storage(mask) == storage(rest) for mask, rest, _ in batches)


def test_usage_returns_to_its_baseline_after_every_epoch_stopped_early():
    loader = cowshm.torch.DataLoader(TensorDataset(torch.rand(64, 50_000)), 4, num_workers=2)
    gc.collect()
    baseline = cowshm.stats()
    for _ in range(20):
        batches = iter(loader)
        next(batches)
        while cowshm.stats()["tickets"] < 2:
            os.sched_yield()
        del batches
        now = cowshm.stats()
        assert (now["used"], now["tickets"]) == (baseline["used"], 0)


def test_the_stock_loader_stopped_early_leaks_nothing_after_install():
    def child():
        torch.set_num_threads(1)
        cowshm.install()
        loader = DataLoader(torch.rand(64, 50_000), 4, num_workers=1, collate_fn=torch.stack)
        for _ in range(3):
            batches = iter(loader)
            while cowshm.stats()["tickets"] < 2:
                os.sched_yield()
            del batches
            assert cowshm.stats()["tickets"] == 0

    process = fork.Process(target=child)
    process.start()
    joined(process)


def test_a_workers_error_or_death_is_reported_and_leaks_nothing():
    for attribute, error in (("bad", ZeroDivisionError), ("fatal", RuntimeError)):
        dataset = Samples()
        setattr(dataset, attribute, 9)
        batches = iter(cowshm.torch.DataLoader(dataset, 4, num_workers=2))
        with pytest.raises(error):
            list(batches)
        batches._shutdown_workers()
        assert cowshm.stats()["tickets"] == 0


def test_the_loader_goes_on_when_the_region_is_full():
    def child():
        cowshm._region.job.enter(cowshm.Region(limit=8 * MIB))
        data = torch.rand(12, MIB // 2)
        batches = list(cowshm.torch.DataLoader(data, 2, num_workers=1))
        assert torch.equal(torch.cat(batches), data)

    process = fork.Process(target=lambda: (torch.set_num_threads(1), child()))
    process.start()
    joined(process)


def test_broadcast_leaves_one_copy_on_each_host(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    hosts, small = [cowshm.Region() for _ in range(2)], cowshm.Region(limit=8 * MIB)
    big = torch.rand(4 * MIB)
    state = {"big": big, "tied": big[5:], "step": 7, "half": torch.ones(700).bfloat16()}
    state["array"] = np.arange(9000)
    calls = cowshm.zeros(4, shared_writes=True)

    def rank(number):
        def counted(tensor, *args, send=dist.broadcast):
            calls[number] += tensor.nbytes
            send(tensor, *args)

        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
        dist.broadcast = counted
        dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=number, world_size=4)
        got = cowshm.torch.broadcast(state if number == 1 else None, 1, region=hosts[number // 2])
        torch.testing.assert_close(got, state, rtol=0, atol=0)
        records = cowshm.SharedList("ab")
        assert list(cowshm.torch.broadcast(records, 0, region=hosts[number // 2])) == ["a", "b"]
        got["tied"][0] = -number
        dist.barrier()
        assert got["big"][5] == -number and big[5] > 0
        assert big.nbytes <= hosts[number // 2].stats()["used"] < 1.1 * big.nbytes
        assert (calls // big.nbytes).tolist() == [0, 1, 1, 0]
        dist.barrier()

        # As under torchrun: each rank has a job region of its own, and they are on one host.
        calls[number] = 0
        cowshm._region.job.enter(cowshm.Region())
        assert torch.equal(cowshm.torch.broadcast(big if number == 2 else None, 2), big)
        assert calls[number] == 0

        with pytest.raises((MemoryError, RuntimeError), match="budget|limit"):
            cowshm.torch.broadcast(state, 0, region=small if number == 3 else hosts[0])
        # No destroy_process_group(): torch 2.4's keeps the GIL from a thread that it waits for.

    joined(*[in_child(rank, number) for number in range(4)])
    assert [host.stats()["used"] for host in hosts] == [0, 0]


def test_to_device_converts_whole_batches_also_with_no_gpu():
    images = torch.randint(0, 256, (2, 5, 6, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    batch = {"x": [images, images.numpy()], "name": "a"}
    got = cowshm.torch.to_device(batch, "cpu", torch.float16, scale=0.5)
    assert got["name"] == "a" and got["x"][0].is_contiguous()
    assert all(torch.equal(x, images.half() / 2) for x in got["x"])
    with pytest.raises(TypeError, match="floating-point"):
        cowshm.torch.to_device(images, "cpu", scale=2)
