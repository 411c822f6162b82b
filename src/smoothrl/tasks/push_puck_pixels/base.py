"""The frozen base of `push-puck-pixels`: a flow-matching policy, cloned by recipe.py."""

from pathlib import Path

from smoothrl.tasks.camera_flow import CameraFlowPolicy
from smoothrl.tasks.push_puck_pixels.env import CAMERAS, IMAGE_SIZE, JOINTS

WEIGHTS = Path(__file__).with_name("base.safetensors")


class PushPuckPixelsBase(CameraFlowPolicy):
    """The camera flow policy with this task's weights."""

    def __init__(self) -> None:
        super().__init__(WEIGHTS, CAMERAS)
        picture = {"shape": (IMAGE_SIZE, IMAGE_SIZE, 3), "dtype": "uint8"}
        inputs = {"state": {"shape": (JOINTS,)}, **dict.fromkeys(CAMERAS, picture)}
        self.metadata = {"inputs": inputs}
