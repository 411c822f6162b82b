"""A quadruped of about the size and strength of a Unitree Go1, pushed twice in four seconds."""

from typing import Any

import gymnasium
import mujoco
import numpy as np

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.tasks.camera import Scene
from smoothrl.tasks.quadruped.local import REACH, STANCE, Attitude

STEP_SEC, STEPS_A_FRAME, EPISODE_STEPS = 0.002, 25, 2000

_PUSH_STEPS = 50
_PUSH_SPEED = (0.6, 1.0)  # m/s, that a push would give the free robot
_LEAST_UPRIGHT, _LEAST_HEIGHT = 0.5, 0.12  # the cosine of its tilt, and metres
_HEIGHT = 0.288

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
  <geom type="plane" size="20 20 1" conaffinity="1" rgba=".85 .85 .8 1"/>
  <body name="trunk" pos="0 0 {height}"><freejoint/>
    <camera name="side" mode="track" pos="0.9 -0.9 0.35" xyaxes="1 1 0 -0.22 0.22 1"/>
    <geom type="box" size="0.188 0.06 0.057" mass="5.2" rgba=".2 .45 .75 1"/>{legs}</body>
</worldbody><actuator>{servos}</actuator></mujoco>"""


_CORNERS = {"fl": (1, 1), "fr": (1, -1), "rl": (-1, 1), "rr": (-1, -1)}


def _xml() -> str:
    legs = (
        _LEG.format(n=n, x=0.188 * x, y=0.047 * y, half=0.04 * y, side=0.08 * y)
        for n, (x, y) in _CORNERS.items()
    )
    torques = list(enumerate((23.7, 23.7, 35.5)))
    servos = (_SERVO.format(n=n, j=j, torque=torque) for n in _CORNERS for j, torque in torques)
    return _MODEL.format(step=STEP_SEC, height=_HEIGHT, legs="".join(legs), servos="".join(servos))


class QuadrupedEnv(Scene):
    """Actions are the twelve joints' targets. `controller` says where the attitude law is.

    inside    a step is 50 ms, in which the law runs at 500 Hz
    outside   a step is 2 ms, for a `local.policy` in the control loop
    none      a step is 50 ms, and the servos just follow the action
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, controller: str = "inside", render_mode: str | None = None) -> None:
        if controller not in ("inside", "outside", "none"):
            raise InputError("environment.kwargs.controller must be inside, outside or none")
        super().__init__(_xml(), render_mode)
        self._law = Attitude() if controller == "inside" else None
        self._steps_a_call = 1 if controller == "outside" else STEPS_A_FRAME
        self._low, self._high = STANCE - REACH, STANCE + REACH
        self.action_space = gymnasium.spaces.Box(self._low, self._high)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (33,), np.float32)
        joints = [f"{leg}_{part}" for leg in _CORNERS for part in ("hip", "thigh", "calf")]
        trunk = [f"{part}_{axis}" for part in ("gravity", "turning", "velocity") for axis in "xyz"]
        self.declare(joints, ["rad"], [*trunk, *joints, *(f"{joint}_speed" for joint in joints)])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rng, data = self.np_random, self.data
        mujoco.mj_resetData(self.model, data)
        data.qpos[7:] = data.ctrl[:] = STANCE
        self._step, self._forces = 0, {}
        for earliest in (400, 1100):
            start, angle = earliest + int(rng.integers(200)), rng.uniform(0, 2 * np.pi)
            force = (
                self.model.body_subtreemass[1]
                * rng.uniform(*_PUSH_SPEED)
                / (_PUSH_STEPS * STEP_SEC)
            )
            self._forces[start] = force * np.array([np.cos(angle), np.sin(angle)])
            self._forces[start + _PUSH_STEPS] = np.zeros(2)
        mujoco.mj_forward(self.model, data)
        return self._observe(), {"executed_action": STANCE}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        data, trunk = self.data, self.data.xmat[1]
        data.ctrl[:] = action
        for _ in range(self._steps_a_call):
            if self._law:
                sensed = np.concatenate([-trunk[6:], data.qvel[3:6]])
                data.ctrl[:] = np.minimum(
                    np.maximum(self._law.act(sensed, action), self._low), self._high
                )
            if self._step in self._forces:
                data.xfrc_applied[1, :2] = self._forces[self._step]
            mujoco.mj_step(self.model, data)
            self._step += 1
            if has_fallen := bool(trunk[8] < _LEAST_UPRIGHT or data.qpos[2] < _LEAST_HEIGHT):
                break
        # A frame upright and level pays 1.
        reward = (
            1 - 2 * max(0, 1 - trunk[8]) ** 0.5
        ) * self._steps_a_call / STEPS_A_FRAME - 10 * has_fallen
        is_over = self._step >= EPISODE_STEPS
        info = {"is_success": is_over and not has_fallen}
        return self._observe(), float(reward), has_fallen, is_over, info

    def _observe(self) -> Array:
        """Gravity, turning and velocity in the trunk's frame; the joints, and their speeds."""
        data = self.data
        turned = data.xmat[1].reshape(3, 3)
        parts = (-turned[2], data.qvel[3:6], data.qvel[:3] @ turned, data.qpos[7:], data.qvel[6:])
        return np.concatenate(parts, dtype=np.float32)
