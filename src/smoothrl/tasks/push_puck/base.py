"""The frozen base of `push-puck`: a flow-matching policy, cloned by recipe.py."""

from pathlib import Path

from smoothrl.tasks.flow import FlowPolicy

WEIGHTS = Path(__file__).with_name("base.safetensors")


class PushPuckBase(FlowPolicy):
    """The flow policy with this task's weights."""

    def __init__(self) -> None:
        super().__init__(WEIGHTS)
        self.metadata |= {"inputs": {"state": {"shape": (6,)}}}
