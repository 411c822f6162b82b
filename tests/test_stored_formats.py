"""What a release stored must open in every later one. A sample is added, and never changed."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from camera_fakes import write_demos
from helpers import REACH, SUPPORT, TESTS
from smoothrl.config.settings import dumped, merge, read_file
from smoothrl.fleet.agent.assignments import AssignmentQueue
from smoothrl.rewards.classifier import Classifier
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.spool import Spool
from smoothrl.workflows.agent import _last_run
from smoothrl.workflows.options import RunOptions
from smoothrl.workflows.recorded import config_for
from smoothrl.workflows.sweep import run_sweep

HERE = {"python_path": [str(REACH.parent)]}
SECOND_RELEASE = TESTS / "samples" / "release-2"


@pytest.fixture(params=sorted(path.name for path in (TESTS / "samples").glob("format-*")))
def run(request, tmp_path):
    return RunFolder.open(shutil.copytree(TESTS / "samples" / request.param, tmp_path / "run"))


def test_its_recordings_open_whole(run):
    for summary in run.training.summaries():
        episode = run.training.read(summary.index)
        assert len(episode.frames) == summary.ticks == 30
        assert episode.decisions[0].observation["state"].shape == (5,)
    assert len(run.training) == 3


def test_its_head_does_what_it_did(run):
    (recorded,) = run.evaluation(1).summaries()
    again = smoothrl.evaluate(run.path, config=HERE, progress=False)["return"]
    assert again == pytest.approx(recorded.env_return, rel=1e-5)
    assert again != pytest.approx(run.evaluation(0).summaries()[0].env_return, rel=1e-4)


def test_its_head_keeps_having_no_limit_on_what_corrections_add_up_to(run):
    assert run.read_settings()["safety"]["max_drift"] is None


def test_what_is_relearned_or_fine_tuned_from_it_has_that_limit_unless_it_was_turned_off(run):
    def limit():
        return config_for([run], RunOptions(None, [HERE]), ()).safety.max_drift

    assert limit() == 1
    run.config_file.write_text(dumped(run.read_settings()))
    assert limit() is None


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
    probability = classifier.refit.judge(classifier.see(episode.pictures, episode.last_state()))[0]
    assert probability == pytest.approx(score.probability, abs=1e-3)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_run_from_scratch_does_what_it_did_and_resumes(algorithm, tmp_path):
    run = RunFolder.open(shutil.copytree(TESTS / "samples" / f"{algorithm}-1", tmp_path / "run"))
    here, version = {"python_path": [str(SUPPORT)]}, run.registry().current
    assert version == 1
    smoothrl.evaluate(run.path, config=here, progress=False)
    again, recorded = (s.read(0) for s in (run.all_recordings()[1], run.evaluation(version)))
    np.testing.assert_allclose(*([f.executed for f in e.frames] for e in (again, recorded)), 1e-5)
    longer = {**here, "train": {"episodes": 8}}
    assert smoothrl.improve(config=longer, resume=run.path)["final"]["version"] > version


def test_a_head_that_sees_does_what_it_did_and_resumes(tmp_path):
    run = RunFolder.open(shutil.copytree(TESTS / "samples" / "sees-3", tmp_path / "run"))
    here, version = {"python_path": [str(SUPPORT)]}, run.registry().current
    recorded = run.evaluation(version).read(0)
    assert all(frame.reduced["top"].any() and frame.pull.any() for frame in recorded.frames)
    smoothrl.evaluate(run.path, config=here, progress=False)
    again = run.all_recordings()[1].read(0)
    executed = ([frame.executed for frame in episode.frames] for episode in (again, recorded))
    np.testing.assert_allclose(*executed, atol=1e-3)
    longer = {**here, "train": {"episodes": 2, "demos": [write_demos("demos", count=12)]}}
    assert smoothrl.improve(config=longer, resume=run.path)["final"]["version"] > version


def test_an_exported_head_an_agents_spool_and_a_sweep_open(tmp_path):
    samples = shutil.copytree(TESTS / "samples" / "deployed-1", tmp_path / "copy")
    assert smoothrl.evaluate(samples / "head", config=HERE, progress=False)["version"] == 1

    place = samples / "agent"
    folder = RunFolder.open(place / _last_run(place, "ws://127.0.0.1:20001"))
    assert folder.registry().load(folder.registry().current)
    (spooled,) = Spool(folder).pending()
    assert len(read_episode(spooled.path).frames) == spooled.summary.ticks
    (queue := AssignmentQueue(folder.path, 1, False)).write_own()
    assert queue.release(lambda _: True)[0].is_own

    assert run_sweep([], samples / "sweep", 1, 0, None)["rows"] == []


@pytest.mark.parametrize("folder", ["run", "head"])
def test_the_second_releases_run_and_its_exported_head_send_the_commands_that_they_did(folder):
    recorded = RunFolder.open(SECOND_RELEASE / "run").evaluation(2).read(0)
    assert any((frame.executed != frame.reference).any() for frame in recorded.frames)
    copy = RunFolder.open(shutil.copytree(SECOND_RELEASE / folder, Path(folder)))
    assert smoothrl.evaluate(copy.path, config=HERE, progress=False)["version"] == 2
    (trials,) = [each for each in copy.all_recordings() if each.folder.name.startswith("eval")]
    np.testing.assert_allclose(
        [frame.executed for frame in trials.read(0).frames],
        [frame.executed for frame in recorded.frames],
        atol=1e-6,
    )


def test_the_second_releases_run_resumes_alike_from_its_saved_replay_and_from_its_recordings():
    runs = [RunFolder.open(shutil.copytree(SECOND_RELEASE / "run", Path(name))) for name in "ab"]
    runs[1].replay_file.unlink()
    longer = {**HERE, "train": {"episodes": 3}}
    for run in runs:
        assert smoothrl.improve(config=longer, resume=run.path, progress=False)["episodes"] == 5
    one, other = (run.registry() for run in runs)
    np.testing.assert_equal(one.load(3).tensors, other.load(3).tensors)
    assert one.record(3)["updates"] == one.record(2)["updates"] + 40
    assert (one.load(3).tensors["layers.1.bias"] != one.load(2).tensors["layers.1.bias"]).any()


def test_a_run_of_the_first_release_starts_a_run_of_the_default_algorithm(tmp_path):
    earlier = shutil.copytree(TESTS / "samples" / "format-1", tmp_path / "earlier")
    train = {"start_from": str(earlier), "warmup_episodes": 3, "episodes": 1}
    config = merge(read_file(REACH), {**HERE, "train": train, "eval": {"episodes": 1}})
    summary = smoothrl.improve(config=config, progress=False)
    assert (summary["episodes"], summary["training"]["trials"]) == (4, 1)
    assert RunFolder(Path(summary["folder"])).registry().load(1).spec.algorithm == "residual"
