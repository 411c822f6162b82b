"""A quadruped of about the size and strength of a Unitree Go1, which is disturbed for 4 s."""

import math
from typing import Any

import gymnasium
import mujoco
import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.tasks.camera import Scene
from smoothrl.tasks.quadruped.local import REACH, STANCE, Attitude

STEP_SEC = 0.002  # of the physics
STEPS_A_FRAME = 25  # which makes 20 Hz
EPISODE_STEPS = 2000

_PUSH_STEPS = 50  # for which a push lasts
_PUSH_SPEED = (0.6, 1.0)  # m/s, that a push would give the free robot
_EARLIEST_PUSHES = (400, 1100)  # steps
_LEAST_UPRIGHT = 0.5  # the cosine of its tilt, below which it has fallen
_LEAST_HEIGHT = 0.12  # metres, below which it has too
_FALL_PENALTY = 10
_HEIGHT = 0.288  # metres, of the trunk at the start
_DECK_RAD = 0.06  # its RMS tilt about each axis
_DECK_WAVES = 8  # sines that are summed for each axis
_SLOWEST_HZ = 0.5
_QUICKEST_HZ = 3.0
_MOST_TILT_RAD = 0.1  # of the trunk on the deck

_LEG = """
<body pos="{x} {y} 0"><joint name="{n}0" axis="1 0 0" range="-0.86 0.86"/>
  <geom type="sphere" size="0.04" pos="0 {half} 0" mass="0.65"/>
  <body pos="0 {side} 0"><joint name="{n}1" range="-0.69 4.5"/>
    <geom fromto="0 0 0 0 0 -0.213" size="0.018" mass="1.0"/>
    <body pos="0 0 -0.213"><joint name="{n}2" range="-2.82 -0.89"/>
      <geom fromto="0 0 0 0 0 -0.2" size="0.01" mass="0.14"/>
      <geom type="sphere" pos="0 0 -0.213" size="0.023" mass="0.06" contype="1" rgba=".1 .1 .1 1"/>
</body></body></body>"""
_SERVO = '<position joint="{n}{j}" kp="40" forcerange="-{torque} {torque}"/>'
_MODEL = """
<mujoco><compiler angle="radian"/><option timestep="{step}" integrator="implicitfast"/>
<default><joint axis="0 1 0" damping="1" armature="0.01"/>
  <geom type="capsule" contype="0" conaffinity="0" friction="0.9" rgba=".6 .65 .7 1"/></default>
<worldbody><light pos="1 -1 3" dir="-1 1 -3" directional="true" castshadow="false"/>
  <geom type="plane" pos="0 0 {floor}" size="20 20 1" conaffinity="1" rgba=".85 .85 .8 1"/>
  <body name="trunk" pos="0 0 {height}"><freejoint/>
    <camera name="side" mode="track" pos="0.9 -0.9 0.35" xyaxes="1 1 0 -0.22 0.22 1"/>
    <geom type="box" size="0.188 0.06 0.057" mass="5.2" rgba=".2 .45 .75 1"/>{legs}</body>
{deck}</worldbody><actuator>{servos}</actuator></mujoco>"""
_DECK = """<body><joint axis="1 0 0" damping="0" armature="1e4"/><joint damping="0" armature="1e4"/>
  <geom type="box" pos="0 0 -0.05" size="0.6 0.6 0.05" conaffinity="1" rgba=".7 .55 .35 1"/>
</body>"""


_CORNERS = {"fl": (1, 1), "fr": (1, -1), "rl": (-1, 1), "rr": (-1, -1)}


def _xml(has_deck: bool) -> str:
    legs = (
        _LEG.format(n=n, x=0.188 * x, y=0.047 * y, half=0.04 * y, side=0.08 * y)
        for n, (x, y) in _CORNERS.items()
    )
    torques = list(enumerate((23.7, 23.7, 35.5)))
    servos = (_SERVO.format(n=n, j=j, torque=torque) for n in _CORNERS for j, torque in torques)
    return _MODEL.format(
        step=STEP_SEC,
        height=_HEIGHT,
        floor=-0.4 if has_deck else 0.0,
        legs="".join(legs),
        servos="".join(servos),
        deck=_DECK if has_deck else "",
    )


