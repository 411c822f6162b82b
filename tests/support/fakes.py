"""Small robots and bases, importable by the processes that tests start."""

import contextlib
import gc
import os
import signal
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


class Recalling:
    """Its actions are the number of requests since its reset."""

    count = 0

    def reset(self):
        self.count = 0

    def infer(self, obs):
        self.count += 1
        return {"actions": np.full((16, 3), self.count)}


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


class Doubler:
    """Row i is 2 * state + i. A state that starts with -1 waits until the file `go` exists."""

    def __init__(self, go="go", loaded=None):
        self.go, self.metadata = Path(go), {"accepts_committed": True, "name": "doubler"}
        while loaded and not Path(loaded).exists():
            time.sleep(0.01)

    def infer(self, obs):
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch):
        states = np.stack([obs["state"] for obs in batch]) @ (2 * np.eye(3))
        if (states[:, 0] == -2).any():
            self.go.with_suffix(".waiting").touch()
            while not self.go.exists():
                time.sleep(0.01)
        return [
            {
                "actions": (state + np.arange(8)[:, None]) * (np.nan if state[0] == -4 else 1),
                "features": [len(batch), len(obs.get("prompt", "")), np.mean(obs.get("image", 0))],
                "logprob": -1.5,
            }
            for state, obs in zip(states, batch, strict=True)
        ]


class Camera(Counter):
    """Also sees an image, with a square whose place depends on the seed."""

    def __init__(self, metadata=None, **kwargs):
        super().__init__(**kwargs)
        self.metadata = metadata or {}
        self.observation_space = gymnasium.spaces.Dict(
            state=Counter.observation_space,
            image=gymnasium.spaces.Box(0, 255, (24, 32, 3), np.uint8),
        )
        self.place = self.frame = 0

    def reset(self, *, seed=None, options=None):
        self.place = seed % 20
        return super().reset()

    def observe(self):
        image = np.zeros((24, 32, 3), np.uint8)
        image[8:16, self.place : self.place + 8] = (255, 100, 0)
        return {"state": super().observe(), "image": image}


class Filming(Counter):
    """Its picture has one colour, and a bar that moves until the file `stuck` exists."""

    def __init__(self, colour=(255, 0, 0), **kwargs):
        super().__init__(**kwargs)
        self.colour, self.place = colour, 0

    def observe(self):
        self.place += not os.path.exists("stuck")
        image = np.full((96, 128, 3), self.colour, np.uint8)
        image[:8, : self.place % 128] = 255
        return {"state": super().observe(), "image": image}

    def step(self, action):
        *step, info = super().step(action)
        return *step, {**info, "is_success": self.episode % 2 == 0}


class Filmed(Filming):
    """Only an operator can say how it did."""

    def step(self, action):
        *step, _ = super().step(action)
        return *step, {}


class HalfBuilt:
    """As MuJoCo's renderer is without OSMesa."""

    def __init__(self):
        raise OSError("there is no library")

    def __del__(self):
        self.context.free()


class Watchable(Camera):
    def get_observation(self):
        self.note("get_observation")
        self.frame += 1
        return self.observe()


class Embedder(Labeller):
    def infer(self, obs):
        return {**super().infer(obs), "embeddings": obs["image"].reshape(12, -1) / 255}


class Cart:
    """Has the methods of a LeRobot robot. Its driver limits the arm to 1."""

    action_features = observation_features = dict.fromkeys(["arm.pos", "x.vel"], float)
    is_connected, is_calibrated = False, True

    def connect(self, calibrate=True):
        self.is_connected, self.sent = True, []

    def disconnect(self):
        self.is_connected = False

    def get_observation(self):
        return {"arm.pos": 0.5, "x.vel": 0}

    def send_action(self, action):
        self.sent.append({**action, "arm.pos": min(action["arm.pos"], 1)})
        return self.sent[-1]


class UncalibratedCart(Cart):
    is_calibrated = False


class Hanging(Counter):
    """Its fifth step never returns. A `deaf` one cannot be interrupted, like a call into C."""

    def __init__(self, deaf=False, **kwargs):
        super().__init__(**kwargs)
        self.deaf = deaf

    def step(self, action):
        if self.frame == 4:
            self.note("hang")
            if self.deaf:
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
            time.sleep(600)
        return super().step(action)


class Unjudged(Counter):
    """Says nothing of success, and runs into its time limit."""

    def __init__(self, **kwargs):
        super().__init__(truncate=True, info=lambda *_: {"is_success": None}, **kwargs)


class Lottery(Counter):
    """Succeeds nine times in ten, or only half the time after commands beyond the base's."""

    def step(self, action):
        *rest, info = super().step(action)
        is_off = abs(action[0] - self.episode) > 0.02
        return *rest, {**info, "is_success": self.luck < (0.5 if is_off else 0.9)}

    def reset(self, *, seed=None, options=None):
        self.luck = np.random.default_rng(seed).random()
        return super().reset()


