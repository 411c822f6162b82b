"""Missed ticks at 500 Hz while a learner is busy, beside a bare sleep loop and rtgym.

A tick is missed if it comes more than a period late, and later ones are then counted from it.
Every loop notes the time of each command itself, and all are judged by that.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np

import smoothrl

HZ, EPISODE = 500, 2500
SPACE = gymnasium.spaces.Box(-1, 1, (12,), np.float32)


class Robot(gymnasium.Env):
    action_space = observation_space = SPACE

    def __init__(self, journal: str) -> None:
        self._journal, self._times = journal, []

    def reset(self, *, seed=None, options=None):
        self._times = []
        return np.zeros(12, np.float32), {}

    def step(self, action):
        self._times.append(time.perf_counter())
        if is_over := len(self._times) == EPISODE:
            with open(self._journal, "ab") as file:
                np.array(self._times).tofile(file)
        return action, 0.0, is_over, False, {"is_success": True}


class Base:
    def infer(self, obs):
        return {"actions": np.zeros((64, 12), np.float32)}


class Local:
    def act(self, observation, command):
        return 0.9 * observation + (0 if command is None else 0.1 * command)


def ours(episodes: int, **sections) -> np.ndarray:
    """Its own learner never catches up."""
    with tempfile.TemporaryDirectory() as folder:
        config = {
            "environment": {
                "name": "fast_loop:Robot",
                "sim": True,
                "kwargs": {"journal": f"{folder}/t"},
            },
            "model": {"path": "fast_loop:Base"},
            "timing": {"clock": "wall", "control_hz": HZ, "budget": 25},
            "train": {"warmup_episodes": 1, "episodes": episodes, "updates_per_episode": 3000},
            "eval": {"episodes": 0},
            "control": {"port": 0},
            "python_path": [str(Path(__file__).parent)],
            **sections,
        }
        smoothrl.improve(config=config, out=f"{folder}/run", progress=False)
        return np.fromfile(f"{folder}/t").reshape(-1, EPISODE)[2:]  # from when learning has begun


def bare(episodes: int) -> np.ndarray:
    times, due = [], time.perf_counter()
    for _ in range(episodes * EPISODE):
        time.sleep(max(0, due - time.perf_counter()))
        times.append(now := time.perf_counter())
        due = (now if now - due > 1 / HZ else due) + 1 / HZ
    return np.reshape(times, (-1, EPISODE))


def with_rtgym(episodes: int) -> np.ndarray:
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
    while len(times) < episodes * EPISODE:
        env.step(np.zeros(12, np.float32))
    return np.reshape(times[: episodes * EPISODE], (-1, EPISODE))


def beside_a_learner(loop, episodes: int) -> np.ndarray:
    script = (
        "import os; os.nice(19)\nfrom updates import *\ntorch.set_num_threads(1)\nlearn = "
        "ours('residual')[0]\nprint(flush=True)\nwhile True: learn()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, stdout=subprocess.PIPE
    ) as load:
        try:
            load.stdout.readline()
            return loop(episodes)
        finally:
            load.kill()


def lateness_ms(episodes: np.ndarray) -> np.ndarray:
    late = []
    for times in episodes:
        due = times[0]
        for now in times:
            late.append(max(0, now - due))
            due = (now if now - due > 1 / HZ else min(due, now)) + 1 / HZ
    return 1000 * np.array(late)


def stolen_and_all() -> np.ndarray:
    """Processor time so far: what a virtual machine's host kept from it, and the total."""
    spent = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return np.array([spent[-1], sum(spent)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=2, help="of 5 s each, in one turn")
    parser.add_argument("--turns", type=int, default=3)
    count, turns = (arguments := parser.parse_args()).episodes, arguments.turns
    realtime = {"priority": 50, "cpus": [1], "hold_gc": True}
    hybrid = {
        "timing": {"clock": "wall", "control_hz": 20, "budget": 1},
        "local": {"policy": "fast_loop:Local", "control_hz": HZ},
    }
    loops = {
        "smoothrl": lambda: ours(count + 1),
        "smoothrl, with the `realtime` settings": lambda: ours(count + 1, realtime=realtime),
        "the same, as a local policy under 20 Hz": lambda: ours(
            count + 1, realtime=realtime, **hybrid
        ),
        "a bare sleep loop": lambda: beside_a_learner(bare, count),
        "rtgym": lambda: beside_a_learner(with_rtgym, count),
    }
    print(
        "| Loop | Ticks | Missed | Late at p50 | p99 | Worst | Stolen |", "|---" * 7 + "|", sep="\n"
    )
    lateness, spent = {name: [] for name in loops}, dict.fromkeys(loops, 0)
    for name in [*loops] * turns:  # so that all see the same load
        before = stolen_and_all()
        lateness[name].append(lateness_ms(loops[name]()))
        spent[name] += stolen_and_all() - before
    for name in loops:
        late, stolen = np.concatenate(lateness[name]), np.divide(*spent[name])
        figures = " | ".join(f"{ms:.2f} ms" for ms in np.quantile(late, [0.5, 0.99, 1]))
        missed = ", ".join(str((turn > 1000 / HZ).sum()) for turn in lateness[name])
        print(f"| {name} | {len(late):,} | {missed} | {figures} | {stolen:.1%} |", flush=True)


if __name__ == "__main__":
    main()
