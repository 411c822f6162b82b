"""A real fleet server and real clients over sockets, with no robot and no learner behind them."""

import contextlib
import errno
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from helpers import Bench, fake_settings, wait_until
from network import Relay, certificate, reserved_port
from servers import connect
from smoothrl.config.schema import TimingConfig
from smoothrl.core.errors import InputError, Unavailable
from smoothrl.core.timing import VirtualClock
from smoothrl.fleet import file_transfer, protocol
from smoothrl.fleet.agent.client import FleetClient
from smoothrl.fleet.agent.connector import Connector
from smoothrl.fleet.agent_state import AgentState
from smoothrl.fleet.protocol import ROUTE
from smoothrl.fleet.server.route import make_route
from smoothrl.fleet.server.server import FleetServer
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring import control_api
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard.routes import Dashboard
from smoothrl.records import signals
from smoothrl.records.episode_summary import summarise_episode
from smoothrl.records.events import Alert, EpisodeEnded
from smoothrl.records.signals import RobotReady
from smoothrl.storage.files import sha256_of
from smoothrl.storage.marks import new_mark
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.codec import decode, encode
from smoothrl.transport.endpoint import Endpoint
from smoothrl.transport.inline import InlineChannel

BENCH = Bench()
EPISODE = BENCH.play()
SUMMARY = summarise_episode(
    EPISODE, TimingConfig(control_hz=30), BENCH.spec.space, ~BENCH.spec.space.is_delta
)


def config_of(**sections):
    stated = fake_settings(eval={"episodes": 0}, timing={"clock": "wall"}, **sections)
    return resolve([stated, {"train": {"algorithm": BENCH.spec.algorithm}}])


class Rig:
    def __init__(self, folder, stack, tls=(None, None), **sections):
        self.folder, self.stack, self.config = folder, stack, config_of(**sections)
        self.run, self.events = RunFolder.own(folder / "run", self.config, None), []
        learner = InlineChannel(self.learn, VirtualClock())
        self.server = FleetServer(self.config, self.run, learner, self.events.append)
        self.coordinator = self.server.coordinator
        endpoint = Endpoint("127.0.0.1", 0, *tls, False)
        listener = stack.enter_context(endpoint.listen())
        socket_routes = {ROUTE: make_route(self.server)}
        controller = RunController(self.config, self.run, True)
        app = control_api.make_app(
            controller, Dashboard(controller, print), endpoint, socket_routes
        )
        stack.enter_context(control_api.serving(app, endpoint, listener))
        self.url, self.relay = endpoint.url("ws", listener), Relay(listener.getsockname()[1])

    def learn(self, request):
        return signals.pack(signals.LearnerReply(len(self.run.training), 0))

    def start_training(self):
        self.coordinator.admit(BENCH.spec)
        self.coordinator.advance()
        return self

    def agent(self, spec=BENCH.spec):
        self.own, self.heard = RunFolder.own(self.folder / "agent", self.config, None), []
        controller = RunController(self.config, self.own, True)
        client = FleetClient(
            Connector(self.relay.url, self.config), self.run.id, "a", controller, self.heard.append
        )
        client.start()
        self.stack.callback(client.leave, 0)
        client.log(RobotReady(spec))
        return client

    def spool(self, key, **changes):
        self.own.training.add(replace(EPISODE, index=key, **changes), replace(SUMMARY, index=key))
        return sha256_of(self.own.training.folder / f"{key:06d}.mcap")

    def deliver(self, assignment, ending="terminated"):
        arrived = replace(
            SUMMARY, origin=f"x-{assignment.number}", assignment=assignment.number, ending=ending
        )
        (path := self.folder / "arrived").touch()
        self.coordinator.accept(assignment.recordings, path, arrived, EPISODE)

    def agent_state(self, name, **about):
        return self.coordinator.agents.setdefault(name, AgentState(name, name, **about))


