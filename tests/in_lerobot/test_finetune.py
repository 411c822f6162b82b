"""Fine-tuning LeRobot's policies, each into a checkpoint that LeRobot's own loop runs."""

from pathlib import Path

import numpy as np
import pytest
from in_lerobot.checkpoints import TASK, Reference, frame
from in_lerobot.test_history import Arm, settings
from in_lerobot.test_policies import POLICIES

import smoothrl
from helpers import files_in
from smoothrl.config.settings import merge

pytestmark = pytest.mark.lerobot


class Lucky(Arm):
    def step(self, action):
        return *super().step(action)[:4], {"is_success": True}


def recorded(path, every_frame=True):
    own = {"environment": {"prompt": TASK}, "logging": {"all_observations": every_frame}}
    config = merge(settings(path, budget=2), own | {"eval": {"episodes": 0}})
    smoothrl.improve(Lucky(), config=config, out="run", progress=False)
    return "run"


@pytest.mark.parametrize(
    ("kind", "lora"),
    [
        *((kind, 0) for kind in POLICIES if kind not in ("gaussian_actor", "tdmpc", "vla_jepa")),
        *((kind, 4) for kind in ("act", "smolvla", "pi05")),
    ],
)
def test_the_new_checkpoint_acts_differently_and_the_old_one_is_kept(checkpoints, kind, lora):
    path, (reads, rows) = checkpoints.saved(kind), POLICIES[kind]
    before = files_in(path)
    smoothrl.finetune(recorded(path), out="new", steps=3, batch_size=4, lr=1e-3, lora=lora)
    assert files_in(path) == before
    frames = [frame(i) for i in range(reads)]
    old, new = (Reference(folder).chunk(frames, rows) for folder in (path, "new/base"))
    assert np.isfinite(new).all()
    assert not np.allclose(old, new)
    assert smoothrl.evaluate("new", Lucky(), episodes=1, progress=False)["version"] == 1


def test_a_policy_that_reads_earlier_frames_needs_them_recorded(checkpoints):
    run = recorded(checkpoints.saved("diffusion"), every_frame=False)
    with pytest.raises(smoothrl.InputError, match=r"logging\.all_observations=true"):
        smoothrl.finetune(run, out="new")
    assert not Path("new").exists()


def test_one_that_does_not_imitate_is_refused(checkpoints):
    with pytest.raises(smoothrl.InputError, match="tdmpc does not learn by imitation"):
        smoothrl.finetune(recorded(checkpoints.saved("tdmpc")), out="new")
