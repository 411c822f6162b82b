"""What a release stored must open in every later one. A sample is added, and never changed."""

import shutil

import pytest

import smoothrl
from helpers import REACH, TESTS
from smoothrl.judge.classifier import Classifier
from smoothrl.store.recordings import Recordings
from smoothrl.store.run_folder import RunFolder

HERE = {"python_path": [str(REACH.parent)]}


@pytest.fixture(params=sorted(path.name for path in (TESTS / "samples").glob("format-*")))
def run(request, tmp_path):
    return RunFolder.open(shutil.copytree(TESTS / "samples" / request.param, tmp_path / "run"))


def test_its_recordings_open_whole(run):
    for digest in run.training.digests():
        episode = run.training.read(digest.index)
        assert len(episode.frames) == digest.ticks == 30
        assert episode.decisions[0].observation["state"].shape == (5,)
    assert len(run.training) == 3


def test_its_head_does_what_it_did(run):
    (recorded,) = run.evaluation(1).digests()
    again = smoothrl.evaluate(run.path, config=HERE, progress=False)["return"]
    assert again == pytest.approx(recorded.env_return, rel=1e-5)
    assert again != pytest.approx(run.evaluation(0).digests()[0].env_return, rel=1e-4)


def test_it_resumes_from_its_checkpoint(run):
    config = {**HERE, "train": {"episodes": 2}}
    summary = smoothrl.improve(config=config, resume=run.path, progress=False)
    assert (summary["episodes"], summary["final"]["version"]) == (4, 2)


def test_a_scored_recording_opens_and_its_classifier_says_what_it_said():
    folder = TESTS / "samples" / "reward-1"
    recordings = Recordings(folder, lambda _: None)
    episode, score = recordings.read(0), recordings.score(0)
    assert (score.episode, score.success) == (episode.started_unix_ns, True)
    classifier = Classifier.load(folder / "classifier.safetensors")
    assert classifier(episode.pictures) == pytest.approx(score.probability, abs=1e-3)
