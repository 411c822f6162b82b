"""Each precision's memory, latency and error against fp32. Run it on an idle machine.

python benchmarks/precision.py [--lerobot PYTHON [--checkpoint PATH]] [--episodes N]

It measures the trained base of `throw-pixels`. With --lerobot, it also measures a LeRobot
checkpoint: the one named, or else a SmolVLA with an untrained expert on the pretrained SmolVLM2.
"""

import argparse
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

import smoothrl
from smoothrl.config.schema import ModelConfig
from smoothrl.core.memory import keep_heap, release_heap
from smoothrl.perception import images
from smoothrl.policies.loading import make_base
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.quantised import PackedWeight
from smoothrl.policies.query import Query

PRECISIONS = ("fp32", "fp16", "bf16", "int8", "int4")
SMOLVLA = Path(__file__).parents[1] / "runs" / "precision" / "smolvla"
THROW_CHUNKS, LEROBOT_CHUNKS = 24, 2


def scenes() -> dict[str, Any]:
    """Observations of `throw-pixels`, each at some frame of another scripted throw."""
    from smoothrl.tasks.throw.env import ThrowEnv
    from smoothrl.tasks.throw.plan import plan
    from smoothrl.tasks.throw_pixels.env import ThrowPixelsEnv

    rng, seen = np.random.default_rng(0), []
    with ThrowEnv() as twin, ThrowPixelsEnv() as env:
        for seed in range(THROW_CHUNKS):
            (distance, bearing), obs = twin.reset(seed=seed)[0][7:9], env.reset(seed=seed)[0]
            for action in plan(distance, bearing, 12)[: rng.integers(36)]:
                obs = env.step(action)[0]
            seen.append(obs)
    return {key: np.stack([obs[key] for obs in seen]) for key in seen[0]}


def throw(seen: Any) -> tuple[Any, list[Any], list[Any]]:
    """A base, its networks and what it is asked."""
    from smoothrl.tasks.throw_pixels.base import ThrowPixelsBase

    base = ThrowPixelsBase()
    asked = [{key: seen[key][i] for key in seen} for i in range(THROW_CHUNKS)]
    return base, [base.backbone.network, base.head], asked


def checkpoint(path: str, seen: Any) -> tuple[Any, list[Any], list[Any]]:
    """Each camera shows the throw, and the state is the middle of the checkpoint's range."""
    from smoothrl.policies.lerobot.base import LeRobotBase

    base, asked = LeRobotBase(path), []
    base.policy.float()  # a VLA loads partly as bf16, which is no fp32 to compare with
    for picture in seen["image"][:LEROBOT_CHUNKS]:
        asked.append(obs := {"prompt": "throw the ball into the bin"})
        for key, stated in base.metadata["inputs"].items():
            shape = stated["shape"]
            obs[key] = images.resize(picture, shape[1:]) if len(shape) == 3 else np.zeros(shape)
        if "state_low" in base.metadata:
            obs["observation.state"] = (
                base.metadata["state_low"] + base.metadata["state_high"]
            ) / 2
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
    pipeline, times, outcomes = Pipeline(make_base(lambda: base, model), model), [], []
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


def report(title: str, subject: Callable[[], Any]) -> None:
    rows = {precision: apart(measure, subject, precision) for precision in PRECISIONS}
    exact = rows["fp32"]
    print(f"\n{title}. Its actions have a standard deviation of {exact['actions'].std():.2f}.\n")
    print("| Precision | Weights | Process | Latency | Action error, RMS | Largest | Embeddings |")
    print("|---" * 7 + "|")
    for precision, row in rows.items():
        error = row["actions"] - exact["actions"]
        drift, size = map(
            np.linalg.norm, (row["embeddings"] - exact["embeddings"], exact["embeddings"])
        )
        print(
            f"| `{precision}` | {row['weights'] / 1e6:,.0f} MB | {row['process'] / 1e6:,.0f} MB "
            f"| {row['latency']:,.0f} ms | {np.sqrt(np.mean(error**2)):.5f} "
            f"| {np.abs(error).max():.5f} | {f'{drift / size:.2%}' if size else 'none'} |",
            flush=True,
        )


def report_success(episodes: int, precisions: list[str]) -> None:
    print(f"\n| Precision | Success of the base in {episodes} throws |\n|---|---|")
    for precision in precisions:
        config = {
            "model": {"precision": precision},
            "train": {"warmup_episodes": 1, "episodes": 0},
            "eval": {"episodes": episodes},
        }
        with tempfile.TemporaryDirectory() as out:
            summary = smoothrl.improve("throw-pixels", config=config, out=out, progress=False)
        print(f"| `{precision}` | {summary['base']['success']:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lerobot", metavar="PYTHON", help="the Python that has LeRobot")
    parser.add_argument("--checkpoint", default=str(SMOLVLA), help="a folder, or a name on the hub")
    parser.add_argument("--episodes", type=int, default=0, help="also count successful throws")
    parser.add_argument("--scenes", help=argparse.SUPPRESS)  # this is the process with LeRobot
    arguments = parser.parse_args()
    if arguments.scenes:
        import lerobot.policies.factory  # noqa: F401 (once, for all of the forks)

        if arguments.checkpoint == str(SMOLVLA) and not SMOLVLA.exists():
            apart(save_smolvla)
        subject = partial(checkpoint, arguments.checkpoint, dict(np.load(arguments.scenes)))
        report(Path(arguments.checkpoint).name, subject)
        return
    from transformers import Dinov2Model  # noqa: F401 (once, for all of the forks)

    seen = apart(scenes)
    report("throw-pixels", partial(throw, seen))
    if arguments.lerobot:
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, **seen)
            options = ["--scenes", file.name, "--checkpoint", arguments.checkpoint]
            subprocess.run([arguments.lerobot, __file__, *options], check=True)
    if arguments.episodes:
        report_success(arguments.episodes, ["fp32", "int8", "int4"])


if __name__ == "__main__":
    main()
