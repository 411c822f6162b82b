"""A three-joint servo arm lobs a ball, 4 cm across, into a bin 8 cm across."""

import math
from typing import Any

import gymnasium
import mujoco
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.camera import Scene

CONTROL_HZ = 30
DISTANCE_M = (0.95, 1.45)
BEARING_RAD = (-0.25, 0.25)
CUE_FRAMES = (12, 23)  # the swing starts at one of these, which covers any chunk phase
READY_POSE = (0.0, -0.9, 0.2, 0.0)

_JOINTS = ("yaw", "shoulder", "elbow")
STATE_NAMES = [*_JOINTS, *(f"{joint}_speed" for joint in _JOINTS), "aperture"]
STATE_NAMES += ["bin_distance", "bin_bearing", "since_cue"]

_SUBSTEPS = 20
_RAMP = np.arange(1, _SUBSTEPS + 1)[:, None] / _SUBSTEPS
_BALL_RADIUS_M = 0.02
_BIN_RADIUS_M = 0.04
_BIN_HEIGHT_M = 0.10
_WALL_M = 0.004
_OPEN = 0.5  # the aperture at which the fingers lose the ball
_GRIPPER_LAG_SEC = 0.02
_SETTLE_FRAMES = 3
_MAX_FRAMES = 90


def _scene() -> str:
    staves = 16
    middle = _BIN_RADIUS_M + _WALL_M / 2
    walls = "".join(
        f'<geom class="solid" type="box" euler="0 0 {angle}" rgba=".9 .5 .1 1" '
        f'pos="{middle * math.cos(angle)} {middle * math.sin(angle)} {_BIN_HEIGHT_M / 2}" '
        f'size="{_WALL_M / 2} {middle * math.tan(math.pi / staves)} {_BIN_HEIGHT_M / 2}"/>'
        for angle in np.arange(staves) * 2 * math.pi / staves
    )
    return f"""
    <mujoco model="throw">
      <compiler angle="radian"/>
      <option timestep="{1 / CONTROL_HZ / _SUBSTEPS}" integrator="implicitfast"/>
      <default>
        <geom contype="0" conaffinity="0" rgba=".35 .4 .5 1"/>
        <joint armature="0.02"/>
        <position kp="120" kv="7"/>
        <default class="solid"><geom contype="1" solref="0.004 1" friction="0.3"/></default>
      </default>
      <worldbody>
        <light pos="0.5 -1 3" dir="0 0.3 -1" castshadow="false"/>
        <camera name="side" pos="0.6 -1.9 0.9" xyaxes="1 0 0 0 0.2 1"/>
        <camera name="mast" pos="0.2 0 1.5" xyaxes="0 -1 0 0.84 0 0.543" fovy="28"/>
        <geom class="solid" type="plane" size="4 4 0.1" rgba=".9 .9 .88 1"/>
        <geom type="cylinder" fromto="0 0.12 0 0 0.12 0.72" size="0.03"/>
        <body name="turret" pos="0 0 0.7" gravcomp="1">
          <joint name="yaw" axis="0 0 1"/>
          <geom type="capsule" fromto="0 0 0 0 0.1 0" size="0.035" mass="0.5"/>
          <body name="upper_arm" gravcomp="1">
            <joint name="shoulder" axis="0 -1 0"/>
            <geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.022" mass="0.4"/>
            <body name="forearm" pos="0 0 -0.3" gravcomp="1">
              <joint name="elbow" axis="0 -1 0"/>
              <geom type="capsule" fromto="0 0 0 0 0 -0.26" size="0.016" mass="0.25"/>
              <body name="hand" pos="0 0 -0.3"/>
            </body>
          </body>
        </body>
        <body name="ball" pos="0 0 0.1">
          <freejoint/>
          <geom class="solid" conaffinity="1" size="{_BALL_RADIUS_M}" mass="0.03"
                rgba=".8 .1 .1 1"/>
        </body>
        <body name="bin" mocap="true" pos="1.2 0 0">{walls}</body>
      </worldbody>
      <equality>
        <weld body1="hand" body2="ball" solref="0.004 1" solimp="0.99 0.999 0.001"/>
      </equality>
      <actuator>
        <position joint="yaw"/><position joint="shoulder"/><position joint="elbow"/>
      </actuator>
    </mujoco>
    """


