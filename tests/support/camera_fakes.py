"""A point robot whose goal shows only in its pictures, with a base and demonstrations for it."""

from pathlib import Path

import gymnasium
import h5py
import numpy as np

from helpers import fake_settings

SIDE, STEP, NEAR, FRAMES = 24, 0.1, 0.15, 14


def spot(place, side=SIDE):
    """(side, side), from 0 to 1: a blob at this x and y, which run from -1 to 1."""
    across = (2 * np.arange(side) + 1) / side - 1
    return np.exp(-((across - place[0]) ** 2 + (across[:, None] - place[1]) ** 2) / 0.02)


class Spotter(gymnasium.Env):
    """`top` shows the goal in red. `side` shows what `side` says: the goal, noise or nothing."""

    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, top="goal", side=None, scale=1, dark_from=None):
        self.cameras = {"top": top} | ({"side": side} if side else {})
        self.scale, self.dark_from, self.shown = scale, dark_from, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.place, self.frame = self.np_random.uniform(-0.7, 0.7, 2), np.zeros(2), 0
        self.shown.append([])
        return self.observe(), {}

    def step(self, action):
        self.place, self.frame = self.place + STEP * action, self.frame + 1
        is_over = self.frame == FRAMES
        success = bool(is_over and np.linalg.norm(self.goal - self.place) < NEAR)
        return self.observe(), float(success), is_over, False, {"is_success": success}

    def observe(self):
        seen = {name: self.picture(kind) for name, kind in self.cameras.items()}
        self.shown[-1].append(seen)
        return seen | {"state": np.float32(self.place)}

    def picture(self, kind):
        side = SIDE * self.scale
        if kind == "blank" or (self.dark_from is not None and self.frame >= self.dark_from):
            return np.zeros((side, side, 3), np.uint8)
        picture = self.np_random.normal(90, 3, (side, side, 3))
        if kind == "goal":
            picture[..., 0] += 150 * spot(self.goal, side)
        return picture.astype(np.uint8)


class Guesser:
    """It never looks: every chunk is a slow drift."""

    def infer(self, obs):
        return {"actions": np.full((8, 2), 0.05)}


def write_demos(stem, count=30, cameras=None, **robot):
    """`cameras` maps the robot's keys to the file's."""
    env = Spotter(**robot)
    names = {"state": "state"} | ({c: c for c in env.cameras} if cameras is None else cameras)
    arrays = {}
    for seed in range(count):
        rows, actions = [env.reset(seed=seed)[0]], []
        for _ in range(FRAMES):
            actions.append(np.clip(3 * (env.goal - env.place), -1, 1))
            rows.append(env.step(actions[-1])[0])
        arrays[f"data/demo_{seed}/actions"] = np.float32(actions)
        for key, name in names.items():
            arrays[f"data/demo_{seed}/obs/{name}"] = np.array([row[key] for row in rows[:-1]])
    with h5py.File(path := Path(stem).absolute().with_suffix(".hdf5"), "w") as file:
        file.update(arrays)
    return str(path)


def spotting(robot=(), **sections):
    """The settings of a short run."""
    own = {"name": "camera_fakes:Spotter", "action_mode": "delta", "kwargs": dict(robot)}
    sections["environment"] = own | sections.get("environment", {})
    sections["model"] = {"path": "camera_fakes:Guesser"} | sections.get("model", {})
    sections["timing"] = {"budget": 2} | sections.get("timing", {})
    sections["train"] = {"residual_bound": 1} | sections.get("train", {})
    return fake_settings(**sections)
