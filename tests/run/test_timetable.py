"""An afternoon on hardware, with a clock that the test moves and a robot that it scripts."""

import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import TESTS, Bench, fake_settings
from live import HARDWARE
from smoothrl.cli.control import mark
from smoothrl.config.settings import merge
from smoothrl.control.plateau import has_levelled
from smoothrl.core.errors import InputError, RequestError, Unavailable
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring.analysis.summary import summarise_run
from smoothrl.monitoring.progress import Plan, Progress
from smoothrl.records import events, signals
from smoothrl.records.episode_summary import summarise_episode
from smoothrl.records.spec import HeadVersion
from smoothrl.run import commands
from smoothrl.run.driver import ScheduleDriver
from smoothrl.run.head_selector import EpisodeReview
from smoothrl.run.learner_client import LearnerClient
from smoothrl.run.pairs import reader
from smoothrl.run.verdict import verdict_of
from smoothrl.storage.files import write_record
from smoothrl.storage.marks import new_mark
from smoothrl.storage.registry import Registry
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import RUN_SUMMARY
from smoothrl.storage.sitting import read_sitting
from smoothrl.workflows.train import _for_another_sitting

BENCH = Bench()
EPISODE = BENCH.play()


def on_hardware(**train):
    stated = merge(fake_settings(timing={"clock": "wall"}), HARDWARE)
    stated["train"] = {"residual_bound": 0.05, **train}
    stated.pop("eval", None)
    return resolve([stated])


class Learner:
    """It publishes a version when it starts, and when it finishes after new episodes."""

    is_up = True

    def __init__(self, run):
        self.run = run
        self.replies = []

    def send(self, message):
        request = signals.unpack(message)
        registry = self.run.registry()
        count = len(self.run.training)
        is_last = isinstance(request, signals.FinishLearning)
        if not registry.latest or (
            is_last and count > registry.record(registry.latest)["episodes"]
        ):
            registry.publish(HeadVersion(registry.latest + 1, count, BENCH.spec, {}), "current", {})
        self.replies.append(signals.pack(signals.LearnerReply(count, 100, is_last)))

    def receive(self, until_ns=None):
        return self.replies.pop(0)


class Afternoon:
    """`trains` gives an episode's success by its number, and `wins` a trial's by version."""

    now = 1.0

    def __init__(self, config, trains, wins=bool, turn_sec=30):
        self.config = config
        self.trains = trains
        self.wins = wins
        self.turn_sec = turn_sec
        self.run = RunFolder.own(Path("run"), config, None)
        self.sets = []
        self.progress = Progress(Plan.of_training(config, reader(self.run), 0))
        self.commands = commands.CommandState(config, self.progress.log, can_wait=True)
        learner = LearnerClient(Learner(self.run))
        self.driver = ScheduleDriver(self.run, learner, self.commands, self.progress.log)
        self.driver.begin(BENCH.spec, self.run.summarise, is_paired=True)
        space = BENCH.spec.space
        self.summary = summarise_episode(EPISODE, config.timing, space, ~space.is_delta)

    def go(self, episodes=1000):
        while len(self.sets) < episodes and self.driver.advance():
            if name := self.driver.schedule.recordings:
                self.run_one(name)
        return self

    def run_one(self, name):
        recordings = self.run.recordings(name)
        index = len(recordings)
        told = {"version": 1, "success": self.trains(index)}
        if self.driver.pairing:
            trial = self.driver.pairing.next_trial()
            told = {"version": trial.version, "assignment": trial.number}
            told["success"] = self.wins(trial.version)
        summary = replace(self.summary, index=index, ending="terminated", **told)
        recordings.folder.mkdir(parents=True, exist_ok=True)
        recordings.open_path(index).touch()
        recordings.close(summary)
        Afternoon.now += self.turn_sec
        self.sets.append(name)
        self.progress.log(events.EpisodeEnded(name.partition("-")[0], summary))
        self.driver.add(name, EPISODE, summary, self.config.monitors)

    def counts(self):
        return self.sets.count("train"), len(self.sets) - self.sets.count("train")


@pytest.fixture(autouse=True)
def only_the_plan(monkeypatch):
    monkeypatch.setattr(commands, "time", SimpleNamespace(monotonic=lambda: Afternoon.now))
    monkeypatch.setattr(EpisodeReview, "add", lambda *_: None)
    monkeypatch.setattr(Registry, "load", lambda *_: None)
    monkeypatch.setattr("smoothrl.run.head_selector.HeadSelector.recall_training", lambda *_: None)


def never(_):
    return False


def always(_):
    return True


