"""`logging.max_disk_gb` on embeddings and on a spool. test_viewers.py has a run's images."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from fakes import Counter, Labeller
from helpers import TESTS, fake_settings
from smoothrl.perception import token
from smoothrl.storage.disk_budget import DiskBudget, SpoolBudget
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.spool import Spool, new_key


class Noisy(Labeller):
    def infer(self, obs):
        return super().infer(obs) | {"embeddings": np.random.normal(3, 1, (16, 256))}


class Long(Counter):
    def step(self, action):
        observation, *_ = super().step(action)
        return observation, 0.0, self.frame == 60, False, {"is_success": True}


def size_of(recordings):
    return sum(path.stat().st_size for path in recordings.folder.glob("*.mcap"))


@pytest.mark.parametrize("token_size", [4, 0])
def test_embeddings_past_the_budget_give_the_same_tokens_and_can_be_relearned(token_size):
    config = fake_settings(
        train={"token_size": token_size}, eval={"episodes": 0}, timing={"budget": 1}
    )
    smoothrl.improve(Long, Noisy, config, out="run", progress=False)
    run = RunFolder.open(Path("run"))
    whole = run.training.read(3)
    size = size_of(run.training)
    with DiskBudget(run, 1e-9, False, [].append) as budget:
        budget.enforce()
    assert size_of(run.training) < size / 2
    if token_size:
        encoder = run.registry().load(1).tensors
        for old, new in zip(whole.decisions, run.training.read(3).decisions, strict=True):
            tokens = [token.encode(encoder, each.embeddings) for each in (old, new)]
            np.testing.assert_allclose(*tokens, atol=1e-4)
    stated = {"train": {"token_size": 4}}
    assert smoothrl.relearn("run", Noisy, stated, out="again", progress=False)["episodes"] == 4
    assert size_of(RunFolder(Path("again")).training) < size / 2


def test_a_spool_loses_its_oldest_images_and_keeps_what_its_learner_reads():
    folder = RunFolder(Path(shutil.copytree(TESTS / "samples" / "sees-3", "agent")))
    whole = folder.training.read(0)
    summary = folder.training.summary(0)
    shutil.rmtree("agent/recordings")
    noise = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    whole.frames[1].observation = {"image": noise}
    whole.pictures = {"image": noise}
    for _ in range(3):
        key = new_key()
        folder.training.add(replace(whole, index=key), replace(summary, index=key))
    pending = Spool(folder).pending()
    limit = size_of(folder.training) - 1000
    said = []
    SpoolBudget(folder, limit / 1e9, said.append).enforce(pending)
    assert size_of(folder.training) <= limit
    kept = [read_episode(spooled.path) for spooled in pending]
    assert [episode.has_lost_images for episode in kept] == [True, False, False]
    np.testing.assert_equal(kept[0].pictures, whole.pictures)
    np.testing.assert_equal(kept[0].frames[1].reduced, whole.frames[1].reduced)
    assert kept[0].frames[1].reduced
    assert len(said) == 1
