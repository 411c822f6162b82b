"""Parts that say what their process was given, and what it got done."""

import json
import os
from pathlib import Path

import numpy as np

from fakes import Counter, Labeller


def note_gpus(device):
    given = [os.environ.get("SMOOTHRL_ROLE"), os.environ.get("CUDA_VISIBLE_DEVICES"), device]
    with Path(os.environ["GPU_NOTES"]).open("a") as file:
        file.write(json.dumps(given) + "\n")


class NotingBase(Labeller):
    def __init__(self, device="auto"):
        super().__init__()
        note_gpus(device)


class NotingRobot(Counter):
    def __init__(self, device=None):
        super().__init__()
        note_gpus(device)


class Finishing(Counter):
    """Its journal has a line for each episode that has run to its end."""

    def observe(self):
        return np.array([0, self.frame], np.float32)  # a restart leaves no trace

    def note(self, call):
        if call == "step" and self.frame + 1 == self.frames:
            super().note("finished")
