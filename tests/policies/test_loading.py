import numpy as np
import pytest
import torch

import smoothrl
from fakes import Doubler
from helpers import ROOT, cli, fake_settings
from smoothrl.config.schema import ModelConfig
from smoothrl.policies.loading import make_base
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.query import Query


class Network:
    def __init__(self):
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(64, 6)

    def infer(self, obs):
        return {"actions": self.layer(torch.from_numpy(obs["state"])[None]).reshape(2, 3)}


def chunk(factory, **model):
    config = ModelConfig(path="x", **model)
    query = Query({"state": np.linspace(-1, 1, 64, dtype=np.float32)})
    return Pipeline(make_base(factory, config), config).infer([query])[0]["actions"]


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_a_lower_precision_gives_nearly_but_not_quite_the_same_chunk(precision):
    assert 0 < np.abs(chunk(Network, precision=precision) - chunk(Network)).max() < 0.03


def test_a_factory_that_takes_precision_and_device_is_told_and_left_alone():
    told = []
    own = chunk(
        lambda precision, device: told.append((precision, device)) or Network(),
        precision="int8",
        device="cuda:1",
    )
    assert (told, own.tolist()) == ([("int8", "cuda:1")], chunk(Network).tolist())


class Fussy:
    """Its batches come back stacked, and a negative state breaks the whole of one."""

    def infer(self, obs):
        return {"actions": self.infer_batch([obs])["actions"][0]}

    def infer_batch(self, batch):
        states = np.stack([obs["state"] for obs in batch])
        assert (states >= 0).all()
        return {"actions": states[:, None]}


@pytest.mark.parametrize("middle", [2.0, -2.0])
def test_a_request_that_breaks_a_batch_fails_alone(middle):
    queries = [Query({"state": np.array([x])}) for x in (1.0, middle, 3.0)]
    first, second, third = Pipeline(Fussy(), ModelConfig(path="x")).infer(queries)
    assert (first["actions"].item(), third["actions"].item()) == (1, 3)
    assert isinstance(second, smoothrl.SmoothRLError) == (middle < 0)


def test_the_model_folder_example_runs_from_any_folder():
    short = ("train.warmup_episodes=2", "train.episodes=1", "eval.episodes=2")
    result = cli(
        "train", "--config", ROOT / "examples/model-folder/config.yaml", "--out", "run", *short
    )
    assert result.returncode == 0, result.stderr
    assert smoothrl.evaluate("run", progress=False)["version"] == 1


def test_a_run_folder_is_no_base_for_another_run():
    smoothrl.improve(config=fake_settings(), out="run", progress=False)
    with pytest.raises(smoothrl.InputError, match="corrected already"):
        smoothrl.improve(None, "run", fake_settings())


def test_committed_actions_of_the_wrong_width_fail_alone_and_by_name():
    pipeline = Pipeline(Doubler(), ModelConfig(path="x", actions={"columns": [0, 1]}))
    good, bad = pipeline.infer([Query({"state": np.ones(3)}, np.ones((2, n))) for n in (2, 5)])
    assert good["actions"].shape == (8, 2)
    assert "'committed_actions' has 5 columns" in str(bad)
