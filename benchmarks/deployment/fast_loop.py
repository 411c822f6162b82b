"""Missed ticks at 500 Hz while a learner is busy, beside a bare sleep loop and rtgym.

A tick is missed if it comes more than a period late, and later ones are then counted from it.
Every loop notes the time of each command itself, and all are judged by that.
"""

import subprocess
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import psutil

import smoothrl
from benchmarks.common.processes import running
from benchmarks.common.timing import percentiles
from benchmarks.harness import child
from benchmarks.harness.experiment import Figures

HZ = 500
EPISODE = 2500  # ticks, which are 5 s
EPISODES = 2  # in a turn
TURNS = 3
SPACE = gymnasium.spaces.Box(-1, 1, (12,), np.float32)


class Robot(gymnasium.Env):
    """Appends the times of an episode's commands to a file."""

    action_space = SPACE
    observation_space = SPACE

    def __init__(self, journal: str) -> None:
        self._journal = journal
        self._times = []

    def reset(self, *, seed=None, options=None):
        self._times = []
        return np.zeros(12, np.float32), {}

    def step(self, action):
        self._times.append(time.perf_counter())
        is_over = len(self._times) == EPISODE
        if is_over:
            with open(self._journal, "ab") as file:
                np.array(self._times).tofile(file)
        return action, 0.0, is_over, False, {"is_success": True}


class Base:
    """Stands still."""

    def infer(self, obs):
        return {"actions": np.zeros((64, 12), np.float32)}


class Local:
    """A local policy that moves a tenth of the way to its command."""

    def act(self, observation, command):
        return 0.9 * observation + (0 if command is None else 0.1 * command)


def ours(**sections: Any) -> np.ndarray:
    """Its own learner never catches up."""
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "environment": {
                "name": f"{__name__}:Robot",
                "sim": True,
                "kwargs": {"journal": f"{folder}/t"},
            },
            "model": {"path": f"{__name__}:Base"},
            "timing": {"clock": "wall", "control_hz": HZ, "budget": 25},
            "train": {"warmup_episodes": 1, "episodes": EPISODES + 1, "updates_per_episode": 3000},
            "eval": {"episodes": 0},
            "control": {"port": 0},
            **sections,
        }
        smoothrl.improve(config=config, out=f"{folder}/run", progress=False)
        return np.fromfile(f"{folder}/t").reshape(-1, EPISODE)[2:]  # from when learning has begun


def bare() -> np.ndarray:
    times = []
    due = time.perf_counter()
    for _ in range(EPISODES * EPISODE):
        time.sleep(max(0, due - time.perf_counter()))
        now = time.perf_counter()
        times.append(now)
        if now - due > 1 / HZ:
            due = now
        due += 1 / HZ
    return np.reshape(times, (-1, EPISODE))


def with_rtgym() -> np.ndarray:
    from rtgym import DEFAULT_CONFIG_DICT, RealTimeGymInterface

    times = []

    class Interface(RealTimeGymInterface):
        def get_observation_space(self):
            return gymnasium.spaces.Tuple([SPACE])

        def get_action_space(self):
            return SPACE

        def get_default_action(self):
            return np.zeros(12, np.float32)

        def send_control(self, control):
            times.append(time.perf_counter())

        def reset(self, seed=None, options=None):
            return [self.get_default_action()], {}

        def get_obs_rew_terminated_info(self):
            return [self.get_default_action()], 0.0, False, {}

    warnings.simplefilter("ignore")
    stated = {"time_step_duration": 1 / HZ, "start_obs_capture": 1 / HZ, "ep_max_length": np.inf}
    env = gymnasium.make(
        "real-time-gym-v1", config={**DEFAULT_CONFIG_DICT, "interface": Interface, **stated}
    )
    env.reset()
    while len(times) < EPISODES * EPISODE:
        env.step(np.zeros(12, np.float32))
    return np.reshape(times[: EPISODES * EPISODE], (-1, EPISODE))


def beside_a_learner(loop: Callable[[], np.ndarray]) -> np.ndarray:
    with running(child.command("common.learners:learn_forever"), stdout=subprocess.PIPE) as load:
        load.stdout.readline()
        return loop()


def lateness_ms(episodes: np.ndarray) -> np.ndarray:
    late = []
    for times in episodes:
        due = times[0]
        for now in times:
            late.append(max(0, now - due))
            if now < due or now - due > 1 / HZ:
                due = now
            due += 1 / HZ
    return 1000 * np.array(late)


def run() -> Figures:
    realtime = {"priority": 50, "cpus": [1], "hold_gc": True}
    hybrid = {
        "timing": {"clock": "wall", "control_hz": 20, "budget": 1},
        "local": {"policy": f"{__name__}:Local", "control_hz": HZ},
    }
    loops = {
        "smoothrl": ours,
        "with the `realtime` settings": partial(ours, realtime=realtime),
        "the same, as a local policy under a 20 Hz base": partial(
            ours, realtime=realtime, **hybrid
        ),
        "a bare sleep loop": partial(beside_a_learner, bare),
        "rtgym 0.16": partial(beside_a_learner, with_rtgym),
    }
    lateness = defaultdict(list)
    psutil.cpu_times_percent()  # the next call covers the time since this one
    for _ in range(TURNS):  # so that all see the same load
        for name, loop in loops.items():
            lateness[name].append(lateness_ms(loop()))
    rows = []
    for name, turns in lateness.items():
        missed = [int((turn > 1000 / HZ).sum()) for turn in turns]
        rows.append({"loop": name, "missed": missed, **percentiles(np.concatenate(turns))})
    return {"rows": rows, "stolen_percent": psutil.cpu_times_percent().steal}
