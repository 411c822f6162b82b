"""A learner that is far behind many robots leaves out updates, and never an episode."""

from dataclasses import replace
from pathlib import Path

import pytest

import smoothrl
from helpers import fake_settings
from smoothrl.config.settings import validate
from smoothrl.core.timing import VirtualClock
from smoothrl.fleet.agent_state import AgentState
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.launch.roles import answering
from smoothrl.records import events
from smoothrl.run.commands import CommandState
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training import trainer
from smoothrl.transport.inline import InlineChannel


def learn(train, agent):
    """The learner's last report, after 12 episodes have reached it at once."""
    sections = {"train": {"warmup_episodes": 2, "episodes": 10} | train, "eval": {"episodes": 0}}
    if "algorithm" in train:
        sections |= {"environment": {"kwargs": {"limit": 9}}}
    smoothrl.improve(config=fake_settings(**sections), out="done", progress=False)
    done, reports = RunFolder(Path("done")), []
    config = validate(done.read_settings())
    config = config.model_copy(update={"train": config.train.model_copy(update={"episodes": 99})})
    run = RunFolder.own(Path("run"), config, done.spec())
    learner = InlineChannel(answering(trainer.Trainer(config, run, reports.append)), VirtualClock())
    commands = CommandState(config, reports.append, can_wait=False)
    coordinator = Coordinator(run, learner, commands, reports.append)
    coordinator.agents[agent.name] = agent
    coordinator.admit(done.spec())
    coordinator.advance()
    for i, summary in enumerate(done.training.summaries()):
        episode = done.training.read(i)
        coordinator.accept("train", done.training.file(i), replace(summary, origin=str(i)), episode)
    coordinator.advance()
    return [report for report in reports if isinstance(report, events.LearnerUpdated)][-1]


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(trainer, "_PATIENCE_SEC", 0)


@pytest.mark.parametrize(
    ("robots", "is_paced", "updates"), [(8, False, 2), (1, False, 20), (8, True, 20)]
)
def test_only_several_robots_in_real_time_make_it_leave_out_updates(robots, is_paced, updates):
    report = learn({}, AgentState("a", "a", robots, is_paced=is_paced))
    assert (report.updates, report.learned, report.replay, report.version) == (
        updates,
        12,
        252,
        1,
    )


def test_ppo_counts_the_episodes_that_it_passes_over():
    train = {"algorithm": "ppo", "rollout_steps": 5, "total_timesteps": None, "warmup_episodes": 0}
    report = learn(train | {"episodes": 12}, AgentState("a", "a", 8, is_paced=False))
    assert (report.stale_episodes, report.updates) == (11, 10)
