"""The first guide's afternoon, in real time, on a simulated SO-101 under LeRobot's own class."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.harness import child
from helpers import ROOT
from smoothrl.config.settings import read_file
from smoothrl.storage.run_folder import RunFolder

pytestmark = pytest.mark.lerobot

# The benchmark has the whole length. A plan in minutes would depend on the machine's speed.
SHORT = ["train.warmup_episodes=4", "train.episodes=2", "eval.episodes=2"]
SLIPS = 0.3  # so that even this short a sitting has a verdict to correct


@pytest.fixture
def desk(monkeypatch, tmp_path):
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    monkeypatch.setenv("LP_NUM_THREADS", "0")
    from benchmarks.afternoon.desk import Desk

    subprocess.run(child.command("afternoon.prepare:prepare"), cwd=ROOT, check=True)
    return Desk(tmp_path)


def test_three_commands_and_the_keys_lead_from_a_dataset_to_a_deployed_policy(desk):
    printed = desk.init()
    config = Path("cube", "config.yaml")
    assert printed[-1] == f"next: smoothrl train --config {config}"
    written = (desk.folder / config).read_bytes()
    assert read_file(desk.folder / config)["environment"]["sim"] is False

    train = ["train", "--config", str(config), "--out", "run", *SHORT]
    operator = desk.attend(*train, seed=3, slips=SLIPS)
    run = RunFolder.open(desk.folder / "run")
    summary = json.loads((run.path / "summary.json").read_text())
    assert summary["status"] == "done"
    assert operator.halts == []
    check_training(run, [each for each in operator.episodes if each.kind == "episode"])
    trials = [each for each in operator.episodes if each.kind == "trial"]
    assert len(trials) == 4
    assert all(each.is_asked for each in trials)

    before = set(run.path.glob("recordings/*"))
    operator = desk.attend("run", "run", "--episodes", "2", seed=2)
    (deployment,) = set(run.path.glob("recordings/*")) - before
    deployed = run.recordings(deployment.name).summaries()
    assert [row.version for row in deployed] == [summary["deployed"]] * 2
    assert [row.success for row in deployed] == [each.is_success for each in operator.episodes]
    assert (desk.folder / config).read_bytes() == written


def check_training(run, witnessed):
    rows = run.training.summaries()
    assert [row.success for row in rows] == [each.verdict for each in witnessed]
    assert any(each.is_corrected for each in witnessed)
    assert len(rows) == 6
    assert all(row.detected is not None for row in rows)

    # Each episode ends over the bin, some 35 degrees from where the next one must start.
    ends = np.array([run.training.read(row.index).last_state() for row in rows])
    starts = np.array([run.training.read(row.index).frames[0].state for row in rows])
    assert np.ptp(starts, axis=0).max() < 3
    assert np.median(np.abs(ends - starts).max(axis=1)) > 20
    assert starts.shape[1] == 6  # the joints, and nothing of the cube