class QuadrupedEnv(Scene):
    """Actions are the twelve joints' targets. `controller` says where the attitude law is.

    inside    a step is 50 ms, in which the law runs at 500 Hz
    outside   a step is 2 ms, for a `local.policy` in the control loop
    none      a step is 50 ms, and the servos just follow the action

    `disturbance` says what it has to withstand.

    pushes    two, after which it must still stand
    deck      the ground rocks at random, and the trunk must stay level, as if it carried a tray
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        controller: str = "inside",
        render_mode: str | None = None,
        disturbance: str = "pushes",
    ) -> None:
        if controller not in ("inside", "outside", "none"):
            raise InputError("environment.kwargs.controller must be inside, outside or none")
        if disturbance not in ("pushes", "deck"):
            raise InputError("environment.kwargs.disturbance must be pushes or deck")
        self._has_deck = disturbance == "deck"
        super().__init__(_xml(self._has_deck), render_mode)
        self._law = Attitude() if controller == "inside" else None
        self._steps_a_call = 1 if controller == "outside" else STEPS_A_FRAME
        self._low = STANCE - REACH
        self._high = STANCE + REACH
        self.action_space = gymnasium.spaces.Box(self._low, self._high)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (33,), np.float32)
        joints = [f"{leg}_{part}" for leg in _CORNERS for part in ("hip", "thigh", "calf")]
        trunk = [f"{part}_{axis}" for part in ("gravity", "turning", "velocity") for axis in "xyz"]
        self.declare(joints, ["rad"], [*trunk, *joints, *(f"{joint}_speed" for joint in joints)])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        data = self.data
        mujoco.mj_resetData(self.model, data)
        data.qpos[7:19] = STANCE
        data.ctrl[:] = STANCE
        self._step = 0
        self._was_level = True
        self._deck = _rocking(rng) if self._has_deck else None
        self._forces = {} if self._has_deck else _pushes(rng, self.model.body_subtreemass[1])
        mujoco.mj_forward(self.model, data)
        return self._observe(), {"executed_action": STANCE}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.data.ctrl[:] = action
        for _ in range(self._steps_a_call):
            self._step_physics(action)
            has_fallen = bool(self._upright < _LEAST_UPRIGHT or self.data.qpos[2] < _LEAST_HEIGHT)
            if has_fallen:
                break
        levelness = 1 - 2 * max(0, 1 - self._upright) ** 0.5  # a frame upright and level pays 1
        reward = levelness * self._steps_a_call / STEPS_A_FRAME
        if has_fallen:
            reward -= _FALL_PENALTY
        is_over = self._step >= EPISODE_STEPS
        info = {"is_success": is_over and self._was_level and not has_fallen}
        return self._observe(), float(reward), has_fallen, is_over, info

    @property
    def _upright(self) -> float:
        """The cosine of the trunk's tilt."""
        return float(self.data.xmat[1, 8])

    def _step_physics(self, action: Array) -> None:
        data = self.data
        if self._law:
            gravity = -data.xmat[1, 6:]
            targets = self._law.act(np.concatenate([gravity, data.qvel[3:6]]), action)
            data.ctrl[:] = targets.clip(self._low, self._high)
        if self._step in self._forces:
            data.xfrc_applied[1, :2] = self._forces[self._step]
        if self._deck is not None:
            data.qpos[19:], data.qvel[18:] = self._deck[self._step]
            if self._upright <= math.cos(_MOST_TILT_RAD):
                self._was_level = False
        mujoco.mj_step(self.model, data)
        self._step += 1

    def _observe(self) -> Array:
        """Gravity, turning and velocity in the trunk's frame; the joints, and their speeds."""
        data = self.data
        turned = data.xmat[1].reshape(3, 3)
        trunk = np.concatenate([-turned[2], data.qvel[3:6], data.qvel[:3] @ turned])
        return np.concatenate([trunk, data.qpos[7:19], data.qvel[6:18]], dtype=np.float32)


def _pushes(rng: np.random.Generator, mass: float) -> dict[int, Any]:
    """The horizontal force on the trunk, by the step at which it changes."""
    forces = {}
    for earliest in _EARLIEST_PUSHES:
        start = earliest + int(rng.integers(200))
        angle = rng.uniform(0, 2 * np.pi)
        force = mass * rng.uniform(*_PUSH_SPEED) / (_PUSH_STEPS * STEP_SEC)
        forces[start] = force * np.array([np.cos(angle), np.sin(angle)])
        forces[start + _PUSH_STEPS] = np.zeros(2)
    return forces


def _rocking(rng: np.random.Generator) -> Any:
    """(steps, 2, 2): the deck's two angles, and their speeds. Quick waves are small ones."""
    seconds = np.arange(EPISODE_STEPS + STEPS_A_FRAME)[:, None, None] * STEP_SEC
    hertz = _SLOWEST_HZ * (_QUICKEST_HZ / _SLOWEST_HZ) ** rng.random((2, _DECK_WAVES))
    waves = np.sin(2 * np.pi * (hertz * seconds + rng.random(hertz.shape))) / hertz
    angles = waves.sum(axis=2) * _DECK_RAD / np.sqrt((hertz**-2).sum(axis=1) / 2)
    angles *= np.sin(np.pi / 2 * np.minimum(2 * seconds[:, 0], 1)) ** 2  # it starts at rest
    return np.stack([angles, np.gradient(angles, STEP_SEC, axis=0)], axis=1)
