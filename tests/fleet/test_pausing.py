"""Pauses in a fleet: a real server, clients and links, around robots that only obey."""

import contextlib
from pathlib import Path

import pytest

from helpers import Bench, fake_settings, wait_until
from network import Relay
from smoothrl.core.errors import RequestError
from smoothrl.fleet.agent.client import FleetClient
from smoothrl.fleet.agent.connector import Connector
from smoothrl.fleet.protocol import ROUTE
from smoothrl.fleet.server.route import make_route
from smoothrl.fleet.server.server import FleetServer
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring import control_api
from smoothrl.monitoring import controller as controlling
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard.routes import Dashboard
from smoothrl.records.signals import EpisodeStarted, RunCommand
from smoothrl.run.commands import CommandState
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.endpoint import Endpoint


class Robot:
    """An agent behind a link of its own. It waits for work, so a pause holds at once."""

    def __init__(self, name, fleet, stack):
        self.link = Relay(fleet.port)
        folder = RunFolder.own(Path(name), fleet.config, None)
        self.controller = RunController(fleet.config, folder, learns=False)
        connector = Connector(self.link.url, fleet.config)
        self.client = FleetClient(connector, fleet.run.id, name, self.controller, lambda _: None)
        self.commands = CommandState(fleet.config, self.client.log, can_wait=True)
        self.commands.enter("idle")
        self.controller.connect(self.obey)
        self.client.start()
        stack.callback(self.client.leave, 0)

    def obey(self, command):
        self.controller.log(self.commands.acknowledge(command))


class Fleet:
    def __init__(self, stack):
        self.config = resolve([fake_settings(timing={"clock": "wall"})])
        self.run = RunFolder.own(Path("run"), self.config, Bench().spec)
        self.controller = RunController(self.config, self.run, learns=False)
        self.server = FleetServer(self.config, self.run, None, self.controller.log)
        self.server.commands.enter("running")
        self.controller.robots = self.server.robots
        self.controller.connect(self.server.command)
        endpoint = Endpoint("127.0.0.1", 0, None, None, False)
        listener = stack.enter_context(endpoint.listen())
        self.port = listener.getsockname()[1]
        dashboard = Dashboard(self.controller, print)
        routes = {ROUTE: make_route(self.server)}
        app = control_api.make_app(self.controller, dashboard, endpoint, routes)
        stack.enter_context(control_api.serving(app, endpoint, listener))
        self.a = Robot("a", self, stack)
        self.b = Robot("b", self, stack)
        self.wait_for(a="idle", b="idle")

    def give(self, name, robot=None, **details):
        self.controller.command("a test", RunCommand(name, robot=robot, reason="why", **details))

    def robots(self, field):
        return {robot["name"]: robot[field] for robot in self.server.robots()}

    def wait_for(self, **states):
        wait_until(lambda: self.robots("state") == states, 30)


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
