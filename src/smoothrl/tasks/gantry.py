"""Cartesian hands on stiff servos, for the tasks of precision."""

import gymnasium
import mujoco
import numpy as np

from smoothrl.core.protocols import Array
from smoothrl.tasks.camera import Scene
from smoothrl.tasks.scripted import CONTROL_HZ

_SUBSTEPS = 16  # of the physics, in a frame
_RAMP = np.arange(1, _SUBSTEPS + 1)[:, None] / _SUBSTEPS  # the share of a new target at each
_STIFFNESS = 2000.0  # N/m


def hand(name: str, position: str, parts: str) -> str:
    """A body on three sliding joints, as XML."""
    joints = "".join(
        f'<joint name="{name}_{axis}" type="slide" axis="{direction}"/>'
        for axis, direction in zip("xyz", ("1 0 0", "0 1 0", "0 0 1"), strict=True)
    )
    return f'<body name="{name}" pos="{position}">{joints}{parts}</body>'


class GantryEnv(Scene):
    """Actions are each hand's x, y and z from its start (m), which stiff servos follow."""

    def __init__(self, world: str, hands: list[str], sensed: list[str], render_mode: str | None):
        servos = "".join(f'<position joint="{name}_{axis}"/>' for name in hands for axis in "xyz")
        xml = f"""
        <mujoco>
          <compiler angle="radian"/>
          <option timestep="{1 / CONTROL_HZ / _SUBSTEPS}" integrator="implicitfast"
                  gravity="0 0 0"/>
          <visual><map znear="0.005"/></visual>
          <default>
            <geom contype="0" conaffinity="0" rgba=".35 .4 .5 1" solref="0.005 1"
                  solimp="0.98 0.999 0.0002" friction="0.2"/>
            <joint armature="0.5"/>
            <position kp="{_STIFFNESS}" kv="70"/>
          </default>
          <worldbody><light pos="0 -1 2" dir="0 0.4 -1" castshadow="false"/>{world}</worldbody>
          <actuator>{servos}</actuator>
        </mujoco>"""
        super().__init__(xml, render_mode)
        self.action_space = gymnasium.spaces.Box(-0.2, 0.2, (3 * len(hands),), np.float32)
        axes = [f"{name}_{axis}" for name in hands for axis in "xyz"]
        state = [*axes, *(f"{axis}_speed" for axis in axes), *sensed, "since_cue"]
        self.observation_space = gymnasium.spaces.Box(-1e3, 1e3, (len(state),), np.float32)
        self.declare(axes, ["m"], state)

    def _restart(self, cue_frame: int) -> None:
        mujoco.mj_resetData(self.model, self.data)
        self._frame = 0
        self._cue_frame = cue_frame
        self._force = np.zeros(self.model.nv)  # of contact on each joint, over the last frame

    def _move(self, action: Array) -> None:
        """Like a real servo, the drive interpolates from its last target to the new one."""
        ctrl = self.data.ctrl
        self._force = np.zeros(self.model.nv)
        for target in ctrl + _RAMP * (action - ctrl):
            ctrl[:] = target
            mujoco.mj_step(self.model, self.data)
            self._force += self.data.qfrc_constraint / _SUBSTEPS
        self._frame += 1

    @property
    def _since_cue_sec(self) -> float:
        return (self._frame - self._cue_frame) / CONTROL_HZ