@pytest.fixture
def rig(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **sections: Rig(tmp_path, stack, *arguments, **sections)


@pytest.mark.parametrize("what", ["head", "episode"])
def test_100_mb_cut_five_times_do_not_start_over(rig, what):
    rig, size = rig().start_training(), 100_000_000
    noise = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    rig.relay.cut_at = [size * i // 6 for i in range(1, 6)]
    if what == "head":
        (file := rig.folder / "head").write_bytes(noise)
        rig.coordinator.registry.adopt(1, file, sent := sha256_of(file), 0)
        rig.coordinator.registry.follow(1, 0, False)
    client = rig.agent()
    if what == "head":
        wait_until(lambda: rig.own.registry().current == 1)
        assert sha256_of(rig.own.path / "heads" / "v000001.safetensors") == sent
    else:
        sent = rig.spool(1, pictures={"noise": noise})
        client.log(EpisodeEnded("train", SUMMARY))
        wait_until(lambda: len(rig.run.training) and not len(rig.own.training))
        assert sha256_of(rig.run.training.folder / "000000.mcap") == sent
    assert not rig.relay.cut_at
    assert size < rig.relay.bytes < 1.04 * size


def test_pieces_are_compressed_and_a_changed_one_is_found(tmp_path):
    (source := tmp_path / "source").write_bytes(bytes(300_000))
    first, last = (
        file_transfer.piece_of(source, at, sha256_of(source))
        for at in (0, file_transfer.PIECE_BYTES)
    )
    assert len(first.data) < 3000
    partial = tmp_path / "partial"
    assert [file_transfer.add_piece(partial, piece) for piece in (last, first, first)] == [
        False
    ] * 3
    partial.write_bytes(b"!" + partial.read_bytes()[1:])
    with pytest.raises(Unavailable, match="SHA-256"):
        file_transfer.add_piece(partial, last)
    assert [file_transfer.add_piece(partial, piece) for piece in (first, last)] == [False, True]


def test_an_episode_whose_confirmation_was_lost_is_not_doubled_even_after_a_restart(rig):
    rig = rig().start_training()
    rig.agent()
    for _ in range(2):
        rig.spool(7)
        wait_until(lambda: not len(rig.own.training))
        assert len(rig.run.training) == 1
    origin = rig.run.training.summaries()[0].origin
    assert FleetServer(rig.config, rig.run, None, lambda _: None).coordinator.has(origin)


def test_an_episode_that_is_deleted_from_the_spool_holds_up_no_other(rig):
    (rig := rig().start_training()).relay.cut()
    client = rig.agent()
    rig.spool(1), rig.spool(2)
    client.log(EpisodeEnded("train", SUMMARY))
    (rig.own.training.folder / "000001.mcap").unlink()
    rig.relay.is_cut = False
    wait_until(lambda: len(rig.run.training) == 1)
    assert any(
        "000001.mcap was deleted" in event.text for event in rig.heard if isinstance(event, Alert)
    )


def test_a_full_disk_at_the_learner_is_named_and_nothing_is_lost(rig, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "")

    rig = rig().start_training()
    with monkeypatch.context() as patch:
        patch.setattr(
            file_transfer, "os", type("os", (), {**vars(file_transfer.os), "fsync": full})
        )
        rig.agent()
        rig.spool(1)
        wait_until(lambda: "at the learner, the disk is full" in str(rig.heard))
        assert len(rig.own.training)
    wait_until(lambda: len(rig.run.training) == 1 and not len(rig.own.training))


def test_unreachable_unauthorised_and_untrusted_are_told_apart(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("SMOOTHRL_TOKEN", "0123456789abcdef")
    cert, key = certificate(tmp_path, "127.0.0.1")
    rig, trusting = (
        rig((cert, key)),
        config_of(fleet={"ca_file": str(cert), "connect_timeout_sec": 0.2}),
    )
    for connector, text in (
        (Connector(f"ws://127.0.0.1:{reserved_port()}", trusting), "unreachable"),
        (Connector(rig.url, trusting, "another token"), "unauthorised"),
        (Connector(rig.url, rig.config), "certificate .* fleet.ca_file"),
    ):
        with pytest.raises(InputError, match=text):
            connector.wait_for_run(lambda _: None)
    assert Connector(rig.url, trusting).wait_for_run(print).run == rig.run.id


def test_a_robot_of_another_shape_is_refused_and_the_run_goes_on(rig):
    rig = rig().start_training()
    client = rig.agent(replace(BENCH.spec, state_size=9))
    wait_until(lambda: client.failure)
    assert "state_size 2, but here it is 9" in str(client.failure)
    assert (rig.coordinator.spec, rig.server.robots()) == (BENCH.spec, [])
    assert "a is refused: the learner's run has state_size" in rig.events[-1].text


def test_malformed_calls_are_refused_one_by_one(rig):
    connection = connect(rig().start_training().url + ROUTE)
    joining = {"call": "join", "agent_id": "m", "name": "\x1b[2J", "robots": 1, "is_paced": False}
    upload = protocol.Put("train", replace(SUMMARY, origin="../x"), protocol.Piece(0, 1, "", b""))

    def failure(call):
        connection.send(encode({**call, "id": 0}))
        return next(m for m in map(decode, connection) if "id" in m).get("failure", "")

    assert "malformed" in failure({})
    assert "there is no call 'order'" in failure({"call": "order"})
    assert "has not joined" in failure({"call": "leave"})
    assert "Ask.held" in failure({"call": "ask"})
    assert "Join.device" in failure(joining)
    joining["device"] = {}
    assert "Join.name" in failure({**joining, "name": "n" * 65})
    assert "Join.robots" in failure({**joining, "robots": 1025})
    assert "Join.device" in failure({**joining, "device": {str(i): i for i in range(33)}})
    assert not failure(joining)
    assert "letters and digits" in failure({"call": "put", **upload.to_message()})
    assert "version 9" in failure({"call": "get", "version": 9, "offset": 0})
    pictures = {str(i): (b"", 0.0) for i in range(9)}
    assert "Show.pictures" in failure({"call": "show", "pictures": pictures})


@pytest.mark.parametrize(("change", "older"), [(-1, "this agent"), (1, "the learner")])
def test_a_learner_refuses_another_protocol_and_says_which_side_to_upgrade(rig, change, older):
    rig = rig()
    caller, _ = Connector(rig.url, rig.config).connect(lambda _: None)
    with pytest.raises(InputError, match=f"upgrade {older}"):
        caller.call(protocol.Welcome(protocol.PROTOCOL + change))
    caller.close()


def test_a_silent_connection_is_dropped_on_both_sides(rig):
    rig = rig(fleet={"silence_sec": 2})
    caller, _ = Connector(rig.url, rig.config).connect(lambda _: None)
    caller.call(protocol.Join(agent_id="m", name="a", robots=1, is_paced=False, device={}))
    caller.close = threading.Event().set  # so that the server has to notice by itself
    wait_until(lambda: rig.server.robots()[0]["state"] == "cut off", 10)
    assert time.monotonic() - caller.heard_at > 1


@pytest.mark.parametrize("change", [{"link": "cut off"}, {"state": "halted"}])
def test_assignments_add_up_to_the_episodes_wanted_and_a_lost_robots_go_to_others(rig, change):
    rig = rig().start_training()
    one, other, grant = rig.agent_state("one"), rig.agent_state("other"), rig.coordinator.grant
    first, second = grant(one, set(), 3), grant(other, set(), 3)
    assert [assignment.number for assignment in first + second] == [0, 1, 2, 3]
    rig.deliver(first[0])
    rig.deliver(first[1], "cut_short")
    third = grant(other, other.held, 3)
    vars(one).update(change)
    fourth = grant(other, other.held, 3)
    assert len(third) == len(fourth) == 1
    for assignment in second + third + fourth + first[2:]:
        rig.deliver(assignment)
    assert rig.coordinator.phase == "learning"
    assert (len(rig.run.training), len(rig.run.recordings("late"))) == (5, 1)


def test_a_simulation_does_not_outrun_the_learner(rig):
    rig = rig(train={"episodes": 50}).start_training()
    agent_state = rig.agent_state("sim", is_paced=True)
    while assignments := rig.coordinator.grant(agent_state, set(), 1):
        rig.deliver(assignments[0])
    assert len(rig.run.training) == 2
    rig.coordinator.advance()
    assert rig.coordinator.grant(agent_state, set(), 1)


@pytest.mark.parametrize(("robots", "expected"), [(4, [8, 0, 0, 0]), (2, [2, 2])])
def test_a_canary_goes_to_its_share_of_the_robots_or_else_of_the_episodes(rig, robots, expected):
    rig = rig(train={"episodes": 50}, release={"canary_share": 0.25}).start_training()
    agents, rig.coordinator.registry.canary = [rig.agent_state(str(i)) for i in range(robots)], 5
    granted = [rig.coordinator.grant(agent_state, set(), 8) for agent_state in agents]
    assert [
        sum(assignment.version == 5 for assignment in assignments) for assignments in granted
    ] == expected


def test_a_learner_can_change_only_the_shared_settings_and_give_only_some_commands(rig):
    client, given = rig().start_training().agent(), []
    client._controller.connect(given.append)
    settings = {"train": {"seed": 7, "algorithm": "os:abort"}, "environment": {"name": "os:abort"}}
    broadcast = protocol.Broadcast("train", 0, protocol.Slots(0, 0, False), None, settings, False)
    client._on_push(protocol.Push(broadcast).to_message())
    (config,) = [c.config for c in given if c.name == "settings" and c.config.train.seed == 7]
    assert config.train.algorithm == BENCH.spec.algorithm
    assert config.environment.name == "fakes:Counter"
    with pytest.raises(ValueError, match=r"Push\.command\.name"):
        client._on_push({"command": {"name": "settings", "id": 1, "config": {}}})


def test_a_changed_verdict_follows_its_episode_and_never_undoes_a_later_change(rig):
    rig = rig().start_training()
    training = rig.run.training
    rig.own = RunFolder.own(rig.folder / "agent", rig.config, None)
    rig.spool(10**15)
    for verdict in ("success", "success"):  # while the learner was out of reach
        rig.own.training.marks.add(new_mark(10**15, verdict, "the operator"))
    first = rig.agent()
    wait_until(lambda: len(training.marks.all()) == 2)
    assert (training.first_verdict(0), training.summary(0).success) == ("failure", True)
    first.leave(0)

    training.marks.add(new_mark(0, "discard", "the command line"))
    again = rig.agent()
    wait_until(lambda: not again._unsent_marks())
    assert training.summary(0).ending == "discarded"
