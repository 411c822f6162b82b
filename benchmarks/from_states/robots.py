"""Public benchmarks as robots. Each has a flat state, a time limit, and ends at its first success.

`expert` is the benchmark's own scripted policy, where it has one.
"""

import sys
import warnings
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from benchmarks.from_states import suite


class Benchmark(gymnasium.Env[Any, Any]):
    """A subclass gives `_start`, and `_move`: the state, the success, and whether all is lost."""

    def __init__(self, frames: int, state_size: int, actions: gymnasium.spaces.Box) -> None:
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (state_size,), np.float32)
        self.action_space = actions
        self._frames = frames

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._frame = 0
        return self._start(int(self.np_random.integers(2**31))).astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state, success, is_lost = self._move(np.asarray(action))
        self._frame += 1
        is_over = bool(success or is_lost)
        is_late = not is_over and self._frame >= self._frames
        info = {"is_success": bool(success)}
        return state.astype(np.float32), float(success), is_over, is_late, info


def _unit_box(size: int) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(-1, 1, (size,), np.float32)


class _Rotation:
    """What Meta-World asks of SciPy's class, with the same signs."""

    def __init__(self, matrix: Any) -> None:
        (a, b, c), (d, e, f), (g, h, i) = matrix.tolist()
        self._multiples = {
            a: (1 + a - e - i, b + d, c + g, h - f),
            e: (b + d, 1 - a + e - i, f + h, c - g),
            i: (c + g, f + h, 1 - a - e + i, d - b),
            a + e + i: (h - f, c - g, d - b, 1 + a + e + i),
        }

    @classmethod
    def from_matrix(cls, matrix: Any) -> "_Rotation":
        return cls(matrix)

    def as_quat(self) -> Any:
        multiple = np.array(self._multiples[max(self._multiples)])
        return multiple / np.linalg.norm(multiple)


class MetaWorld(Benchmark):
    """The state is the hand, the gripper, two objects and the goal. Each seed has its own start."""

    def __init__(self, task: str, frames: int) -> None:
        import metaworld
        from metaworld.policies import ENV_POLICY_MAP

        super().__init__(frames, 21, _unit_box(4))
        warnings.filterwarnings("ignore", module="metaworld|gymnasium")
        self.sim = metaworld.ALL_V3_ENVIRONMENTS[task]()
        self._expert = ENV_POLICY_MAP[task]()
        self.sim._partially_observable = False
        self.sim._freeze_rand_vec = False
        self.sim._set_task_called = True
        self.sim.seeded_rand_vec = True
        vars(self.sim).pop("sawyer_observation_space", None)  # it was cached with the goal hidden
        # Two thirds of a step go to the dense reward, which is unused, and to SciPy's checks.
        self.sim._gripper_caging_reward = lambda *_, **__: 0.0
        self.sim.touching_object = lambda *_, **__: 0.0
        sys.modules[type(self.sim).__module__].Rotation = _Rotation

    def _start(self, seed: int) -> Any:
        self.sim.seed(seed)
        return self._state(self.sim.reset()[0])

    def _move(self, action: Any) -> tuple[Any, bool, bool]:
        seen, *_, info = self.sim.step(action)
        return self._state(seen), info["success"], False

    def _state(self, seen: Any) -> Any:
        self._seen = seen
        return np.concatenate([seen[:18], seen[-3:]])

    def expert(self) -> Any:
        return self._expert.get_action(self._seen.copy())


