"""The dataset and the checkpoint that a project starts from."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from smoothrl import demos
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.demos.dataset import Dataset
from smoothrl.perception.images import Pixels, to_hwc
from smoothrl.workflows.checking.origins import robot_type_of
from smoothrl.workflows.init.choices import Choices

STATE = "observation.state"
CAMERA = "observation.images."  # begins the name of each

_MOST_STARTS = 20  # pictures of a camera: enough to show its usual view
_HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w.-]+")
# Where lerobot-train leaves a policy, below each folder that a user may take for the checkpoint.
_POLICY_FOLDERS = (
    ".",
    "pretrained_model",
    "checkpoints/last/pretrained_model",
    "last/pretrained_model",
)


@dataclass(frozen=True)
class Recorded:
    """What a LeRobot dataset says, in its own order of joints."""

    dataset: Dataset
    rate: float
    robot_type: str | None
    states: Array  # (N, S): every frame's
    prompts: list[str]  # the commonest first
    cameras: dict[str, tuple[int, int]]  # by the robot's name for each, its height and width

    def starts(self, camera: str) -> list[Pixels]:
        """That camera's first picture of some episodes, spread over the dataset."""
        key = CAMERA + camera
        episodes = list(self.dataset.episodes([], [key]))
        every = max(1, len(episodes) // _MOST_STARTS)
        return [next(episode.cameras[key]([0])) for episode in episodes[::every]]


def read_dataset(path: str) -> Recorded:
    demos.check_files([path])
    dataset = demos.open_datasets([path])[0]
    if STATE not in dataset.features or dataset.rate is None:
        raise InputError(
            f"--dataset: {path} is not a LeRobot dataset with '{STATE}'; give the one that the "
            "checkpoint was trained on, or leave out --dataset for a project to fill in"
        )
    episodes = list(dataset.episodes([STATE], []))
    prompts = Counter(episode.prompt for episode in episodes if episode.prompt)
    shapes = {
        key.removeprefix(CAMERA): to_hwc(np.broadcast_to(np.uint8(0), feature.shape)).shape
        for key, feature in dataset.features.items()
        if feature.is_camera and key.startswith(CAMERA)
    }
    return Recorded(
        dataset=dataset,
        rate=dataset.rate,
        robot_type=robot_type_of(dataset.path),
        states=np.concatenate([episode.arrays[STATE] for episode in episodes]),
        prompts=[prompt for prompt, _ in prompts.most_common()],
        cameras={name: shape[:2] for name, shape in shapes.items() if not name.endswith("_depth")},
    )


def choose_from_dataset(choices: Choices, recorded: Recorded) -> None:
    prompts = recorded.prompts
    if len(prompts) > 1 and not choices.is_stated("environment.prompt"):
        source = "the dataset's tasks; if they are one task, state environment.prompt to init"
        choices.set("environment.tasks", prompts, source)
    elif prompts:
        choices.set("environment.prompt", prompts[0], "the dataset's task")
    choices.set("timing.control_hz", whole_if_it_is(recorded.rate), "the dataset's rate")
    choices.set("train.demos", [str(recorded.dataset.path)], "--dataset")


def choose_checkpoint(choices: Choices, given: str) -> None:
    folder = Path(os.path.expanduser(given))
    for inner in _POLICY_FOLDERS:
        if (folder / inner / "config.json").is_file():
            # `last` is a link, which further training would point at other weights.
            choices.set("model.path", str((folder / inner).resolve()), "--checkpoint")
            return
    if folder.exists():
        raise InputError(
            f"--checkpoint: {given} has no LeRobot policy; give the output folder of "
            "lerobot-train, or a pretrained_model folder in it"
        )
    if not _HUB_NAME.fullmatch(given) or folder.parent.exists():
        raise InputError(
            f"--checkpoint: there is no folder {given}; give the output folder of lerobot-train, "
            "or a policy's name on the Hub"
        )
    choices.set("model.path", given, "--checkpoint")
    choices.set("model.inference_backend", "lerobot", "no folder has that name, so it is the Hub's")


def whole_if_it_is(number: float) -> float:
    """So that a config says 30, and not 30.0."""
    return int(number) if number.is_integer() else number
