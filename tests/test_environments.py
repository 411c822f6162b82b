"""Other projects' environments, each with a config alone: make test-environments"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import ROOT, SUPPORT
from smoothrl.config.settings import merge
from smoothrl.storage.run_folder import RunFolder

pytestmark = pytest.mark.environments

PYTHON = ROOT / os.environ.get("LEARNED_VENV", ".venv-learned") / "bin" / "python"
SHORT = {
    "environment": {"sim": True, "max_frames": 12},
    "model": {"path": "foreign:Still", "encoder": "pixels", "encoder_size": 4},
    "timing": {"budget": 3},
    "train": {"warmup_episodes": 2, "episodes": 1, "critic_warmup_updates": 2},
    "eval": {"episodes": 1},
    "python_path": [str(SUPPORT)],
}
BOTH, SEEN = ["base", "head"], ["base", "encoder"]
PIXELS = {"obs_type": "pixels_agent_pos"}
ALOHA = {"name": "gym_aloha:gym_aloha/AlohaTransferCube-v0", "kwargs": PIXELS}
HIL = {"name": "gym_hil:gym_hil/PandaPickCubeBase-v0", "action_mode": "delta"}
CASES = {
    "gym-hil": (
        HIL | {"kwargs": {"image_obs": True}, "success_key": "succeed"},
        {"size": 7},
        {"agent_pos": BOTH, "pixels.front": SEEN, "pixels.wrist": SEEN},
    ),
    "gym-aloha": (
        ALOHA | {"action_low": -3.2, "action_high": 3.2},
        {"size": 14, "key": "agent_pos"},
        {"agent_pos": BOTH, "pixels.top": SEEN},
    ),
    "gym-pusht": (
        {"name": "gym_pusht:gym_pusht/PushT-v0", "kwargs": PIXELS},
        {"size": 2, "key": "agent_pos"},
        {"agent_pos": BOTH, "pixels": SEEN},
    ),
    "Fetch": (
        {"name": "gymnasium_robotics:FetchPickAndPlace-v4", "action_mode": "delta"},
        {"size": 4},
        dict.fromkeys(("achieved_goal", "desired_goal", "observation"), BOTH),
    ),
}


def run(command, environment, base):
    if not PYTHON.exists():
        pytest.skip("make test-environments installs these")
    config = merge(SHORT, {"environment": environment, "model": {"kwargs": base}})
    Path("config.yaml").write_text(json.dumps(config))
    arguments = [PYTHON, "-m", "smoothrl", *command.split(), "--config", "config.yaml", "--json"]
    return subprocess.run(
        arguments, capture_output=True, text=True, env=os.environ | {"MUJOCO_GL": "osmesa"}
    )


@pytest.mark.parametrize("name", CASES)
def test_it_is_checked_and_trained_with_a_config_alone(name):
    environment, base, readers = CASES[name]
    checked = run("check", environment, base)
    assert checked.returncode == 0, checked.stderr
    assert json.loads(checked.stdout)["readers"] == readers
    trained = run("train --out run", environment, base)
    assert (trained.returncode, "warning:" in trained.stderr) == (0, False), trained.stderr
    final = json.loads(trained.stdout)["final"]
    assert (final["version"], final["judged"]) == (1, 1)
    episode = RunFolder(Path("run")).evaluation(0).read(0)
    if key := base.get("key"):  # nothing has clipped the pose that the base asked for
        np.testing.assert_allclose(
            episode.frames[0].executed, episode.decisions[0].observation[key], atol=1e-4
        )


def test_aloha_is_said_to_take_more_than_it_declares_before_anything_moves():
    checked = run("check", ALOHA, CASES["gym-aloha"][1])
    assert checked.returncode == 2 and "environment.action_low" in checked.stderr
    assert "the robot declares -1 to 1" in run("train", ALOHA, CASES["gym-aloha"][1]).stderr


def test_gym_hils_success_key_is_pointed_out():
    assert "its keys were succeed" in run("train", HIL, {"size": 7}).stderr