class ThrowEnv(Scene):
    """Actions are targets for yaw, shoulder and elbow (rad) and for the gripper (0 shut, 1 open).

    An observation is the 3 joint angles, their 3 speeds, the gripper's aperture, the bin's
    distance and bearing, and the seconds since the cue to swing, negative before it.
    The throw succeeds if the ball stays down in the bin.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(_scene(), render_mode)
        self.action_space = gymnasium.spaces.Box(
            np.array([-0.8, -1.6, -0.6, 0], np.float32), np.array([0.8, 2.4, 2.0, 1], np.float32)
        )
        self.observation_space = gymnasium.spaces.Box(-100, 100, (10,), np.float32)
        self.declare([*_JOINTS, "gripper"], ["rad", "rad", "rad", "0 shut, 1 open"], STATE_NAMES)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """`options` may fix `distance`, `bearing` or `cue_frame`."""
        super().reset(seed=seed)
        start = {
            "distance": self.np_random.uniform(*DISTANCE_M),
            "bearing": self.np_random.uniform(*BEARING_RAD),
            "cue_frame": self.np_random.integers(*CUE_FRAMES, endpoint=True),
            **(options or {}),
        }
        self._distance, self._bearing = start["distance"], start["bearing"]
        self.cue_frame = int(start["cue_frame"])
        self._frame = self._frames_in_bin = 0
        self._target = np.array(READY_POSE)
        self._aperture = 0.0

        data = self.data
        mujoco.mj_resetData(self.model, data)
        data.qpos[:3] = READY_POSE[:3]
        heading = np.array([math.cos(self._bearing), math.sin(self._bearing), 0])
        data.mocap_pos[0] = self._distance * heading
        mujoco.mj_kinematics(self.model, data)
        data.qpos[3:6], data.qpos[6:10] = data.body("hand").xpos, data.body("hand").xquat
        mujoco.mj_forward(self.model, data)
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        data = self.data
        # Like a real servo, the drive interpolates from its last target to the new one.
        targets = self._target + _RAMP * (action - self._target)
        ctrl, closing = data.ctrl, self.model.opt.timestep / _GRIPPER_LAG_SEC
        for joints, gripper in zip(targets[:, :3], targets[:, 3].tolist(), strict=True):
            ctrl[:] = joints
            self._aperture += (gripper - self._aperture) * closing
            if self._aperture > _OPEN:
                data.eq_active[0] = 0
            mujoco.mj_step(self.model, data)
        self._target = np.array(action, float)
        self._frame += 1

        released = not data.eq_active[0]
        offset = data.qpos[3:6] - data.mocap_pos[0]
        over_bin = math.hypot(offset[0], offset[1]) < _BIN_RADIUS_M
        down = offset[2] < _BIN_HEIGHT_M - 2 * _BALL_RADIUS_M
        self._frames_in_bin = self._frames_in_bin + 1 if released and down and over_bin else 0
        success = self._frames_in_bin >= _SETTLE_FRAMES
        missed = bool(released and down and not over_bin)
        info = {"is_success": success, "outcome_fixed": released, "goal_offset": self._from_bin()}
        return self._observe(), float(success), success or missed, self._frame >= _MAX_FRAMES, info

    def _from_bin(self) -> Array:
        """The ball from the middle of the bin's mouth: beyond it, left of it, above it (m)."""
        x, y, z = self.data.qpos[3:6] - self.data.mocap_pos[0]
        cos, sin = math.cos(self._bearing), math.sin(self._bearing)
        return np.array([cos * x + sin * y, cos * y - sin * x, z - _BIN_HEIGHT_M], np.float32)

    def _observe(self) -> Array:
        since_cue_sec = (self._frame - self.cue_frame) / CONTROL_HZ
        task = [self._aperture, self._distance, self._bearing, since_cue_sec]
        return np.concatenate([self.data.qpos[:3], self.data.qvel[:3], task], dtype=np.float32)