class PushT(Benchmark):
    """The state is the pusher, the block, and the sine and cosine of its angle.

    No human demonstration reaches the environment's 95% coverage, so success is DICE-RL's 76.95%.
    """

    def __init__(self, frames: int) -> None:
        from gym_pusht.envs import PushTEnv

        super().__init__(frames, 6, gymnasium.spaces.Box(0, 512, (2,), np.float32))
        self.sim = PushTEnv(obs_type="state")
        self._exact_coverage = self.sim._get_coverage
        self.sim._get_coverage = self._coverage

    def _coverage(self) -> float:
        """Most of a step goes to the exact one, which cannot be a success from far away."""
        if self.sim.block.position.get_distance(self.sim.goal_pose[:2]) < 40:
            return self._exact_coverage()
        return 0.0

    @staticmethod
    def state(seen: Any) -> Any:
        return np.concatenate([seen[..., :4], np.sin(seen[..., 4:]), np.cos(seen[..., 4:])], -1)

    def _start(self, seed: int) -> Any:
        return self.state(self.sim.reset(seed=seed)[0])

    def _move(self, action: Any) -> tuple[Any, bool, bool]:
        seen, *_, info = self.sim.step(action)
        return self.state(seen), info["coverage"] >= 0.7695, False


class OGBench(Benchmark):
    """A task of cube-single, with the environment's own observation and test of success."""

    def __init__(self, task: str, frames: int) -> None:
        import ogbench.manipspace  # noqa: F401 (it registers the tasks)
        from ogbench.manipspace.oracles.markov import cube_markov

        warnings.filterwarnings("ignore", module="gymnasium|glfw")
        self.sim = gymnasium.make(task).unwrapped
        super().__init__(frames, self.sim.observation_space.shape[0], _unit_box(5))
        self._oracle = cube_markov.CubeMarkovOracle(env=self.sim)

    def _start(self, seed: int) -> Any:
        seen, self._info = self.sim.reset(seed=seed)
        self._oracle.reset(seen, self._info)
        return seen

    def _move(self, action: Any) -> tuple[Any, bool, bool]:
        seen, *_, self._info = self.sim.step(action)
        return seen, self._info["success"], False

    def expert(self) -> Any:
        """The oracle expects the target that only the mode for collecting data reports."""
        goal = self.sim.cur_task_info["goal_xyzs"][0]
        targets = {"block": 0, "block_pos": goal, "block_yaw": [0.0]}
        stated = {f"privileged/target_{name}": value for name, value in targets.items()}
        return self._oracle.select_action(None, self._info | stated)


class FrankaPick(Benchmark):
    """gym-hil's Franka lifts a cube from a random place. The state is the robot's, then the cube's.

    An action is the hand's motion, of up to gym-hil's 2.5 cm, and the gripper's.
    """

    def __init__(self, frames: int) -> None:
        # gym-hil opens a renderer whether or not anything looks through it.
        with mock.patch("mujoco.Renderer"):
            from gym_hil.envs import PandaPickCubeGymEnv

            self.sim = PandaPickCubeGymEnv(random_block_position=True)
        super().__init__(frames, 21, _unit_box(4))

    def _start(self, seed: int) -> Any:
        elsewhere = np.random.get_state()  # it places the cube with the global generator
        np.random.seed(seed)
        seen = self.sim.reset(seed=seed)[0]
        np.random.set_state(elsewhere)
        self._grasped = 0
        return self._state(seen)

    def _move(self, action: Any) -> tuple[Any, bool, bool]:
        seen, _, is_over, _, info = self.sim.step(np.r_[0.025 * action[:3], 0, 0, 0, action[3]])
        return self._state(seen), info["succeed"], is_over

    def _state(self, seen: Any) -> Any:
        self._seen = np.concatenate([seen["agent_pos"], seen["environment_state"]])
        return self._seen

    def expert(self) -> Any:
        """gym-hil has none, so this is ours: hover, descend, close and lift."""
        gap = self._seen[-3:] - self._seen[-6:-3]
        if self._grasped or np.linalg.norm(gap) < 0.012:
            self._grasped += 1
            lift = 1.0 if self._grasped > 3 else 0.0
            return np.array([0, 0, lift, 1.0])
        hover = min(0.08, 2 * np.linalg.norm(gap[:2]))
        return np.r_[15 * (gap + np.array([0, 0, hover - 0.008])), -1]


def make_robot(name: str) -> Benchmark:
    task = suite.TASKS[name]
    kinds = {kind.__name__: kind for kind in Benchmark.__subclasses__()}
    return kinds[task.robot](frames=task.frames, **task.kwargs)
