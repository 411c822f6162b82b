"""Pauses in a fleet whose links come and go."""

import contextlib

import pytest
from fleets.obedient import Fleet

from helpers import wait_until
from smoothrl.core.errors import RequestError
from smoothrl.monitoring import controller as controlling
from smoothrl.records.signals import EpisodeStarted, RunCommand


@pytest.fixture
def fleet():
    with contextlib.ExitStack() as stack:
        yield Fleet(stack)


def test_a_pause_for_one_robot_outlasts_any_number_of_lost_links(fleet, monkeypatch):
    fleet.a.link.loses_all = True
    with monkeypatch.context() as patch:
        patch.setattr(controlling, "_CONFIRM_SEC", 0.2)
        with pytest.raises(RequestError, match=r"a has not confirmed .* may be lost"):
            fleet.give("ready", "a")
        with pytest.raises(RequestError, match=r"a has not confirmed .* the command stands"):
            fleet.give("pause", "a", now=True)
    fleet.a.link.cut()
    fleet.wait_for(a="cut off", b="idle")
    assert "will pause when it is back" in fleet.robots("reason")["a"]
    assert not fleet.a.commands.must_rest

    # The link comes back for long enough to join, and loses the pause again.
    fleet.a.link.loses_all = False
    with monkeypatch.context() as patch:
        lost = []
        patch.setattr(fleet.a.client, "_obey", lost.append)
        fleet.a.link.is_cut = False
        wait_until(lambda: lost)
    fleet.a.link.cut(lasting=False)
    fleet.wait_for(a="paused", b="idle")
    assert fleet.a.commands.urgent

    # Once it has been confirmed, it is not given again.
    wait_until(lambda: not any(agent.owed for agent in fleet.server.coordinator.agents.values()))
    fleet.a.obey(RunCommand("resume"))
    fleet.a.link.cut()
    fleet.wait_for(a="cut off", b="idle")
    fleet.a.link.is_cut = False
    fleet.wait_for(a="idle", b="idle")


def test_a_robot_that_is_cut_off_can_be_paused_and_is_not_resumed_unseen(fleet):
    fleet.a.link.cut()
    fleet.wait_for(a="cut off", b="idle")
    with pytest.raises(RequestError, match="it will pause when it is back"):
        fleet.give("pause", "a")
    with pytest.raises(RequestError, match="has not reached it"):
        fleet.give("resume", "a")
    fleet.a.link.is_cut = False
    fleet.wait_for(a="paused", b="idle")


def test_one_robot_of_a_paused_fleet_is_resumed_and_the_others_stay_paused(fleet):
    fleet.b.link.cut()
    fleet.wait_for(a="idle", b="cut off")
    fleet.server.commands.pause("the emergency stop was reset", now=False)
    fleet.give("resume", "a")
    assert not fleet.server.commands.must_rest  # or it would get no work
    fleet.b.link.is_cut = False
    fleet.wait_for(a="idle", b="paused")

    fleet.server.commands.fault("the disk is full")
    with pytest.raises(RequestError, match=r"\(the disk is full\); resume all robots"):
        fleet.give("resume", "b")


def test_a_fleet_is_not_running_once_each_of_its_robots_is_paused(fleet):
    fleet.give("pause", "a")
    fleet.wait_for(a="paused", b="idle")
    assert fleet.controller.status()["state"] == "running"
    fleet.give("pause", "b")
    fleet.wait_for(a="paused", b="paused")
    assert fleet.controller.status()["state"] == "paused"


def test_a_robots_head_is_that_of_the_episode_that_it_is_running(fleet):
    fleet.a.client.log(EpisodeStarted("train", 0, 7))
    wait_until(lambda: fleet.robots("version") == {"a": 7, "b": None}, 30)
