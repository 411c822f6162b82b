"""A three-joint servo arm lobs a ball, 4 cm across, into a bin 8 cm across."""

from typing import Any

import gymnasium
import mujoco
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.camera import Scene
from smoothrl.tasks.throwing import BALL_RADIUS_M, BEARING_RAD, DISTANCE_M, XML_DEFAULTS, Bin, walls

CONTROL_HZ = 30
CUE_FRAMES = (12, 23)  # the swing starts at one of these, which covers any chunk phase
READY_POSE = (0.0, -0.9, 0.2, 0.0)

_JOINTS = ("yaw", "shoulder", "elbow")
STATE_NAMES = [*_JOINTS, *(f"{joint}_speed" for joint in _JOINTS), "aperture"]
STATE_NAMES += ["bin_distance", "bin_bearing", "since_cue"]

_SUBSTEPS = 20  # of the physics, in a frame
_RAMP = np.arange(1, _SUBSTEPS + 1)[:, None] / _SUBSTEPS  # the share of a new target at each
_OPEN = 0.5  # the aperture at which the fingers lose the ball
_GRIPPER_LAG_SEC = 0.02
_MAX_FRAMES = 90


def _scene() -> str:
    return f"""
    <mujoco model="throw">
      <compiler angle="radian"/>
      <option timestep="{1 / CONTROL_HZ / _SUBSTEPS}" integrator="implicitfast"/>
      <default>
        {XML_DEFAULTS}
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
          <geom class="solid" conaffinity="1" size="{BALL_RADIUS_M}" mass="0.03"
                rgba=".8 .1 .1 1"/>
        </body>
        <body name="bin" mocap="true" pos="1.2 0 0">{walls()}</body>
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
        self._bin = Bin(start["distance"], start["bearing"])
        self.cue_frame = int(start["cue_frame"])
        self._frame = 0
        self._target = np.array(READY_POSE)
        self._aperture = 0.0

        data = self.data
        mujoco.mj_resetData(self.model, data)
        data.qpos[:3] = READY_POSE[:3]
        data.mocap_pos[0] = self._bin.position
        mujoco.mj_kinematics(self.model, data)
        data.qpos[3:6] = data.body("hand").xpos
        data.qpos[6:10] = data.body("hand").xquat
        mujoco.mj_forward(self.model, data)
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        data = self.data
        # Like a real servo, the drive interpolates from its last target to the new one.
        targets = self._target + _RAMP * (action - self._target)
        ctrl = data.ctrl
        closing = self.model.opt.timestep / _GRIPPER_LAG_SEC
        for joints, gripper in zip(targets[:, :3], targets[:, 3].tolist(), strict=True):
            ctrl[:] = joints
            self._aperture += (gripper - self._aperture) * closing
            if self._aperture > _OPEN:
                data.eq_active[0] = 0
            mujoco.mj_step(self.model, data)
        self._target = np.array(action, float)
        self._frame += 1

        is_over, info = self._bin.judge(data.qpos[3:6], not data.eq_active[0])
        return self._observe(), float(info["is_success"]), is_over, self._frame >= _MAX_FRAMES, info

    def _observe(self) -> Array:
        since_cue_sec = (self._frame - self.cue_frame) / CONTROL_HZ
        task = [self._aperture, self._bin.distance, self._bin.bearing, since_cue_sec]
        return np.concatenate([self.data.qpos[:3], self.data.qvel[:3], task], dtype=np.float32)
