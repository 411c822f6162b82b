"""Small robots and bases, importable by the processes that tests start."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np


class Counter(gymnasium.Env):
    """Observes [episode, frame]. Keeps every call, and appends it to `journal` if given."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, frames=20, truncate=False, limit=1e6, journal=None, info=None, fail_at=None):
        self.action_space = gymnasium.spaces.Box(-limit, limit, (3,), np.float32)
        self.frames, self.truncate, self.fail_at = frames, truncate, fail_at
        self.journal, self.info = journal, info or (lambda frame, action: {})
        self.calls, self.sent, self.episode = [], [], -1

    def note(self, call):
        self.calls.append(call)
        if self.journal:
            with open(self.journal, "a") as file:
                file.write(f"{call} {os.getpid()}\n")

    def reset(self, *, seed=None, options=None):
        self.note("reset")
        self.episode, self.frame = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        if self.frame == self.fail_at:
            raise OSError("the bus is down")
        self.note("step")
        self.sent.append((self.episode, self.frame, action))
        info = {"is_success": False, **self.info(self.frame, action)}
        self.frame += 1
        over = self.frame == self.frames
        return self.observe(), 1.0, over and not self.truncate, over and self.truncate, info

    def observe(self):
        return np.array([self.episode, self.frame], np.float32)

    def safe_stop(self):
        self.note("safe_stop")


class Homing(Counter):
    """Every reset but the first takes a minute."""

    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        time.sleep(60 * (self.episode > 0))
        return result


class Labeller:
    """Each row says where it came from: [episode, frame observed, row]."""

    def __init__(self, horizon=16, width=3, accepts_committed=False, sleep_sec=0.0, pid_file=None):
        self.horizon, self.width, self.sleep_sec = horizon, width, sleep_sec
        self.metadata = {"accepts_committed": accepts_committed}
        self.seen = []
        if pid_file:
            Path(pid_file).write_text(str(os.getpid()))

    def infer(self, obs):
        self.seen.append(obs)
        time.sleep(self.sleep_sec)
        rows = [[*obs["state"], row] for row in range(self.horizon)]
        return {"actions": np.array(rows)[:, : self.width]}


class Chatty(Labeller):
    def infer(self, obs):
        print("from Python")
        os.write(1, b"from C\n")
        return super().infer(obs)


class Poisoned(Labeller):
    """Gives NaN for the chunks observed at the frames from `start` to `stop`."""

    def __init__(self, start=1, stop=10**9, **kwargs):
        super().__init__(**kwargs)
        self.frames = range(start, stop)

    def infer(self, obs):
        result = super().infer(obs)
        if int(obs["state"][1]) in self.frames:
            result["actions"][-1, 0] = np.nan
        return result
