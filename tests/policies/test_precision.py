import copy
import sys
from collections import deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

from smoothrl import InputError
from smoothrl.config.schema import ModelConfig
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.precision import at_precision
from smoothrl.policies.quantised import PackedWeight
from smoothrl.policies.query import Query

HALVES, INTEGERS = ["fp16", "bf16"], ["int8", "int4"]
# The most that the RMS error may be, as a share of the RMS of the result.
TOLERANCE = {"fp16": 0.003, "bf16": 0.03, "int8": 0.02, "int4": 0.3}
STATE = np.random.default_rng(0).standard_normal((2, 5, 24), np.float32)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Base:
    def __init__(self, network, run=lambda network, x: network(x)):
        self.network, self.run = network.eval(), run

    def infer(self, obs):
        return {"actions": self.run(self.network, torch.from_numpy(obs["state"])).flatten(1)}


def chunks(base, count=1):
    outcomes = Pipeline(base, ModelConfig(path="x")).infer([Query({"state": STATE})] * count)
    assert all(isinstance(outcome, dict) for outcome in outcomes), outcomes
    return np.array([outcome["actions"] for outcome in outcomes])


def assert_nearly_the_same(base, precision):
    exact = chunks(base)
    error = np.linalg.norm(chunks(at_precision(base, precision)) - exact) / np.linalg.norm(exact)
    assert TOLERANCE[precision] / 100 < error < TOLERANCE[precision]


def packed_in(layer):
    """Its packed weight, or None where it is exact."""
    return next((each for each in layer.modules() if isinstance(each, PackedWeight)), None)


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(24, 2, 40, batch_first=True), 2)


def guided(network, x):
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone().requires_grad_()
        return torch.autograd.grad(network(x).square().sum(), x)[0]


PADDING = torch.arange(5) >= torch.tensor([[5], [3]])
NETWORKS = {
    "encoder": lambda: Base(encoder()),
    "padded encoder": lambda: Base(
        encoder(), lambda n, x: n(x, src_key_padding_mask=PADDING)[:, :3]
    ),
    "self-attention": lambda: Base(
        nn.MultiheadAttention(24, 2, batch_first=True), lambda n, x: n(x, x, x)[0]
    ),
    "cross-attention": lambda: Base(nn.MultiheadAttention(24, 2), lambda n, x: n(x, -x, 2 * x)[0]),
    "narrower keys": lambda: Base(
        nn.MultiheadAttention(24, 2, kdim=7, vdim=7), lambda n, x: n(x, x[..., :7], x[..., :7])[0]
    ),
    "convolutions": lambda: Base(nn.Sequential(nn.Conv1d(5, 9, 3), nn.ConvTranspose1d(9, 4, 2))),
    "reads the dtype": lambda: Base(nn.Linear(24, 7), lambda n, x: n(x.to(n.weight.dtype))),
    "reads the parameters": lambda: Base(
        nn.Linear(24, 7, bias=False), lambda n, x: n(x.to(next(n.parameters())))
    ),
    "reads the weight": lambda: Base(nn.Linear(24, 7), lambda n, x: x @ n.weight.data[1:].T),
    "moves itself": lambda: Base(nn.Linear(24, 7), lambda n, x: n.to("cpu").float()(x)),
    "guides by its gradient": lambda: Base(nn.Linear(24, 7), guided),
}


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_gives_nearly_the_same_chunk(name, precision, mode):
    base = NETWORKS[name]()
    base.run = mode()(base.run)
    assert_nearly_the_same(base, precision)


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("stored", [torch.float16, torch.bfloat16])
def test_weights_may_be_stored_in_either_16_bit_type(precision, stored):
    parts = nn.ModuleList([nn.Linear(24, 7), nn.Embedding(5, 7).to(stored)])
    base = Base(parts, lambda n, x: torch.cat([n[0](x), n[1](torch.arange(5))[None]]))
    assert_nearly_the_same(base, precision)


@pytest.mark.parametrize("precision", TOLERANCE)
def test_a_base_may_be_a_module_itself(precision):
    class Policy(nn.Linear):
        def infer(self, obs):
            return {"actions": self(torch.from_numpy(obs["state"][0]))}

    assert_nearly_the_same(Policy(24, 7), precision)


@dataclass(slots=True)
class Slotted:
    network: nn.Module


def unregistered(layer):
    module = nn.Module()
    module.layers = [layer]
    return module


def cyclic(layer):
    loop = [layer]
    loop.append(loop)
    return loop


