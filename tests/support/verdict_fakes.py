"""Robots whose outcomes a test decides, and a learner that is broken."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fakes import Camera
from smoothrl.storage.registry import Registry


class Touchy(Camera):
    """Left alone, it succeeds at the rate `alone`, and after a large correction at `pushed`."""

    def __init__(self, alone=0.95, pushed=0.0, frames=7, **kwargs):
        super().__init__(frames=frames, **kwargs)
        self.alone = alone
        self.pushed = pushed
        self.seeds = []

    def reset(self, *, seed=None, options=None):
        self.luck = np.random.default_rng(seed).random()
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def get_observation(self):
        return self.observe()

    def step(self, action):
        *rest, info = super().step(action)
        rate = self.pushed if abs(action[0] - self.episode) > 0.02 else self.alone
        return *rest, {**info, "is_success": self.luck < rate}


class Calibrated(Camera):
    """It declares one joint's zero, and its camera sees a backdrop that `shift` moves."""

    def __init__(self, zero_deg=0, shift=0, **kwargs):
        super().__init__(**kwargs)
        joint = {"unit": "degrees", "span_deg": 180, "tick_deg": 0.1, "is_reversed": False}
        self.metadata = {"calibration": {"elbow": joint | {"middle_deg": zero_deg}}}
        tiles = np.random.default_rng(0).integers(40, 200, (8, 8, 3), np.uint8)
        self.backdrop = np.roll(tiles.repeat(6, axis=0).repeat(6, axis=1), shift, axis=1)

    def observe(self):
        noise = np.random.default_rng().integers(0, 4, self.backdrop.shape, np.uint8)
        return super().observe() | {"image": self.backdrop + noise}


class Still:
    """A base for it, whose first action is the episode's number."""

    def infer(self, obs):
        return {"actions": np.tile([obs["state"][0], 0, 0], (16, 1))}


def break_the_learner(monkeypatch):
    """Every version that it publishes pushes as hard as its bound allows."""
    publish = Registry.publish

    def broken(self, head, to, about):
        tensors = {**head.tensors, "layers.1.bias": np.full_like(head.tensors["layers.1.bias"], 9)}
        publish(self, replace(head, tensors=tensors), to, about)

    monkeypatch.setattr(Registry, "publish", broken)


def table(is_in_bin, rng):
    """A blue bin on the right, and a red cube that is in it or lies somewhere on the left."""
    picture = np.full((24, 32, 3), (150.0, 130, 100))
    picture[8:18, 20:30] = (30, 60, 200)
    top, left = rng.integers((10, 22), (14, 26)) if is_in_bin else rng.integers((2, 2), (20, 14))
    picture[top : top + 3, left : left + 3] = (220, 20, 20)
    return (picture * rng.uniform(0.8, 1.1) + rng.normal(0, 2, picture.shape)).astype(np.uint8)


class Binner(Camera):
    """It never says how an episode went. The cube misses the bin while the file `miss` exists."""

    def __init__(self, **kwargs):
        super().__init__(truncate=True, info=lambda *_: {"is_success": None}, **kwargs)

    def observe(self):
        picture = table(not Path("miss").exists(), self.np_random)
        return {"state": np.zeros(2, np.float32), "image": picture}
