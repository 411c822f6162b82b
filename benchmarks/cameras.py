"""Three noisy 480 x 640 cameras at 30 Hz, with every frame recorded: disk, and missed ticks.

The baseline is the same run with lossless images. The robot is a stand-in that hands over pictures
which were made beforehand, from the throw's scene with Gaussian noise.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

HERE = Path(__file__).parent
FRAMES, CAMERAS, SHAPE = 300, ("left", "right", "wrist"), (480, 640, 3)


class Robot(gymnasium.Env):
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
    def infer(self, obs):
        return {"actions": np.zeros((32, 7), np.float32)}


def film(noise: float) -> np.ndarray:
    from smoothrl.tasks.camera import Camera
    from smoothrl.tasks.throw.env import ThrowEnv

    env, rng, pictures = ThrowEnv(), np.random.default_rng(0), []
    camera = Camera(env, "side", *SHAPE[:2])
    for seed in range(50):
        env.reset(seed=seed)
        lit = 40 + 0.8 * camera.look()  # so that no black clips the noise
        pictures.append((lit + rng.normal(0, noise, SHAPE)).clip(0, 255).astype(np.uint8))
    camera.close()
    return np.array(pictures)


def measure(browser, folder: Path, pictures: Path, episodes: int, *settings: str) -> str:
    stated = (
        f"environment.name=cameras:Robot environment.kwargs.pictures={pictures} "
        "environment.sim=true model.path=cameras:Base timing.clock=wall timing.budget=6 "
        "logging.all_observations=true "
        f"train.warmup_episodes=1 train.episodes={episodes - 1} eval.episodes=0 control.port=0"
    )
    command = [sys.executable, "-m", "smoothrl", "train", "--json", "--out", folder]
    options = {"cwd": HERE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process, shown = subprocess.Popen([*command, *stated.split(), *settings], **options), set()
    while not (folder / "control.json").exists():
        time.sleep(0.05)
    browser.get(json.loads((folder / "control.json").read_text())["url"])
    while process.poll() is None:
        time.sleep(1)
        shown.update(browser.execute_script("return [...document.images].map((i) => i.src.length)"))
    assert len(shown) > episodes, "the dashboard showed no moving picture"
    summary = json.loads(process.stdout.read())
    size = sum(path.stat().st_size for path in folder.glob("recordings/*/*"))
    share, late = (
        size / (summary["ticks"] * len(CAMERAS) * np.prod(SHAPE)),
        summary["tick_lateness_ms"],
    )
    ticks = (
        f"{summary['ticks']:,} | {summary['missed_ticks']} | {late['p99']} ms | {late['max']} ms"
    )
    return f"{share:.1%} | {size / episodes / 1e6:.0f} MB | {ticks}"


def main() -> None:
    sys.path.insert(0, str(HERE.parent / "tests" / "support"))
    from browser import chromium

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=5, help="of 10 s each")
    episodes = parser.parse_args().episodes
    print(
        "| Images | Noise | Of the raw size | An episode | Ticks | Missed | Late at p99 | Worst |"
    )
    print("|---" * 8 + "|")
    with chromium() as browser:
        for noise, is_lossless in ((5, False), (15, False), (5, True)):
            with tempfile.TemporaryDirectory() as scratch:
                np.save(pictures := Path(scratch, "pictures.npy"), film(noise))
                setting = f"logging.lossless_images={str(is_lossless).lower()}"
                figures = measure(browser, Path(scratch, "run"), pictures, episodes, setting)
            print(f"| {'lossless' if is_lossless else 'JPEG'} | {noise} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
