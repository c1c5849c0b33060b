# SPDX-License-Identifier: LGPL-2.1-or-later
"""load_into() against torch's own load_state_dict(), over modules that load in many ways."""

import contextlib
import os
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn.parameter import is_lazy
from torch.nn.utils import parametrizations, prune
from torch.utils._pytree import tree_leaves

import cowshm
from cowshm.torch import load_into, meta_parameters

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)

X = torch.linspace(-1, 1, 96).view(3, 4, 8)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """The modules are tiny, and on a busy machine torch's threads mostly wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


class Custom(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)


class Renaming(Custom):
    """Its checkpoints have another name for the weight, and twice its transpose."""

    def __init__(self):
        super().__init__()
        self._register_state_dict_hook(self.save)
        self._register_load_state_dict_pre_hook(self.restore)

    @staticmethod
    def save(module, state, prefix, metadata):
        state[prefix + "kernel"] = 2 * state.pop(prefix + "weight").T

    @staticmethod
    def restore(state, prefix, *rest):
        if prefix + "kernel" in state:
            state[prefix + "weight"] = state.pop(prefix + "kernel").T / 2


class Caching(Custom):
    """A hook keeps a buffer that no checkpoint has."""

    def __init__(self):
        super().__init__()
        self.register_buffer("doubled", 2 * self.bias.detach(), persistent=False)
        self.register_load_state_dict_post_hook(self.refresh)

    @staticmethod
    def refresh(module, keys):
        with torch.no_grad():
            module.doubled.copy_(module.bias).mul_(2)

    def forward(self, x):
        return super().forward(x) + self.doubled


class Viewing(Custom):
    def __init__(self):
        super().__init__()
        self.row, self.array = self.weight.detach()[3], self.bias.detach().numpy()

    def forward(self, x):
        return super().forward(x) * self.row + torch.tensor(self.array)


class Writing(Custom):
    def _load_from_state_dict(self, state, prefix, metadata, strict, missing, unexpected, errors):
        self.weight.data.copy_(state[prefix + "weight"])
        self.bias = nn.Parameter(state[prefix + "bias"].clone())


class Marked(nn.Parameter):
    pass


class Odd(Custom):
    def __init__(self):
        super().__init__()
        self.bias = Marked(self.bias.detach())
        self.register_buffer("absent", None)
        self.register_buffer("empty", torch.zeros(0, 2))
        self.steps = int(torch.randint(1000, (), device="cpu"))

    def get_extra_state(self):
        return self.steps

    def set_extra_state(self, state):
        self.steps = state

    def forward(self, x):
        return super().forward(x) + self.steps


class Sparse(Custom):
    def __init__(self):
        super().__init__()
        self.register_buffer("graph", torch.randn(8, 8).relu().to_sparse())

    def forward(self, x):
        return super().forward(x) @ self.graph.to_dense()


class Calling(nn.Module):
    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, x):
        return self.call(self.inner, x)


def tied():
    model = nn.Sequential(Custom(), nn.Tanh(), Custom())
    model[2].weight = model[0].weight
    return model.append(model[0])


def transformer():
    return Calling(nn.Transformer(8, 2, 1, 1, 16, 0), lambda inner, x: inner(x, x))


def embedding(kind=nn.Embedding):
    return Calling(kind(9, 8), lambda inner, x: inner((x[0] * 4 + 4).long()))


def observed(config=quantization.get_default_qconfig, prepare=quantization.prepare):
    layers = [quantization.QuantStub(), nn.Conv1d(4, 4, 3), nn.Linear(6, 5)]
    model = nn.Sequential(*layers, quantization.DeQuantStub())
    model.qconfig = config()
    return prepare(model)


def quantized():
    model = observed()
    model(torch.randn(3, 4, 8))
    return quantization.convert(model)


# These can be built on the meta device too.
ANYWHERE = {
    "convolution": lambda: nn.Sequential(nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.PReLU()),
    "norms": lambda: nn.Sequential(nn.InstanceNorm1d(4, 1e-5, 0.1, True, True), nn.LayerNorm(8)),
    "transformer": transformer,
    "embedding": embedding,
    "bag": lambda: embedding(nn.EmbeddingBag),
    "tied": tied,
    "LSTM": lambda: nn.LSTM(8, 6, 2, bidirectional=True, proj_size=3),
    "GRU": lambda: nn.GRU(8, 6, bias=False),
    "hooked weight norm": lambda: nn.utils.weight_norm(Custom()),
    "hooked spectral norm": lambda: nn.utils.spectral_norm(Custom()),
    "hooked weight norm, RNN": lambda: nn.utils.weight_norm(nn.RNN(8, 6), "weight_hh_l0"),
    "weight norm": lambda: parametrizations.weight_norm(nn.Conv1d(4, 4, 3)),
    "weight norm, GRU": lambda: parametrizations.weight_norm(nn.GRU(8, 6), "weight_hh_l0"),
    "spectral norm": lambda: parametrizations.spectral_norm(Custom()),
    "pruned": lambda: prune.random_unstructured(Custom(), "weight", 0.5),
    "lazy": lambda: nn.Sequential(nn.LazyConv1d(4, 3), nn.LazyBatchNorm1d(), nn.LazyLinear(5)),
    "renaming": Renaming,
    "caching": Caching,
    "odd": Odd,
}
ON_THE_CPU = {
    "orthogonal": lambda: parametrizations.orthogonal(Custom()),
    "viewing": Viewing,
    "writing": Writing,
    "sparse": Sparse,
    "traced": lambda: torch.fx.symbolic_trace(tied()),
    "averaged": lambda: torch.optim.swa_utils.AveragedModel(Custom()),
    "observed": observed,
    "fake quantized": lambda: observed(
        quantization.get_default_qat_qconfig, quantization.prepare_qat
    ),
    "quantized": quantized,
    "dynamically quantized": lambda: quantization.quantize_dynamic(
        nn.Sequential(nn.Linear(8, 8), nn.LSTM(8, 4))
    ),
}
MODULES = ANYWHERE | ON_THE_CPU
BUILDERS = {
    "cpu": contextlib.nullcontext,
    "meta": lambda: torch.device("meta"),
    "meta_parameters": meta_parameters,
}
CASES = [(name, "cpu") for name in MODULES]
CASES += [(name, how) for name in ANYWHERE for how in ("meta", "meta_parameters")]


def build(name, seed, how="cpu"):
    torch.manual_seed(seed)
    with BUILDERS[how]():
        return MODULES[name]()


def state_of(name, used=True):
    original = build(name, 1)
    if used:
        original(X)
    return original.state_dict()


def output(module):
    return [x.detach() for x in tree_leaves(module(X))]


def train(module):
    """The outputs before and after a step."""
    first = tree_leaves(module(X))[0]
    if first.requires_grad:
        first.square().sum().backward()
        with torch.no_grad():
            for parameter in module.parameters():
                parameter -= 0 if parameter.grad is None else 0.01 * parameter.grad
    return [first.detach(), *output(module.eval())]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize(("name", "how"), CASES)
def test_a_loaded_module_runs_and_trains_as_after_torchs_load(name, how, mode):
    theirs, ours = build(name, 2), build(name, 2, how)
    wanted = theirs.load_state_dict(state_of(name))
    before = [id(parameter) for parameter in ours.parameters()]
    state = state_of(name)
    with mode():
        state = state if "quantized" in name else cowshm.share(state)
        assert load_into(ours, state) == wanted
    if name != "writing":
        assert [id(parameter) for parameter in ours.parameters()] == before
    if name not in ("writing", "viewing", "renaming"):
        assert all(x.data_ptr() == state[key].data_ptr() for key, x in ours.named_parameters())
    assert list(map(type, ours.parameters())) == list(map(type, theirs.parameters()))
    torch.testing.assert_close(train(ours), train(theirs))


@pytest.mark.parametrize(("name", "how"), CASES)
def test_a_module_that_is_built_in_inference_mode_loads_there(name, how):
    theirs, state = build(name, 2), state_of(name)
    theirs.load_state_dict(state_of(name))
    with torch.inference_mode():
        ours = build(name, 2, how)
        load_into(ours, state)
        got = output(ours.eval())
    torch.testing.assert_close(got, output(theirs.eval()))


def looks(module):
    """All that tells one state of a module from another."""
    tensors = [*module.parameters(), *module.buffers()]
    facts = [
        (
            id(x),
            type(x),
            x.device,
            is_lazy(x) or x.is_sparse or (x.shape, x.untyped_storage()._cdata),
        )
        for x in tensors
    ]
    if any(is_lazy(x) or x.is_meta for x in tensors):
        return facts
    values = [x for x in tree_leaves(module.state_dict()) if not isinstance(x, torch.ScriptObject)]
    with torch._tensor_str.printoptions(profile="full", precision=9):
        return facts, repr(values)


@pytest.mark.parametrize(("name", "how"), CASES)
def test_a_load_that_fails_at_its_end_leaves_the_module_as_it_was(name, how):
    module, state = nn.Sequential(build(name, 2, how), nn.PReLU()), nn.Sequential(build(name, 1))
    state(X)
    state, before = state.state_dict(), looks(module)
    for change, cause in [({}, "missing"), ({"1.weight": torch.ones(2)}, "has shape")]:
        state.update(change)
        with pytest.raises(RuntimeError, match=cause):
            load_into(module, state)
        assert looks(module) == before
    if how == "cpu" and name != "lazy":
        torch.testing.assert_close(output(module[0]), output(build(name, 2)))


@pytest.mark.parametrize(
    "name", ["observed", "fake quantized", "quantized", "dynamically quantized", "lazy"]
)
@pytest.mark.parametrize("used", [False, True])
@pytest.mark.skipif(torch.__version__ < "2.5", reason="this torch has no safe_globals()")
def test_a_saved_file_loads_twice_and_buffers_can_still_grow(tmp_path, name, used):
    theirs, ours = build(name, 2), build(name, 2)
    for number, state in enumerate([state_of(name, False), state_of(name, used)]):
        if name != "lazy" or number == used == 1:
            torch.save(state, tmp_path / f"{number}.pt")
            with torch.serialization.safe_globals([torch.ScriptObject]):
                theirs.load_state_dict(torch.load(tmp_path / f"{number}.pt"))
                state = cowshm.load(tmp_path / f"{number}.pt")
        load_into(ours, state)
    if name == "lazy" and not used:
        assert ours[0].has_uninitialized_params()
    else:
        torch.testing.assert_close(output(ours), output(theirs))


def test_states_that_torch_forgives_are_forgiven():
    module = nn.BatchNorm1d(3)
    old = {key: x + 1 for key, x in module.state_dict().items() if key != "num_batches_tracked"}
    assert load_into(module, old) == ([], []) and module.bias.all()
    load_into(
        module, old | {"num_batches_tracked": torch.tensor([7]), "weight": torch.ones(1).expand(3)}
    )
    module.weight.data.add_(torch.arange(3))
    assert module.num_batches_tracked == 7 and module.weight.tolist() == [1, 2, 3]


def test_parameters_stay_the_same_objects_whatever_torch_was_told(monkeypatch):
    module, state = Custom(), Custom().state_dict()
    weight = module.weight
    Custom().load_state_dict(state, assign=True)
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    before = weight.detach().clone()
    state["surplus"] = torch.ones(1)
    with pytest.raises(RuntimeError, match="surplus"):
        load_into(module, state)
    assert torch.equal(module.weight, before)
    load_into(module, state, strict=False)
    assert module.weight is weight and weight.data_ptr() == state["weight"].data_ptr()


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3"])
def test_the_manuals_recipe_gives_what_from_pretrained_does(tmp_path, family):
    transformers = pytest.importorskip("transformers")
    manual = Path(os.environ.get("srcdir", "."), "docs/python.md").read_text()
    (recipe,) = [
        code for code in re.findall("```python(.*?)```", manual, re.S) if "AutoConfig" in code
    ]
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 99}
    sizes |= {"intermediate_size": 48, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        family, **sizes, tie_word_embeddings=family != "llama"
    )
    kind = transformers.AutoModelForCausalLM
    kind.from_config(config).bfloat16().save_pretrained(tmp_path, max_shard_size="20KB")
    names = {"folder": tmp_path, "torch": torch, "cowshm": cowshm, "transformers": transformers}
    exec(recipe, names)
    ours, theirs = names["model"], kind.from_pretrained(tmp_path, dtype=torch.float32)
    tokens = torch.arange(12)[None]
    assert torch.equal(ours(tokens).logits, theirs(tokens).logits)
    assert all(cowshm._core.base_at(x.data_ptr(), x.nbytes) for x in ours.parameters())
