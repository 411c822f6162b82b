"""The schedule driver, with a learner that crashes whenever a seed says so."""

import random
from collections import deque
from dataclasses import replace

import pytest

from helpers import Bench, fake_settings
from smoothrl.core.errors import ChannelClosed
from smoothrl.launch.resolve import resolve
from smoothrl.records import signals
from smoothrl.records.episode_summary import summarise_episode
from smoothrl.run.commands import CommandState
from smoothrl.run.driver import ScheduleDriver
from smoothrl.run.learner_client import LearnerClient
from smoothrl.storage.run_folder import RunFolder

BENCH = Bench()
EPISODE = BENCH.play()
TRIALS = 3
TRAINING = 12


class Learner:
    """One process. It answers late, and can crash before or after any use of its channel."""

    def __init__(self):
        self.is_alive = True
        self.unanswered = deque()
        self.requests = []


class CrashingChannel:
    def __init__(self, seed, crash_rate, lives=None):
        self.random = random.Random(seed)
        self.crash_rate = crash_rate
        self.lives = lives
        self.learners = [Learner()]
        self.recorded = 0
        self.finished_with = None

    @property
    def is_up(self):
        if self.random.random() < self.crash_rate:
            self.learners[-1].is_alive = False
        return self.learners[-1].is_alive

    def renew(self):
        if len(self.learners) == self.lives:
            raise ChannelClosed("the learner process has gone for good")
        if self.random.random() < 0.5:
            return False
        self.learners.append(Learner())
        return True

    def send(self, message):
        request = signals.unpack(message)
        self.learners[-1].requests.append(request)
        self.learners[-1].unanswered.append(request)

    def receive(self, until_ns=None):
        if not self.is_up:
            raise ChannelClosed("the learner process has gone")
        if self.random.random() < 0.5:
            return None
        request = self.learners[-1].unanswered.popleft()
        learned = request.recordings if isinstance(request, signals.Learn) else self.recorded
        has_finished = isinstance(request, signals.FinishLearning)
        if has_finished:
            self.finished_with = learned
        return signals.pack(signals.LearnerReply(learned, 100, has_finished))


class Run:
    """It drives the schedule as one robot does."""

    def __init__(self, folder, channel, backlog):
        train = {"warmup_episodes": 2, "episodes": TRAINING - 2}
        self.config = resolve([fake_settings(train=train, eval={"episodes": TRIALS})])
        self.channel = channel
        self.events = []
        self.phases = []  # of its episodes
        run = RunFolder.own(folder / "run", self.config, None)
        commands = CommandState(self.config, self.events.append, can_wait=True)
        learner = LearnerClient(channel, backlog)
        self.driver = ScheduleDriver(run, learner, commands, self.events.append)
        self.driver.begin(BENCH.spec, run.summarise)

    def to_the_end(self):
        space = BENCH.spec.space
        summary = summarise_episode(EPISODE, self.config.timing, space, ~space.is_delta)
        for _ in range(10_000):
            if not self.driver.advance():
                return
            schedule = self.driver.schedule
            if name := schedule.recordings:
                self.phases.append(schedule.phase)
                numbered = replace(summary, index=schedule.tallies[name].count)
                self.driver.add(name, EPISODE, numbered, self.config.monitors)
                self.channel.recorded = schedule.tallies["train"].count
        pytest.fail(f"it is stuck in the phase {self.driver.schedule.phase}")


@pytest.mark.parametrize("backlog", [1, 16])
def test_a_run_ends_whole_wherever_its_learner_is_restarted(tmp_path, backlog):
    restarts = 0
    for seed in range(40):
        channel = CrashingChannel(seed, crash_rate=0.1)
        run = Run(tmp_path / str(seed), channel, backlog)
        run.to_the_end()
        assert run.phases == ["base"] * TRIALS + ["train"] * TRAINING, seed
        assert channel.finished_with == TRAINING, seed
        assert sum(isinstance(event, signals.Accepted) for event in run.events) == 1, seed
        for learner in channel.learners:
            kinds = [type(request) for request in learner.requests]
            assert kinds[:1] in ([], [signals.StartLearning]), seed
            assert signals.StartLearning not in kinds[1:], seed
            assert len(learner.unanswered) <= backlog, seed
        restarts += len(channel.learners) - 1
    assert restarts > 100


def test_a_learner_that_is_restarted_during_the_final_trials_is_left_idle(tmp_path):
    channel = CrashingChannel(0, crash_rate=0)
    driver = Run(tmp_path, channel, 1).driver
    driver.schedule.phase = "final"
    channel.learners[-1].is_alive = False
    for _ in range(20):
        assert driver.advance()
    assert not any(learner.requests for learner in channel.learners)


def test_without_a_learner_no_episode_starts_and_those_begun_are_all_run(tmp_path):
    lost_in = set()
    for seed in range(30):
        run = Run(tmp_path / str(seed), CrashingChannel(seed, crash_rate=0.2, lives=2), 1)
        with pytest.raises(ChannelClosed, match="for good"):
            run.to_the_end()
        phase = run.driver.schedule.phase
        assert len(run.phases) == {"starting": 0, "learning": TRIALS + TRAINING}[phase], seed
        lost_in.add(phase)
    assert lost_in == {"starting", "learning"}