def button():
    return Path("pressed").exists()


def under_five(action, observation):
    return np.minimum(action, 5) if observation[1] < 12 else False


class Stubborn(Counter):
    """Its fifth step takes a while, and swallows any exception. It cannot be closed."""

    def step(self, action):
        if self.frame == 4:
            self.note("hang")
            with contextlib.suppress(BaseException):
                time.sleep(4)
        return super().step(action)

    def close(self):
        time.sleep(600)


class Leader:
    """Shaped like a LeRobot teleoperator. Tests move it through the class."""

    is_calibrated, is_connected, polls = True, False, 0

    def connect(self, calibrate):
        Leader.is_connected, Leader.pose = True, [50, 60, 70]

    def get_action(self):
        Leader.polls += 1
        return dict(zip("abc", Leader.pose, strict=True))

    def disconnect(self):
        Leader.is_connected = False


class Lamp(Counter):
    """Every other episode succeeds, and ends with a light on. A `mute` one does not say so."""

    render_mode = "rgb_array"

    def __init__(self, mute=False):
        super().__init__(9)
        self.mute = mute

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {} if self.mute else {"is_success": self.episode % 2 == 1}

    def render(self):
        picture = np.random.default_rng(self.episode).integers(60, size=(32, 32, 3), dtype=np.uint8)
        picture[8:24, 8:24] += np.uint8(190 * (self.episode % 2))
        return picture


def sees_light(pictures):
    return pictures["render"].max() > 100


def sees_dark(pictures):
    return not sees_light(pictures)


def waits_for_leave(pictures):
    """Answers only once the file named in $LEAVE is there."""
    while not os.path.exists(os.environ["LEAVE"]):
        time.sleep(0.02)
    return sees_light(pictures)


class Reflex:
    """A local policy that passes a command on. Alone it goes to -7, unless it `gives_up`."""

    def __init__(self, gives_up=False):
        self.gives_up = gives_up

    def act(self, observation, command):
        if command is not None:
            return command
        return None if self.gives_up else np.full(3, -7.0)


class Batching(Labeller):
    """Its feature is the size of the batch."""

    def infer(self, obs):
        return self.infer_batch([obs])[0]

    def infer_batch(self, batch):
        return [{**Labeller.infer(self, obs), "features": [len(batch)]} for obs in batch]


class Introspective(Counter):
    """Its journal says how its process is scheduled."""

    def note(self, call):
        policy = os.sched_getscheduler(0) & ~os.SCHED_RESET_ON_FORK
        cpus, threads = sorted(os.sched_getaffinity(0)), os.environ["OPENBLAS_NUM_THREADS"]
        super().note(f"{call},{policy},{len(cpus)},{threads},{gc.isenabled()}")


class Signs(gymnasium.Env):
    """Shows one of three signs, and pays for the action that goes with it, ten times."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def __init__(self, is_continuous=False, masked=False, hold=1, gain=1, bias=0):
        self.action_space = gymnasium.spaces.Discrete(3, start=5)
        if is_continuous:
            self.action_space = gymnasium.spaces.Box(4.5, 7.5, (1,), np.float32)
        self.info = {"action_mask": np.array([1, 0, 1])} if masked else {}
        self.hold, self.gain, self.bias, self.chosen = hold, gain, bias, set()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame = 0
        return self.observe(), self.info

    def step(self, action):
        self.chosen.add(value := float(np.ravel(action)[0]))
        self.frame, reward = self.frame + 1, max(0, 1 - abs(value - 5 - self.sign))
        return self.observe(), reward, self.frame == 10, False, self.info

    def observe(self):
        if self.frame % self.hold == 0:
            self.sign = self.np_random.integers(3)
        return np.eye(3, dtype=np.float32)[self.sign] * self.gain + self.bias


class Sluggish(Counter):
    def __init__(self, step_sec=0.0, **kwargs):
        super().__init__(**kwargs)
        self.step_sec = step_sec

    def step(self, action):
        time.sleep(self.step_sec)
        return super().step(action)


class Sampler:
    """Each chunk is one random value, held. A call takes `sleep_sec`."""

    def __init__(self, spread=0.1, width=3, sleep_sec=0.0, mean=0.0):
        self.spread, self.width, self.sleep_sec, self.mean = spread, width, sleep_sec, mean
        self.calls, self.metadata = [], {"accepts_committed": False}

    def infer(self, obs):
        return self.draw(1)[0]

    def draw(self, count):
        self.calls.append(count)
        time.sleep(self.sleep_sec)
        values = np.random.normal(self.mean, self.spread, (count, 1, self.width))
        return [{"actions": np.repeat(value, 16, axis=0)} for value in values]


class BatchSampler(Sampler):
    def infer_batch(self, batch):
        return self.draw(len(batch))