HOLDERS = {
    "containers": lambda layer: {"arms": [(deque([{layer}]),)]},
    "objects": lambda layer: SimpleNamespace(a=SimpleNamespace(b=SimpleNamespace(c=layer))),
    "slots": Slotted,
    "a list in a module": unregistered,
    "a method": lambda layer: layer.forward,
    "a partial": lambda layer: partial(guided, layer),
    "a closure": lambda layer: lambda x: layer(x),
    "a cycle": cyclic,
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_module_is_found_however_it_is_held(name):
    layer = nn.Linear(8, 8)
    at_precision(SimpleNamespace(held=HOLDERS[name](layer)), "int8")
    assert packed_in(layer)


def test_the_layer_that_reads_pixels_and_the_smallest_are_spared():
    layers = [nn.Linear(256, 256), nn.Linear(256, 2), nn.Conv2d(3, 20, 4), nn.Linear(30, 30)]
    layers.append(nn.Linear(256, 256))
    at_precision(layers, "int4")
    assert [type(layer.weight) is nn.Parameter for layer in layers] == [0, 1, 1, 1, 0]
    at_precision(layers[1:4], "int4")
    assert all(packed_in(layer) for layer in layers[1:4])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_mapped_checkpoint_is_let_go():
    save_file(nn.Linear(64, 64).state_dict(), "mapped.safetensors")
    layer, maps = nn.Linear(64, 64), Path("/proc/self/maps")
    layer.load_state_dict(load_file("mapped.safetensors"), assign=True)
    assert "mapped.safetensors" in maps.read_text()
    at_precision(layer, "int8")
    assert "mapped.safetensors" not in maps.read_text()


def test_tied_weights_stay_tied():
    first, second, head, table = *(nn.Linear(8, 8) for _ in range(3)), nn.Embedding(8, 8)
    second.weight, head.weight = first.weight, table.weight
    at_precision([first, second, head, table], "int4")
    assert packed_in(first) and packed_in(second) is packed_in(first)
    assert head.weight is table.weight and type(head.weight) is nn.Parameter


@settings(max_examples=60)
@given(
    st.tuples(st.integers(1, 70), st.integers(1, 200)),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.float16]),
    st.sampled_from([0, 1e-3, 1, 1e3]),
    st.sampled_from([("int8", 0.013), ("int4", 0.16)]),  # half the widest step, and bf16's own
)
def test_a_weight_of_any_width_and_dtype_is_rounded_to_a_near_level(shape, dtype, scale, kind):
    torch.manual_seed(0)
    layer, weight = nn.Linear(*shape[::-1]), (scale * torch.randn(shape)).to(dtype)
    layer.weight = nn.Parameter(weight)
    at_precision(layer, kind[0])
    assert (layer.weight.shape, layer.weight.dtype) == (shape, dtype)
    assert (layer.weight - weight).abs().max() <= kind[1] * weight.abs().max()


@pytest.mark.parametrize(("precision", "bits"), [("int8", 8.5), ("int4", 4.5)])
def test_a_weight_takes_its_bits_and_a_share_of_a_scale(precision, bits):
    packed = packed_in(at_precision(nn.Linear(720, 32), precision))
    assert 8 * (packed.codes.nbytes + packed.scales.nbytes) == bits * 720 * 32


@pytest.mark.parametrize("precision", INTEGERS)
def test_a_quantised_module_can_be_copied_read_and_given_new_weights(precision):
    layer = at_precision(nn.Linear(3, 2, bias=False), precision)
    kept, before = copy.deepcopy(layer), layer.weight.tolist()
    layer.load_state_dict({"weight": torch.full((2, 3), 2.0)})
    assert layer(torch.ones(3)).tolist() == [6, 6]
    assert kept.weight.detach().numpy().tolist() == before


def test_a_module_that_is_converted_stays_quantised():
    layer = at_precision(nn.Linear(24, 7), "int4")
    before = layer(torch.ones(24))
    after = layer.double()(torch.ones(24, dtype=torch.float64))
    assert packed_in(layer) and layer.weight.dtype == torch.float64
    torch.testing.assert_close(after.float(), before)


def test_a_base_is_quantised_once():
    base = at_precision(
        Base(nn.Sequential(nn.Linear(24, 99), nn.Linear(99, 99), nn.Linear(99, 1))), "int4"
    )
    assert not packed_in(base.network[2])
    assert chunks(base).tolist() == chunks(at_precision(base, "int4")).tolist()
    with pytest.raises(InputError, match="rounded to int4 already"):
        at_precision(base, "int8")


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize("convert", [lambda y: y.cpu().numpy(), np.asarray, np.from_dlpack])
def test_numpy_gets_float32_alone_and_in_a_batch(precision, convert):
    sizes = []

    class Policy:
        def __init__(self):
            self.layer = nn.Linear(24, 7).requires_grad_(False)

        def infer(self, obs):
            return self._predict([obs])[0]

        def infer_batch(self, batch):
            return self._predict(batch)

        def _predict(self, batch):
            rows = convert(self.layer(torch.from_numpy(np.stack([o["state"][0] for o in batch]))))
            sizes.append(len(batch))
            return [{"actions": 1e6 * chunk} for chunk in rows]

    policy = Policy()
    exact, base = chunks(policy), at_precision(policy, precision)
    for count in (1, 2):
        assert 0 < np.abs(chunks(base, count) - exact).max() < 1e6 * TOLERANCE[precision]
    assert sizes == [1, 1, 2]


@pytest.mark.parametrize("precision", TOLERANCE)
def test_a_base_without_a_network_is_refused(precision):
    with pytest.raises(InputError, match=r"torch\.nn\.Module"):
        at_precision(Base(nn.ReLU()), precision)


@pytest.mark.parametrize("precision", INTEGERS)
def test_a_network_with_nothing_to_quantise_is_refused(precision):
    with pytest.raises(InputError, match="the base has none"):
        at_precision(Base(nn.Sequential(nn.Embedding(3, 8), nn.GRU(8, 8))), precision)


def test_a_missing_library_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(InputError, match="pip install bitsandbytes"):
        at_precision(nn.Linear(8, 8), "int8")


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("precision", TOLERANCE)
def test_a_network_on_cuda_gives_nearly_the_same_chunk(precision):
    run = torch.no_grad()(lambda network, x: network(x.cuda()))
    assert_nearly_the_same(Base(encoder().cuda(), run), precision)
