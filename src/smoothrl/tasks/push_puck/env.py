"""A round finger pushes a round puck, which slides off to the side unless it is steered."""

from typing import Any

import gymnasium
import mujoco
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.camera import Scene

FINGER_M = 0.02  # its radius
PUCK_M = 0.04  # its radius

_STEP_M = 0.008  # of a frame, at an action of 1
_SUBSTEPS = 8
_WITHIN_M = 0.015  # of the goal, where the puck has arrived
_MAX_FRAMES = 80
_XML = f"""
<mujoco>
  <option timestep="{1 / 30 / _SUBSTEPS}" integrator="implicitfast" gravity="0 0 0"/>
  <default><geom condim="1"/><joint type="slide"/><position kp="600" kv="25"/></default>
  <worldbody>
    <light pos="0 0 2" dir="0 0 -1" castshadow="false"/>
    <camera name="side" pos="0.14 -0.35 0.4" xyaxes="1 0 0 0 0.75 0.66"/>
    <camera name="top" pos="0.17 0 1" fovy="23"/>
    <geom type="plane" size="1 1 0.1" rgba=".9 .9 .88 1" contype="0" conaffinity="0"/>
    <body name="finger" pos="0 0 0.01">
      <joint name="x" axis="1 0 0"/><joint name="y" axis="0 1 0"/>
      <camera name="wrist" pos="0.07 0 0.2" fovy="55"/>
      <geom type="capsule" fromto="0 0 0 0 0 0.1" size="{FINGER_M}" mass="0.3" rgba=".35 .4 .5 1"/>
    </body>
    <body name="puck" pos="0 0 0.01">
      <joint axis="1 0 0" damping="8"/><joint axis="0 1 0" damping="8"/>
      <geom type="sphere" size="{PUCK_M}" mass="0.1" rgba="0 0 0 0"/>
      <geom type="cylinder" size="{PUCK_M} 0.01" mass="0" rgba=".8 .1 .1 1" contype="0"
            conaffinity="0"/>
    </body>
    <body name="spot" mocap="true">
      <geom type="cylinder" size="{PUCK_M + _WITHIN_M} 0.001" rgba=".2 .7 .3 1" contype="0"
            conaffinity="0"/>
    </body>
  </worldbody>
  <actuator><position joint="x"/><position joint="y"/></actuator>
</mujoco>"""


class PushPuckEnv(Scene):
    """An action is the finger's motion in x and y. An observation is where the finger, the puck
    and the spot are (m). The puck must come within 15 mm of the spot's middle.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_XML, render_mode)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        places = [f"{part}_{axis}" for part in ("finger", "puck", "spot") for axis in "xy"]
        self.declare(["move_x", "move_y"], [f"{1000 * _STEP_M:g} mm"], places)
        self.observation_space = gymnasium.spaces.Box(-10, 10, (6,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[2:] = self.np_random.uniform([0.09, -0.05], [0.13, 0.05])
        self.data.mocap_pos[0, :2] = self.np_random.uniform([0.24, -0.07], [0.3, 0.07])
        mujoco.mj_forward(self.model, self.data)
        self._frame = 0
        return self.state(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self.data.ctrl[:] += _STEP_M * np.clip(action, -1, 1)
        mujoco.mj_step(self.model, self.data, _SUBSTEPS)
        self._frame += 1
        gap = self.data.qpos[2:] - self.data.mocap_pos[0, :2]
        success = bool(np.hypot(*gap) < _WITHIN_M)
        info = {"is_success": success, "goal_offset": np.array([*gap, 0], np.float32)}
        is_late = not success and self._frame >= _MAX_FRAMES
        return self.state(), float(success), success, is_late, info

    def state(self) -> Array:
        return np.concatenate([self.data.qpos, self.data.mocap_pos[0, :2]], dtype=np.float32)
