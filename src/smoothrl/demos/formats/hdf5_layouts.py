"""The layouts of HDF5 that other projects record, and what each says of itself."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from smoothrl.core.protocols import Message
from smoothrl.demos import rates
from smoothrl.demos.dataset import Controller, Dataset, library, listed, reading, refusal
from smoothrl.demos.formats.hdf5 import Hdf5File


def open_hdf5(path: Path) -> Dataset:
    with library("h5py", path).File(path, "r") as file:
        if "data" in file:
            return RobomimicFile(path, file, _numbered(file["data"], "demo"))
        if groups := _numbered(file, "traj"):
            return ManiSkillFile(path, file, groups)
        if groups := _numbered(file, "episode"):
            return MinariFile(path, file, groups)
        if "action" in file and "observations" in file:
            return AlohaFile(path, file, ["/"])
        raise refusal(
            path,
            f"it has {listed(list(file)) or 'nothing'}, which is not the layout of ALOHA, "
            "robomimic, ManiSkill or Minari; give a file in one of those",
        )


class AlohaFile(Hdf5File):
    """One episode, with action, observations/qpos and observations/images/CAMERA."""

    action_key = "action"
    observation_key = "observations"
    is_encoded_by_opencv = True
    is_one_episode = True
    usual_rate = 50.0

    def __init__(self, path: Path, file: Any, groups: Sequence[str]) -> None:
        super().__init__(path, file, groups)
        if "base_action" in file:  # Mobile ALOHA's, which its policies append
            left_out = "its 'base_action' is left out, since the robot has no dimensions for it"
            self.layouts = [
                self._layout(file, ["action"], doubt=left_out),
                self._layout(file, ["action", "base_action"]),
            ]

    def flat_states(self) -> list[list[tuple[str, ...]]]:
        """`qvel` and `effort` have the size of `qpos`, which is what ALOHA's policies read."""
        if "qpos" not in self.features:
            return super().flat_states()
        return [[("qpos",)]]


class RobomimicFile(Hdf5File):
    """data/demo_N/{obs/KEY, actions, rewards, states}, as LIBERO and Isaac Lab also write it."""

    def __init__(self, path: Path, file: Any, groups: Sequence[str]) -> None:
        super().__init__(path, file, groups)
        first = file[self._groups[0]]
        if "states" in first and "states" not in self.features and _is_array(first["states"]):
            self._add_features(first, "states")
        attributes = file["data"].attrs
        arguments = _json(attributes.get("env_args"))
        settings = arguments | (arguments.get("env_kwargs") or {})
        rates.take_stated(self, settings)
        simulation = settings.get("sim_args") or {}  # Isaac Lab's
        if simulation.get("dt") and simulation.get("decimation"):
            rate = 1 / (simulation["dt"] * simulation["decimation"])
            rates.take(self, rate, "sim_args")
        self.has_shaped_rewards = settings.get("reward_shaping") is True
        self._prompt = _json(attributes.get("problem_info")).get("language_instruction")
        self._take_controller(first, _robosuite_controller(settings.get("controller_configs")))
        if filters := list(file.get("mask", ())):
            self.doubt(f"its filters {listed(filters)} are not applied, so every episode is read")
        if attributes.get("macros_image_convention") == "opengl":
            self.doubt(
                "its pictures are upside down, as robosuite gives them, and are not turned; "
                "the robot must give them so too"
            )

    def flat_states(self) -> list[list[tuple[str, ...]]]:
        """`states` is the simulator's own, and so comes last."""
        keys = [key for key, feature in self.features.items() if not feature.is_camera]
        if "state" in keys or "states" not in keys:
            return super().flat_states()
        return [[(key,) for key in keys if key != "states"], [("states",)]]

    def _prompt_of(self, group: Any) -> str | None:
        return _json(group.attrs.get("ep_meta")).get("lang") or super()._prompt_of(group)

    def _take_controller(self, first: Any, controller: Controller | None) -> None:
        doubt = ""
        # Diffusion Policy's converter makes the actions absolute, and leaves the settings alone.
        if controller and controller.mode == "delta" and self.path.stem.endswith("_abs"):
            doubt = f"it says {controller.said}, but its name makes its actions absolute"
            controller = Controller("position", "'_abs' in its name")
        self.layouts = [self._layout(first, ["actions"], controller, doubt)]
        if "actions_abs" in first:
            absolute = Controller("position", "'actions_abs'")
            self.layouts.append(self._layout(first, ["actions_abs"], absolute))


class ManiSkillFile(Hdf5File):
    """traj_N/{obs, actions, success}, with its settings in a JSON file of the same name."""

    usual_rate = 20.0

    def __init__(self, path: Path, file: Any, groups: Sequence[str]) -> None:
        super().__init__(path, file, groups)
        if not self.features:
            raise refusal(
                path,
                "it has no observations, as ManiSkill's downloads have none; make a file that has "
                "with `python -m mani_skill.trajectory.replay_trajectory --save-traj -o MODE`",
            )
        beside = path.with_suffix(".json")
        if not beside.is_file():
            return
        with reading(beside):
            settings = json.loads(beside.read_bytes())["env_info"]["env_kwargs"]
            rates.take_stated(self, settings.get("sim_config") or {})
            if name := settings.get("control_mode"):
                first = file[self._groups[0]]
                self.layouts = [self._layout(first, ["actions"], _maniskill_controller(name))]


class MinariFile(Hdf5File):
    """episode_N/{observations, actions, rewards, infos}."""

    observation_key = "observations"


def _robosuite_controller(settings: Any) -> Controller | None:
    if isinstance(settings, list):  # one for each robot
        settings = settings[0]
    if not isinstance(settings, dict):
        return None
    if parts := settings.get("body_parts"):  # from robosuite 1.5 on
        arms = parts.get("arms", parts)
        return _robosuite_controller(arms.get("right") or arms.get("left"))
    if settings.get("type") == "JOINT_VELOCITY":
        return Controller("velocity", "type: JOINT_VELOCITY")
    if kind := settings.get("input_type"):
        return Controller("delta" if kind == "delta" else "position", f"input_type: {kind}")
    if settings.get("control_delta") is False:
        return Controller("position", "control_delta: false")
    if settings.get("control_delta"):
        return Controller("delta", "control_delta: true")
    if settings.get("type") in ("JOINT_POSITION", "IK_POSE"):  # which take only deltas
        return Controller("delta", f"type: {settings['type']}")
    return None


def _maniskill_controller(name: str) -> Controller | None:
    said = f"control_mode: {name}"
    if "delta" in name:
        return Controller("delta", said)
    if name.endswith("joint_vel"):
        return Controller("velocity", said)
    if name.endswith(("_pos", "_pose")):
        return Controller("position", said)
    return None


def _numbered(group: Any, stem: str) -> list[str]:
    """The places of its members STEM_N, in order."""
    names = [name for name in group if re.fullmatch(rf"{stem}_\d+", name)]
    names.sort(key=lambda name: int(name.rpartition("_")[2]))
    return [f"{group.name.rstrip('/')}/{name}" for name in names]


def _is_array(member: Any) -> bool:
    return hasattr(member, "shape")


def _json(text: Any) -> Message:
    return dict(json.loads(text or "{}"))
