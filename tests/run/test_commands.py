from pathlib import Path

import pytest

from helpers import Bench
from smoothrl.core.errors import Halt
from smoothrl.records.signals import RunCommand
from smoothrl.run.commands import CommandState
from smoothrl.storage import latch


@pytest.fixture
def commands():
    return CommandState(Bench().config, lambda _: None, can_wait=True)


def test_a_doubled_ready_starts_only_one_episode(commands):
    commands.enter("waiting")
    commands.give(RunCommand("ready"))
    assert commands.take_ready()
    commands.give(RunCommand("ready"))
    commands.enter("resetting")
    commands.enter("waiting")
    assert not commands.take_ready()


def test_a_halt_stands_until_the_robot_is_at_rest_even_if_it_was_resumed_meanwhile(commands):
    commands.pause("x", now=True)
    commands.give(RunCommand("resume"))
    for _ in range(2):
        with pytest.raises(Halt):
            commands.check()
    commands.halted()
    assert not (commands.urgent or commands.must_rest)


def test_a_latch_that_was_read_just_before_a_reset_does_not_undo_it(monkeypatch):
    commands = CommandState(Bench().config, lambda _: None, can_wait=True, folder=Path())
    latch.engage(Path(), "first")
    commands.poll_latch()
    read = latch.reason

    def read_as_it_is_reset(folder):
        reason = read(folder)
        commands.give(RunCommand("reset"))
        return reason

    with monkeypatch.context() as patch:
        patch.setattr(latch, "reason", read_as_it_is_reset)
        commands.poll_latch()
    assert commands.standing.name == "pause"
    latch.engage(Path(), "second")
    commands.poll_latch()
    assert commands.standing == RunCommand("estop", reason="second")


def test_a_workers_late_reset_does_not_clear_a_newer_stop():
    commands = CommandState(Bench().config, lambda _: None, True, Path())
    commands.clears_latch = False
    commands.estop("first")
    latch.engage(Path(), "second")
    commands.give(RunCommand("reset"))
    commands.poll_latch()
    assert commands.standing == RunCommand("estop", reason="second")
