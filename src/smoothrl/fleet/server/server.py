"""The learner's end of every agent's connection. protocol.py has what passes over it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError, RequestError, SmoothRLError
from smoothrl.core.protocols import Message, RestartableChannel
from smoothrl.core.text import printable
from smoothrl.core.waiting import Condition
from smoothrl.fleet import protocol
from smoothrl.fleet.agent_state import AgentState
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.fleet.file_transfer import piece_of
from smoothrl.fleet.server.receiver import EpisodeReceiver
from smoothrl.records import events, signals
from smoothrl.records.events import Emit
from smoothrl.records.signals import RunCommand
from smoothrl.records.spec_record import read_spec, spec_record
from smoothrl.run.commands import CommandState
from smoothrl.storage.run_folder import RunFolder

_MAX_AGENTS = 10_000
_FOR_ONE = ("ready", "verdict")


@dataclass(eq=False)
class Connection:
    send: Callable[[Message], None]  # from any thread, without waiting
    agent: AgentState | None = None

    def push(self, **content: Message | None) -> None:
        self.send(protocol.PUSH.write(content))


class FleetServer:
    """Any thread may call it. `guard` is notified whenever the coordinator may have work."""

    def __init__(
        self, config: Config, run: RunFolder, learner: RestartableChannel, emit: Emit
    ) -> None:
        self.guard, self._emit, self._id = Condition(), emit, run.id
        self.commands = CommandState(config, emit, can_wait=True, folder=run.path)
        self.coordinator = Coordinator(run, learner, self.commands, emit)
        self.receiver = EpisodeReceiver(run, self.coordinator, self.guard, emit)
        self.is_over = False
        self._first_monitors = config.monitors.model_dump()
        self._connections: dict[str, Connection] = {}
        self._unconfirmed: dict[int, tuple[set[str], list[str]]] = {}  # by whom, and refusals

    def answer(self, connection: Connection, call: Message) -> Message:
        if (name := call["call"]) not in protocol.CALLS:
            raise InputError(f"there is no call {str(name)[:40]!r}")
        request, reply = protocol.CALLS[name]
        return reply.write(self._answer(connection, name, request.read(call)))

    def _answer(self, connection: Connection, name: str, call: Message) -> Message:
        if name == "welcome":
            return self._welcome(call)
        if name == "join":
            return self._join(connection, call)
        agent = connection.agent
        if agent is None or self._connections.get(agent.id) is not connection:
            raise SmoothRLError("this connection has not joined, or a newer one has its place")
        agent.heard_at = time.monotonic()
        if name == "show":
            self._emit(signals.CameraPictures(agent.name, call["pictures"]))
            return {}
        if name == "put":
            return self._put(call)
        if name == "get":
            with self.guard:
                path, record = self.coordinator.registry.file_of(call["version"])
            piece = piece_of(path, call["offset"], record["sha256"])
            return piece | {"episodes": record["episodes"]}
        with self.guard:
            match name:
                case "ask":
                    return self._ask(agent, call)
                case "has":
                    return {"has": [o for o in call["origins"] if self.receiver.has(o)]}
                case "confirm":
                    self._confirm(call["command"], agent, call["refusal"])
                case "tell":
                    self._emit(events.Alert(f"{agent.name}: {printable(call['text'][:2000])}"))
                case "leave":
                    self.disconnect(connection, "left")
        return {}

    def disconnect(self, connection: Connection, how: str = "cut off") -> None:
        with self.guard:
            if not (agent := connection.agent) or self._connections.get(agent.id) is not connection:
                return
            del self._connections[agent.id]
            agent.link = how
            for number in list(self._unconfirmed):
                self._confirm(number, agent, f"is {how}" if how != "left" else None)
            if not self.is_over:
                left, lost = events.Notice(f"{agent.name} has left"), f"{agent.name} is {how}"
                self._emit(left if how == "left" else events.Alert(lost))
            self.guard.notify_all()

    def broadcast(self) -> Message:
        """What every agent must know. It is sent when it changes, and as the heartbeat."""
        with self.guard:
            coordinator, config = self.coordinator, self.commands.config
            coordinator.registry.refresh()
            shared, first = protocol.shared_settings(config.to_message()), self._first_monitors
            shared["monitors"] = {k: v for k, v in shared["monitors"].items() if v != first[k]}
            return {
                "phase": coordinator.phase,
                "slots": coordinator.registry.slots(),
                "standing": protocol.command_record(self.commands.standing),
                "over": self.is_over,
                "settings": shared,
                "learned": coordinator.learned,
            }

    def announce(self, broadcast: Message) -> None:
        with self.guard:
            for connection in self._connections.values():
                connection.push(broadcast=protocol.BROADCAST.write(broadcast))

    def command(self, command: RunCommand) -> None:
        """For all robots, or the one that it names. It is confirmed by an event."""
        if command.name in ("heartbeat", "key"):
            return
        with self.guard:
            if command.name == "watch":  # the agent hears of it when it next asks for work
                for agent in self.coordinator.agents.values():
                    if agent.name == command.robot:
                        agent.watched_until = time.monotonic() + signals.WATCH_SEC
                return
            number, refusals = -1 if command.id is None else command.id, []
            try:
                targets = self._targets(command)
                if not command.robot and command.name not in _FOR_ONE:
                    self.commands.give(command)
            except SmoothRLError as error:
                targets, refusals = [], [str(error)]
            reached = {agent.id for agent in targets if agent.is_connected}
            if command.name in ("estop", "pause") or command.robot:
                away = [agent.name for agent in targets if agent.id not in reached]
                refusals += [f"{n} is cut off, and the command has not reached it" for n in away]
            for agent in targets:
                if command.name == "resume":
                    agent.missed = None
                elif command.name == "pause" and agent.id not in reached:
                    agent.missed = command
            if command.name in ("settings", "stop"):  # these travel with the news
                reached = set()
            for agent_id in reached:
                record = protocol.command_record(replace(command, id=number))
                self._connections[agent_id].push(command=record)
            if command.id is not None:
                self._unconfirmed[number] = reached, refusals
                self._confirm(number, None, None)
            self.guard.notify_all()

    def robots(self) -> list[Message]:
        with self.guard:
            return [agent.status() for agent in self.coordinator.agents.values()]

    @property
    def is_empty(self) -> bool:
        return not self._connections

    def _welcome(self, call: Message) -> Message:
        if call["protocol"] != protocol.PROTOCOL:
            raise InputError(
                f"the agent speaks version {call['protocol']} of the fleet's protocol, and the "
                f"learner {protocol.PROTOCOL}; install the same smoothrl on both"
            )
        fleet, spec = self.commands.config.fleet, self.coordinator.spec
        if fleet.follow:
            raise InputError(
                f"this learner only follows the run {fleet.follow}; connect to that one"
            )
        if call["by_redis"] != bool(fleet.redis_url):
            raise InputError(
                "fleet.redis_url must be set for the learner and its robots, or for none"
            )
        if call["is_scored"] != bool(self.commands.config.reward_model.path):
            raise InputError(
                "reward_model.path must be set for the learner and its robots, or for none; only "
                "the learner loads it"
            )
        standing = protocol.command_record(self.commands.standing)
        return {"run": self._id, "spec": spec and spec_record(spec), "standing": standing}

    def _join(self, connection: Connection, call: Message) -> Message:
        with self.guard:
            agents, name, key = self.coordinator.agents, printable(call["name"]), call["agent_id"]
            earlier = agents.pop(key, None)
            for other in [m for m in agents.values() if m.name == name and not m.is_connected]:
                del agents[other.id]  # this is its replacement
            if len(agents) >= _MAX_AGENTS:
                raise InputError(f"a run takes at most {_MAX_AGENTS} agents")
            if any(other.name == name for other in agents.values()):
                name = f"{name}-{printable(key[-4:])}"
            agent = AgentState(key, name, call["robots"], call["is_paced"], call["device"])
            if earlier:
                agent.episodes, agent.version = earlier.episodes, earlier.version
                agent.held = earlier.held
                if earlier.missed:
                    connection.push(command=protocol.command_record(replace(earlier.missed, id=-1)))
            agents[key], self._connections[key], connection.agent = agent, connection, agent
            self._emit(events.Notice(f"{name} {'is back' if earlier else 'has joined'}"))
            connection.push(broadcast=protocol.BROADCAST.write(self.broadcast()))
        return {}

    def _ask(self, agent: AgentState, call: Message) -> Message:
        before = agent.report
        agent.report = {key: call[key] for key in ("state", "reason", "spooled")}
        if before["state"] != agent.report["state"]:
            self._emit(signals.AgentStateChanged(agent.name, call["state"]))
        if call["spec"]:
            try:
                self.coordinator.admit(read_spec(call["spec"]))
            except InputError as error:
                del self._connections[agent.id], self.coordinator.agents[agent.id]
                for number in list(self._unconfirmed):
                    self._confirm(number, agent, None)
                self._emit(events.Alert(f"{agent.name} is refused: {printable(str(error))[:500]}"))
                raise
            self.guard.notify_all()
        wants = 0 if self.is_over else min(call["wants"], 2 * agent.robots)
        assignments = self.coordinator.grant(agent, set(call["held"]), wants)
        records = [protocol.ASSIGNMENT.of(assignment) for assignment in assignments]
        share, slots = self.coordinator.share(agent), self.coordinator.registry.slots()
        is_watched = time.monotonic() < agent.watched_until
        return {"assignments": records, "share": share, "slots": slots, "is_watched": is_watched}

    def _put(self, call: Message) -> Message:
        if self.coordinator.spec is None:
            raise SmoothRLError("an episode came before its robot's description")
        return self.receiver.put(call)

    def _targets(self, command: RunCommand) -> list[AgentState]:
        agents = [m for m in self.coordinator.agents.values() if m.link != "left"]
        names, name = ", ".join(agent.name for agent in agents[:20]) or "none", command.robot
        if name and not (agents := [agent for agent in agents if agent.name == name]):
            raise RequestError(f"there is no robot '{name[:64]}'; the robots are {names}")
        if command.name in _FOR_ONE and len(agents) != 1:
            raise RequestError(f"say which robot that is for, with --robot; they are {names}")
        return agents

    def _confirm(self, number: int, agent: AgentState | None, refusal: Any) -> None:
        if number not in self._unconfirmed:
            return
        awaited, refusals = self._unconfirmed[number]
        if agent and agent.id in awaited:
            awaited.remove(agent.id)
            refusals += [f"{agent.name}: {printable(str(refusal)[:500])}"] * bool(refusal)
        if not awaited:
            del self._unconfirmed[number]
            self._emit(signals.Ack(number, "; ".join(refusals[:10]) or None))
