"""Each precision's memory, latency and error against fp32.

The bases are the trained one of `throw-pixels`, and a SmolVLA with an untrained expert on the
pretrained SmolVLM2. Each imports its own libraries, which are in different environments.
"""

import multiprocessing
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks.harness.experiment import Figures
from benchmarks.serving.plan import SCENES
from smoothrl.config.schema import ModelConfig
from smoothrl.core.memory import keep_heap, release_heap
from smoothrl.perception import images
from smoothrl.policies.loading import make_base
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.quantised import PackedWeight
from smoothrl.policies.query import Query

PRECISIONS = ("fp32", "fp16", "bf16", "int8", "int4")
SMOLVLA = SCENES.with_name("smolvla")
THROW_CHUNKS = 24
LEROBOT_CHUNKS = 2  # each takes seconds


def save_scenes() -> None:
    """Observations of `throw-pixels`, each at some frame of another scripted throw."""
    from smoothrl.tasks.throw.env import ThrowEnv
    from smoothrl.tasks.throw.plan import plan
    from smoothrl.tasks.throw_pixels.env import ThrowPixelsEnv

    rng = np.random.default_rng(0)
    seen = []
    with ThrowEnv() as twin, ThrowPixelsEnv() as env:
        for seed in range(THROW_CHUNKS):
            distance, bearing = twin.reset(seed=seed)[0][7:9]
            obs, _ = env.reset(seed=seed)
            for action in plan(distance, bearing, 12)[: rng.integers(36)]:
                obs = env.step(action)[0]
            seen.append(obs)
    SCENES.parent.mkdir(parents=True, exist_ok=True)
    np.savez(SCENES, **{key: np.stack([obs[key] for obs in seen]) for key in seen[0]})


def throw(seen: Any) -> tuple[Any, list[Any], list[Any]]:
    """A base, its networks and what it is asked."""
    from smoothrl.tasks.throw_pixels.base import ThrowPixelsBase

    base = ThrowPixelsBase()
    asked = [{key: seen[key][i] for key in seen} for i in range(THROW_CHUNKS)]
    return base, [base.backbone.network, base.head], asked


def checkpoint(path: str, seen: Any) -> tuple[Any, list[Any], list[Any]]:
    """Each camera shows the throw, and the state is the middle of the checkpoint's range."""
    from smoothrl.policies.lerobot.base import LeRobotBase

    base = LeRobotBase(path)
    asked = []
    base.policy.float()  # a VLA loads partly as bf16, which is no fp32 to compare with
    for picture in seen["image"][:LEROBOT_CHUNKS]:
        obs = {"prompt": "throw the ball into the bin"}
        for key, stated in base.metadata["inputs"].items():
            shape = stated["shape"]
            obs[key] = images.resize(picture, shape[1:]) if len(shape) == 3 else np.zeros(shape)
        if "state_low" in base.metadata:
            obs["observation.state"] = (
                base.metadata["state_low"] + base.metadata["state_high"]
            ) / 2
        asked.append(obs)
    return base, [base.policy], asked


def save_smolvla() -> None:
    """LeRobot's default size, with a camera of 256 x 256 and 4 flow steps to save time."""
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies import factory

    config = factory.make_policy_config(
        "smolvla",
        device="cpu",
        load_vlm_weights=True,
        num_steps=4,
        resize_imgs_with_padding=(256, 256),
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (6,)),
            "observation.images.front": PolicyFeature(FeatureType.VISUAL, (3, 256, 256)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (6,))},
    )
    unit = {"mean": torch.zeros(6), "std": torch.ones(6)}
    statistics = {"observation.state": unit, "action": unit}
    torch.manual_seed(0)
    policy = factory.get_policy_class("smolvla")(config)
    for part in (policy, *factory.make_pre_post_processors(config, dataset_stats=statistics)):
        part.save_pretrained(SMOLVLA.with_suffix(".partial"))
    SMOLVLA.with_suffix(".partial").rename(SMOLVLA)


def size_of(network: torch.nn.Module) -> int:
    packed = [module for module in network.modules() if isinstance(module, PackedWeight)]
    exact_bytes = sum(weight.nbytes for weight in network.parameters())
    return exact_bytes + sum(weight.codes.nbytes + weight.scales.nbytes for weight in packed)


def measure(subject: Callable[[], Any], precision: str) -> dict[str, Any]:
    keep_heap()  # as a server does
    base, networks, asked = subject()
    randn = torch.randn  # in 16 bits, a seed gives other numbers
    torch.randn = lambda *shape, dtype=None, **options: randn(*shape, **options).to(dtype=dtype)
    model = ModelConfig(path="benchmark", precision=precision, encoder="none")
    pipeline = Pipeline(make_base(lambda: base, model), model)
    times = []
    outcomes = []
    for seed, obs in enumerate(asked):
        torch.manual_seed(seed)  # every precision starts from the same noise
        began = time.perf_counter()
        [outcome] = pipeline.infer([Query(obs)])
        times.append(1000 * (time.perf_counter() - began))
        if isinstance(outcome, Exception):
            raise outcome
        outcomes.append(outcome)
    release_heap()  # or fp32 would count what loading left behind
    return {
        "weights": sum(size_of(network) for network in networks),
        "process": psutil.Process().memory_info().rss,
        "latency": np.median(times[1:]),
        **{key: np.float32([o[key] for o in outcomes]) for key in ("actions", "embeddings")},
    }


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, so that its memory is its own."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def compare(subject: Callable[[], Any]) -> Figures:
    measured = {precision: apart(measure, subject, precision) for precision in PRECISIONS}
    exact = measured["fp32"]
    rows = []
    for precision, found in measured.items():
        row = {
            "precision": precision,
            "weights_mb": found["weights"] / 1e6,
            "process_mb": found["process"] / 1e6,
            "latency_ms": float(found["latency"]),
        }
        if found is not exact:
            error = found["actions"] - exact["actions"]
            drift = np.linalg.norm(found["embeddings"] - exact["embeddings"])
            row["rms_error"] = float(np.sqrt(np.mean(error**2)))
            row["largest_error"] = float(np.abs(error).max())
            row["embedding_error"] = float(drift / np.linalg.norm(exact["embeddings"]))
        rows.append(row)
    return {"deviation": float(exact["actions"].std()), "rows": rows}


def throw_pixels() -> Figures:
    from transformers import Dinov2Model  # noqa: F401 (once, for all of the forks)

    return compare(partial(throw, dict(np.load(SCENES))))


def smolvla() -> Figures:
    import lerobot.policies.factory  # noqa: F401 (once, for all of the forks)

    if not SMOLVLA.exists():
        apart(save_smolvla)
    return compare(partial(checkpoint, str(SMOLVLA), dict(np.load(SCENES))))
