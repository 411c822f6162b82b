"""Verdicts that are changed after their episode has ended."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from helpers import TESTS, Bench, cli, fake_settings, wait_until
from live import HARDWARE, Live
from smoothrl.core.errors import RequestError
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.report.marking import mark_in_folder
from smoothrl.records import events
from smoothrl.records.episode import Episode
from smoothrl.records.signals import LateVerdict, RunCommand
from smoothrl.run.commands import CommandState
from smoothrl.run.head_selector import EpisodeReview, HeadSelector
from smoothrl.storage.marks import Marks, new_mark
from smoothrl.storage.mcap_episode import read_episode
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.examples import _episodes
from smoothrl.training.trainer import Trainer


def train(out, episodes=4, **train):
    robot = {"name": "verdict_fakes:Touchy", "kwargs": {"alone": 1, "pushed": 1}}
    config = fake_settings(
        environment=robot,
        model={"path": "verdict_fakes:Still", "encoder": "none"},
        train={"episodes": episodes, **train},
        eval={"episodes": 0},
    )
    smoothrl.improve(config=config, out=out, progress=False)
    return RunFolder(Path(out))


class Desk:
    """An operator's keys, and a robot that has just been told that its episode 7 succeeded."""

    def __init__(self, recordings="train"):
        self.events = []
        self.commands = CommandState(Bench().config, self.events.append, can_wait=True)
        self.episode = Episode(7, 0, 0, 0, frames=[None])
        self.commands.enter("judging")
        self.press("success")
        self.commands.conclude(self.episode, recordings)

    def press(self, verdict):
        self.commands.give(RunCommand("verdict", verdict=verdict))

    def late(self):
        return [(e.index, e.verdict) for e in self.events if isinstance(e, LateVerdict)]

    def marks_the_next(self):
        return self.commands.apply_verdict(Episode(8, 0, 0, 0))


@pytest.mark.parametrize("activity", ["between", "waiting", "resting", "resetting", "running"])
def test_a_second_press_changes_the_last_verdict_and_never_marks_the_next_episode(activity):
    desk = Desk()
    desk.commands.recorded()
    desk.commands.enter(activity)
    desk.press("failure")
    desk.commands.enter("running")
    assert desk.late() == [(7, "failure")]
    assert not desk.marks_the_next()


def test_a_change_waits_until_its_episode_is_on_the_disk():
    desk = Desk()
    desk.press("failure")
    assert not desk.late()
    desk.commands.recorded()
    assert desk.late() == [(7, "failure")]


def test_once_the_operator_has_started_the_next_episode_a_verdict_is_for_that():
    desk = Desk()
    desk.commands.recorded()
    desk.commands.enter("waiting")
    desk.commands.give(RunCommand("ready"))
    desk.commands.enter("running")
    desk.press("failure")
    assert desk.marks_the_next()
    assert not desk.late()


def test_a_trial_that_has_a_verdict_is_not_discarded():
    desk = Desk("final-pairs-v3")
    desk.commands.recorded()
    with pytest.raises(RequestError, match="stays"):
        desk.press("discard")
    desk.press("failure")
    assert desk.late() == [(7, "failure")]


def test_in_a_finished_run_all_that_reads_the_episode_follows_and_the_first_verdict_stays():
    run = train("run")
    assert all(summary.success for summary in run.training.summaries())
    report = run.report_file.read_text()
    answer = cli("mark", "failure", "run", "--episode", 3)
    assert "episode 3: failure, in place of success" in answer.stdout
    mark_in_folder(run, 4, "discard", "a test")

    summary = json.loads(run.summary_file.read_text())
    assert (summary["episodes"], summary["training"]["success"]) == (5, 4 / 5)
    assert run.report_file.read_text() != report
    assert read_episode(run.training.file(3)).success
    assert run.training.read_as_judged(3).success is False
    tuned_on = {e.index: e.success for e in _episodes(run, False, print)}
    assert tuned_on == {0: True, 1: True, 2: True, 3: False, 5: True}
    later = train("later", episodes=0, start_from=["run"])
    assert [s.success for s in later.training.summaries()] == [True, True, True, False, True]

    assert mark_in_folder(run, 3, "failure", "a test").endswith("as before")
    assert len(run.training.marks.all()) == 2
    with pytest.raises(RequestError, match="no episode 6; choose from 0 to 5"):
        mark_in_folder(run, 6, "success", "a test")


