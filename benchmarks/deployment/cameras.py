"""Three noisy 480 x 640 cameras at 30 Hz, with every frame recorded: disk, and missed ticks.

The baseline is the same run with lossless images. The robot is a stand-in that hands over pictures
which were made beforehand, from the throw's scene with Gaussian noise.
"""

import json
import math
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks.common.processes import SMOOTHRL, running
from benchmarks.common.timing import tick_figures
from benchmarks.deployment.browser import chromium, open_dashboard
from benchmarks.harness.experiment import Figures

FRAMES = 300  # in an episode, which is 10 s
EPISODES = 5
CAMERAS = ("left", "right", "wrist")
SHAPE = (480, 640, 3)

_PICTURE_SIZES = "return [...document.images].map((image) => image.src.length)"


class Robot(gymnasium.Env):
    """Hands over the pictures of a file, and always succeeds."""

    action_space = gymnasium.spaces.Box(-1, 1, (7,), np.float32)

    def __init__(self, pictures: str) -> None:
        self._pictures = np.load(pictures)

    def reset(self, *, seed=None, options=None):
        self._frame = 0
        return self._observe(np.zeros(7, np.float32)), {}

    def step(self, action):
        self._frame += 1
        return self._observe(action), 0.0, self._frame == FRAMES, False, {"is_success": True}

    def _observe(self, state):
        count = len(self._pictures)
        seen = {
            name: self._pictures[(self._frame + 17 * i) % count] for i, name in enumerate(CAMERAS)
        }
        return {"state": state, "images": seen}


class Base:
    """Stands still."""

    def infer(self, obs):
        return {"actions": np.zeros((32, 7), np.float32)}


def film(noise: float) -> np.ndarray:
    """Its imports are here, since the robot's process imports this module too."""
    from smoothrl.tasks.camera import Camera
    from smoothrl.tasks.throw.env import ThrowEnv

    env = ThrowEnv()
    rng = np.random.default_rng(0)
    pictures = []
    camera = Camera(env, "side", *SHAPE[:2])
    for seed in range(50):
        env.reset(seed=seed)
        lit = 40 + 0.8 * camera.look()  # so that no black clips the noise
        pictures.append((lit + rng.normal(0, noise, SHAPE)).clip(0, 255).astype(np.uint8))
    camera.close()
    return np.array(pictures)


def measure(browser: Any, folder: Path, noise: float, is_lossless: bool) -> Figures:
    pictures = folder / "pictures.npy"
    np.save(pictures, film(noise))
    out = folder / "run"
    stated = (
        f"environment.name={__name__}:Robot environment.kwargs.pictures={pictures} "
        f"environment.sim=true model.path={__name__}:Base timing.clock=wall timing.budget=6 "
        f"logging.lossless_images={json.dumps(is_lossless)} "
        f"train.warmup_episodes=1 train.episodes={EPISODES - 1} eval.episodes=0 control.port=0"
    )
    command = [*SMOOTHRL, "train", "--json", "--out", out, *stated.split()]
    shown = set()
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        open_dashboard(browser, out)
        while process.poll() is None:
            time.sleep(1)
            shown.update(browser.execute_script(_PICTURE_SIZES))
        summary = json.load(process.stdout)
    assert len(shown) > EPISODES, "the dashboard showed no moving picture"
    size = sum(path.stat().st_size for path in out.glob("recordings/*/*"))
    return {
        "images": "lossless" if is_lossless else "JPEG",
        "noise": noise,
        "of_raw": size / (summary["ticks"] * len(CAMERAS) * math.prod(SHAPE)),
        "episode_mb": size / EPISODES / 1e6,
        **tick_figures(summary),
    }


def run() -> Figures:
    rows = []
    with chromium() as browser:
        for noise, is_lossless in ((5, False), (15, False), (5, True)):
            with tempfile.TemporaryDirectory() as folder:
                rows.append(measure(browser, Path(folder), noise, is_lossless))
    return {"rows": rows}
