"""A real fleet server, clients and links, around robots that only obey."""

from pathlib import Path

from helpers import Bench, fake_settings, wait_until
from network import Relay
from smoothrl.fleet.agent.client import FleetClient
from smoothrl.fleet.agent.connector import Connector
from smoothrl.fleet.protocol import ROUTE
from smoothrl.fleet.server.route import make_route
from smoothrl.fleet.server.server import FleetServer
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring import control_api
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard.routes import Dashboard
from smoothrl.records.signals import RunCommand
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
        self.commands = CommandState(fleet.config, self.emit, can_wait=True)
        self.commands.enter("idle")
        self.controller.connect(self.obey)
        self.client.start()
        stack.callback(self.client.leave, 0)

    def emit(self, event):
        self.controller.log(event)
        self.client.log(event)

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
        self.url = endpoint.url("http", listener)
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