@pytest.mark.parametrize("algorithm", ["residual", "smoothrl"])
def test_a_live_learner_follows_a_change_as_a_resumed_one_does(algorithm, monkeypatch):
    resumed = train("resumed", episodes=2, algorithm=algorithm)
    live = RunFolder(shutil.copytree("resumed", Path("live")))
    shutil.copytree("resumed", "unchanged")
    mark_in_folder(resumed, 1, "failure", "a test")
    for name in ("resumed", "unchanged"):
        smoothrl.improve(config={"train": {"episodes": 4}}, resume=name, progress=False)

    handle = Trainer.handle

    def handle_and_mark(self, request):
        reply = handle(self, request)
        if reply.learned == 4:
            self._run.training.marks.add(new_mark(1, "failure", "a test"))
        return reply

    monkeypatch.setattr(Trainer, "handle", handle_and_mark)
    smoothrl.improve(config={"train": {"episodes": 4}}, resume="live", progress=False)
    runs = (live, resumed, RunFolder(Path("unchanged")))
    ours, theirs, unchanged = (run.registry().load(4).tensors for run in runs)
    np.testing.assert_equal(ours, theirs)
    assert any((ours[name] != unchanged[name]).any() for name in ours)
    assert live.registry().record(4)["training"]["success"] == 5 / 6


@pytest.mark.parametrize(
    ("changed_to", "rolls_back"), [(None, True), ("success", False), ("discard", False)]
)
def test_wrong_marks_that_were_changed_roll_nothing_back(changed_to, rolls_back, monkeypatch):
    run = train("run", episodes=2)
    registry = run.registry()
    config = resolve([fake_settings()])
    monkeypatch.setattr(HeadSelector, "_change", lambda *_: 1.0)
    selector = HeadSelector(registry, run.spec(), config.train, print)
    review = EpisodeReview(run.training, selector, is_scored=False)
    episode = run.training.read(0)
    first = run.training.summary(0)
    newest = registry.current
    for index in range(26):
        is_wrong = index >= 18
        summary = replace(
            first, index=index, version=newest if is_wrong else 0, success=not is_wrong
        )
        review.add(episode, summary, config.monitors, config.release)
        if is_wrong and changed_to:
            run.training.marks.add(new_mark(index, changed_to, "a test"))
    assert (run.registry().current != newest) == rolls_back


def test_an_operator_changes_verdicts_by_key_and_by_number_and_a_discarded_episode_runs_again():
    stated = {"environment": {"name": "fakes:Unjudged"}, "train": {"episodes": 1}}
    with Live(HARDWARE, stated) as live:

        def play(verdict):
            live.wait_for("waiting")
            live.run_episode()
            live.post("/mark", {"verdict": verdict})

        play("success")
        live.post("/mark", {"verdict": "failure"})
        wait_until(lambda: live.run.training.marks.all())
        assert live.wait_for("waiting")["last_verdict"] == {
            "set": "train",
            "episode": 0,
            "robot": "",
            "verdict": "failure",
            "by": "operator",
            "first": "success",
            "can_change": True,
        }
        play("success")
        assert live.wait_for("waiting")["recent_success"] == 0.5
        assert live.post("/mark", {"verdict": "discard", "episode": 0})["recent_success"] == 1
        for wrong in ({"episode": 2}, {"episode": -1}, {"episode": 0, "set": "../base"}):
            assert live.http("/mark", {"verdict": "success", **wrong})[0] in (409, 422)
        play("success")
        play("failure")
        status, err = live.end()
    assert status == 0
    assert "episode 0: success, by the operator" in err
    assert "episode 0: failure, in place of success" in err
    assert json.loads(live.run.summary_file.read_text())["training"]["success"] == 2 / 3


def test_a_resumed_run_offers_no_key_for_the_last_sittings_verdict():
    run = train("run", episodes=0)
    controller = RunController(resolve([fake_settings()]), run, learns=True)
    controller.log(events.StateChanged("waiting", None))
    assert controller.screen().verdict == "success"
    assert "failure" not in controller.screen().offered
    controller.log(events.EpisodeEnded("train", run.training.summary(1)))
    assert "failure" in controller.screen().offered


def test_stored_marks_open_and_a_torn_line_is_passed_over():
    folder = shutil.copytree(TESTS / "samples" / "format-1" / "recordings" / "train", Path("train"))
    shutil.copy(TESTS / "samples" / "marks-1" / "marks.jsonl", folder)
    with (folder / "marks.jsonl").open("a") as file:
        file.write('{"format": 1, "episode": 0, "verd')
    Marks(folder).add(new_mark(0, "failure", "a test"))
    summaries = Recordings(folder, lambda _: None).summaries()
    assert [(s.is_trial, s.success) for s in summaries] == [(1, 0), (1, 1), (0, 0)]