@pytest.mark.parametrize(("turn_sec", "training"), [(20, 100), (60, 47), (200, 13)])
def test_the_default_fits_90_minutes_and_150_episodes(turn_sec, training):
    afternoon = Afternoon(on_hardware(), never, never, turn_sec).go()
    trained, trials = afternoon.counts()
    assert (trained, trials) == (training, min(40, 5400 // turn_sec - training))
    assert (trained + trials) * turn_sec <= 90 * 60


def test_it_ends_once_the_head_has_levelled_off_and_has_won():
    afternoon = Afternoon(on_hardware(), always).go()
    assert afternoon.counts() == (50, 14)
    assert verdict_of(afternoon.run).is_proven


def test_a_head_that_has_levelled_off_and_is_no_better_trains_on_within_the_same_plan():
    afternoon = Afternoon(on_hardware(), always, lambda version: version == 3).go(75)
    assert afternoon.sets == ["train"] * 50 + ["final-pairs-v2"] * 20 + ["train"] * 5
    assert afternoon.progress.current()["text"].startswith("Training, 45 of 70")
    assert afternoon.go().counts() == (80, 20 + 14)
    assert verdict_of(afternoon.run).deployed == 3


def test_the_last_trial_of_an_ended_run_can_be_changed_and_what_is_deployed_follows(capsys):
    afternoon = Afternoon(on_hardware(), always)
    afternoon.summary = replace(afternoon.summary, is_marked=True)
    run = afternoon.go(3).run
    with pytest.raises(Unavailable, match="add --episode N"):
        mark("failure", "run")
    afternoon.go()
    assert verdict_of(run).is_proven
    write_record(run.summary_file, RUN_SUMMARY, summarise_run(run, 1, "done", None, 10))
    last = run.recordings("final-pairs-v2").summary(13)
    with pytest.raises(RequestError, match="stays"):
        mark("discard", "run")
    mark("failure" if last.success else "success", "run")
    assert "trial 13: " in capsys.readouterr().out
    assert (verdict_of(run).finding.verdict, run.registry().last_good) == ("undecided", 0)
    assert run.result()["verdict"]["verdict"] == "undecided"


def test_pauses_and_a_restart_neither_cost_nor_gain_minutes():
    config = on_hardware(minutes=30)
    afternoon = Afternoon(config, never, never).go(10)
    assert afternoon.progress.current()["text"].startswith("Training, 0 of 20")
    afternoon.commands.pause("lunch", now=False)
    Afternoon.now += 3600
    afternoon.commands.give(signals.RunCommand("resume"))
    afternoon.go(20)
    assert Afternoon(config, never, never).go().counts() == (10, 30)


def test_a_run_that_was_stopped_has_its_minutes_anew_the_next_day(monkeypatch):
    config = on_hardware(minutes=30)
    Afternoon(config, never, never).go(25)
    tomorrow = time.time() + 86_400
    monkeypatch.setattr("smoothrl.run.timetable.time", SimpleNamespace(time=lambda: tomorrow))
    assert Afternoon(config, never, never).go().counts() == (30, 30)


def test_each_further_sitting_is_as_long_and_keeps_the_winner_until_another_wins():
    config = on_hardware()
    run = Afternoon(config, always).go().run
    config = _for_another_sitting(run, config, config)
    second = Afternoon(config, never, never).go(5)
    assert verdict_of(run).deployed == 2
    assert second.go().counts() == (90, 40)
    verdict = verdict_of(run)
    assert (verdict.finding.version, verdict.deployed, run.registry().last_good) == (3, 2, 2)
    assert "Version 2 is deployed" in verdict.text

    assert _for_another_sitting(run, config, on_hardware(episodes=5)).train.episodes == 135
    assert _for_another_sitting(run, config, on_hardware(episodes=200)).train.episodes == 200
    config = _for_another_sitting(run, config, config)
    assert config.train.episodes == 40 + 90 + 90
    assert Afternoon(config, always).go().counts() == (40, 14)
    assert verdict_of(run).deployed == 4


def test_an_episode_that_is_discarded_before_it_is_counted_is_run_again():
    afternoon = Afternoon(on_hardware(), never).go(3)
    afternoon.run.training.marks.add(new_mark(3, "discard", "a test"))
    afternoon.run_one("train")
    assert afternoon.driver.schedule.tallies["train"].trials == 3


@pytest.mark.parametrize(
    ("trains", "deployed"), [(never, 0), (lambda number: number < 20, 0), (always, 1)]
)
def test_a_stop_deploys_no_failing_head_though_the_base_has_never_run(trains, deployed):
    assert verdict_of(Afternoon(on_hardware(), trains).go(35).run).deployed == deployed


def test_a_stated_length_is_not_cut_short_by_a_default():
    assert on_hardware(episodes=500).train.minutes is None
    assert on_hardware(total_timesteps=10**6).train.minutes is None
    assert on_hardware(algorithm="smoothrl").train.minutes is None
    assert on_hardware(minutes=90).train.episodes == 90
    assert on_hardware(minutes="240").train.episodes == 540
    for minutes in (0, -1, "an hour", float("inf"), float("nan"), True, [90]):
        with pytest.raises(InputError, match=r"train\.minutes"):
            on_hardware(minutes=minutes)


def test_steady_learning_is_seldom_taken_for_a_plateau():
    rng = np.random.default_rng(0)

    def share_stopped(rates):
        runs = (rng.random((100, 90)) < rates).astype(float)
        return np.mean([any(has_levelled(run[:n], 0) for n in range(80)) for run in runs])

    assert share_stopped(np.linspace(0.2, 0.9, 90)) < 0.1
    assert share_stopped(0.95) > 0.8
    assert share_stopped(0) == 0


def test_a_stored_sitting_opens():
    sitting = read_sitting(RunFolder(TESTS / "samples" / "sitting-1"))
    assert (sitting.episodes_before, sitting.spent_trials, sitting.seconds) == (60, 20, 2412.5)
