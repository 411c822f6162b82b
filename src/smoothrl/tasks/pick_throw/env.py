"""A three-joint servo arm grasps a ball between two fingers, and lobs it into a bin."""

import math
from typing import Any

import gymnasium
import mujoco
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.camera import Scene
from smoothrl.tasks.scripted import CONTROL_HZ
from smoothrl.tasks.throwing import BALL_RADIUS_M, BEARING_RAD, DISTANCE_M, XML_DEFAULTS, Bin, walls

SHOULDER_M = 0.52  # its height
LINK_M = 0.3  # the length of both the upper arm and the forearm
READY_POSE = (0.0, -0.3, 1.8, 1.0)
MAX_FRAMES = 100

_STARTS = {
    "ball_distance": (0.15, 0.27),
    "ball_bearing": (-0.4, 0.4),
    "distance": DISTANCE_M,
    "bearing": BEARING_RAD,
}
_CUE_FRAMES = 6  # the reach starts at one of so many, which covers any chunk phase
_SUBSTEPS = 20  # of the physics, in a frame
_RAMP = np.arange(1, _SUBSTEPS + 1)[:, None] / _SUBSTEPS  # the share of a new target at each
_SHUT_M = 0.01  # from the middle of the hand to each shut finger
_TRAVEL_M = 0.03  # of each finger
_LIFTED_M = 0.05  # the ball above the floor
_RELEASED_M = 0.04  # the ball from the hand
_JOINTS = ("yaw", "shoulder", "elbow")
_STATE_NAMES = [*_JOINTS, "aperture", *(f"{joint}_speed" for joint in _JOINTS)]
_STATE_NAMES += ["ball_x", "ball_y", "ball_z", "bin_distance", "bin_bearing", "since_cue"]


def _finger(name: str, side: int) -> str:
    pad = side * (_SHUT_M + 0.003)
    return f"""
    <body gravcomp="1">
      <joint name="{name}" type="slide" axis="0 {side} 0" armature="0.05"/>
      <geom type="capsule" fromto="0 {pad} 0.01 0 {pad} 0.045" size="0.003" mass="0.01"/>
      <geom class="solid" type="cylinder" pos="0 {pad} 0" zaxis="0 1 0" size="0.016 0.003"
            mass="0.01" friction="1 0.002" condim="4"/>
    </body>"""


_XML = f"""
<mujoco model="pick-throw">
  <compiler angle="radian"/>
  <option timestep="{1 / CONTROL_HZ / _SUBSTEPS}" integrator="implicitfast" cone="elliptic"
          impratio="10"/>
  <default>
    {XML_DEFAULTS}
    <default class="finger"><position kp="600" kv="10"/></default>
  </default>
  <worldbody>
    <light pos="0.5 -1 3" dir="0 0.3 -1" castshadow="false"/>
    <camera name="side" pos="0.6 -1.5 0.7" xyaxes="1 0 0 0 0.25 1"/>
    <geom class="solid" type="plane" size="4 4 0.1" rgba=".9 .9 .88 1" conaffinity="1"/>
    <geom type="cylinder" fromto="0 0.2 0 0 0.2 {SHOULDER_M + 0.02}" size="0.03"/>
    <geom type="capsule" fromto="0 0.2 {SHOULDER_M} 0 0 {SHOULDER_M}" size="0.025"/>
    <body name="turret" pos="0 0 {SHOULDER_M}" gravcomp="1">
      <joint name="yaw" axis="0 0 1"/>
      <geom size="0.04" mass="0.5"/>
      <body name="upper_arm" gravcomp="1">
        <joint name="shoulder" axis="0 -1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 {-LINK_M}" size="0.022" mass="0.4"/>
        <body name="forearm" pos="0 0 {-LINK_M}" gravcomp="1">
          <joint name="elbow" axis="0 -1 0"/>
          <geom type="capsule" fromto="0 0 0 0 0 -0.24" size="0.016" mass="0.2"/>
          <body name="hand" pos="0 0 {-LINK_M}" gravcomp="1">
            <geom type="box" pos="0 0 0.05" size="0.01 0.048 0.005" mass="0.03"/>
            {_finger("left", 1)}{_finger("right", -1)}
          </body>
        </body>
      </body>
    </body>
    <body name="ball">
      <freejoint/>
      <geom class="solid" conaffinity="1" size="{BALL_RADIUS_M}" mass="0.03" rgba=".8 .1 .1 1"/>
    </body>
    <body name="bin" mocap="true">{walls()}</body>
  </worldbody>
  <actuator>
    <position joint="yaw"/><position joint="shoulder"/><position joint="elbow"/>
    <position class="finger" joint="left"/><position class="finger" joint="right"/>
  </actuator>
</mujoco>"""


class PickThrowEnv(Scene):
    """Actions are targets for yaw, shoulder and elbow (rad) and for the gripper (0 shut, 1 open).

    Only the friction of the fingers holds the ball.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_XML, render_mode)
        self.action_space = gymnasium.spaces.Box(
            np.array([-0.8, -2.4, 0, 0], np.float32), np.array([0.8, 2.4, 2.4, 1], np.float32)
        )
        self.observation_space = gymnasium.spaces.Box(-100, 100, (len(_STATE_NAMES),), np.float32)
        self.declare([*_JOINTS, "gripper"], ["rad", "rad", "rad", "0 shut, 1 open"], _STATE_NAMES)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """`options` may fix `ball_distance`, `ball_bearing`, or the bin's `distance`, `bearing`."""
        super().reset(seed=seed)
        start = {name: self.np_random.uniform(*span) for name, span in _STARTS.items()}
        start |= options or {}
        self.cue_frame = int(self.np_random.integers(_CUE_FRAMES))
        self._frame = 0
        self._bin = Bin(start["distance"], start["bearing"])
        self._was_lifted = False
        self._is_released = False

        data = self.data
        reach = start["ball_distance"]
        side = start["ball_bearing"]
        mujoco.mj_resetData(self.model, data)
        data.ctrl[:] = _servo_targets(np.array(READY_POSE))
        data.qpos[:5] = data.ctrl
        data.qpos[5:8] = reach * math.cos(side), reach * math.sin(side), BALL_RADIUS_M
        data.mocap_pos[0] = self._bin.position
        mujoco.mj_forward(self.model, data)
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        data = self.data
        ctrl = self.data.ctrl
        # Like a real servo, the drive interpolates from its last target to the new one.
        for targets in ctrl + _RAMP * (_servo_targets(action) - ctrl):
            ctrl[:] = targets
            mujoco.mj_step(self.model, data)
        self._frame += 1

        ball = data.qpos[5:8]
        if ball[2] > _LIFTED_M:
            self._was_lifted = True
        is_apart = math.dist(ball, data.body("hand").xpos) > _RELEASED_M
        if self._was_lifted and is_apart:
            self._is_released = True
        is_over, info = self._bin.judge(ball, self._is_released)
        is_late = not is_over and self._frame >= MAX_FRAMES
        return self._observe(), float(info["is_success"]), is_over, is_late, info

    def _observe(self) -> Array:
        position = self.data.qpos
        speed = self.data.qvel
        aperture = position[3:5].mean() / _TRAVEL_M
        task = [self._bin.distance, self._bin.bearing, (self._frame - self.cue_frame) / CONTROL_HZ]
        return np.concatenate(
            [position[:3], [aperture], speed[:3], position[5:8], task], dtype=np.float32
        )


def _servo_targets(action: Array) -> Array:
    return np.append(action[:3], [_TRAVEL_M * action[3]] * 2)
