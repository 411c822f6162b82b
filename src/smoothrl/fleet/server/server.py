"""The learner's end of every agent's connection. protocol.py has what passes over it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError, RequestError, SmoothRLError
from smoothrl.core.protocols import Message, RestartableChannel
from smoothrl.core.text import printable
from smoothrl.core.waiting import Condition
from smoothrl.fleet import protocol
from smoothrl.fleet.agent_state import AgentState, Link
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.fleet.file_transfer import piece_of
from smoothrl.fleet.protocol import PROTOCOL, Broadcast, Command, Push
from smoothrl.fleet.server.confirmations import Confirmations
from smoothrl.fleet.server.receiver import EpisodeReceiver
from smoothrl.fleet.shared_settings import shared_settings
from smoothrl.records import events, signals
from smoothrl.records.events import Emit
from smoothrl.records.signals import RunCommand
from smoothrl.records.spec import HeadSpec
from smoothrl.run.commands import CommandState
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.calls import Record

_MAX_AGENTS = 10_000  # each takes memory for as long as the run lasts
_MAX_ALERT_CHARS = 2000  # an agent's text is not trusted
_FOR_ONE_ROBOT = ("ready", "verdict")  # the commands that are about one scene


@dataclass(eq=False)
class Connection:
    """One socket, and the agent that has joined over it."""

    push: Callable[[Push], None]  # from any thread, without waiting
    agent: AgentState | None = None


class FleetServer:
    """Any thread may call it. `guard` is notified whenever the coordinator may have work."""

    def __init__(
        self, config: Config, run: RunFolder, learner: RestartableChannel, emit: Emit
    ) -> None:
        self._emit = emit
        self._run_id = run.id
        self._first_monitors = config.monitors.model_dump()
        self._connections: dict[str, Connection] = {}  # by agent
        self._confirmations = Confirmations(emit)
        self.guard = Condition()
        self.commands = CommandState(config, emit, can_wait=True, folder=run.path)
        self.coordinator = Coordinator(run, learner, self.commands, emit)
        self.receiver = EpisodeReceiver(run, self.coordinator, self.guard, emit)
        self.is_over = False

    @property
    def is_empty(self) -> bool:
        return not self._connections

    def robots(self) -> list[Message]:
        with self.guard:
            return [agent.status() for agent in self.coordinator.agents.values()]

    # What agents call.

    def answer(self, connection: Connection, call: Record) -> Record:
        match call:
            case protocol.Welcome():
                _check_release(call.protocol)
            case protocol.Describe():
                return self._describe(call)
            case protocol.Join():
                with self.guard:
                    self._join(connection, call)
            case _:
                return self._answer_joined(connection, call)
        return protocol.Done()

    def _answer_joined(self, connection: Connection, call: Record) -> Record:
        """Files are read and written outside the guard, so that they hold up nobody."""
        agent = self._agent_of(connection)
        if agent is None:
            raise SmoothRLError("this connection has not joined, or a newer one has its place")
        agent.heard_at = time.monotonic()
        match call:
            case protocol.Ask():
                with self.guard:
                    return self._ask(agent, call)
            case protocol.Put():
                return self._put(call)
            case protocol.Get():
                return self._get(call)
            case protocol.Has():
                with self.guard:
                    return protocol.Arrived(list(filter(self.receiver.has, call.origins)))
            case protocol.Amend():
                with self.guard:
                    self.coordinator.amend(agent, call)
            case protocol.Confirm():
                with self.guard:
                    if agent.owed and agent.owed.id == call.command_id:
                        agent.owed = None
                    self._confirmations.add(call.command_id, agent, call.refusal)
            case protocol.Show():
                self._emit(signals.CameraPictures(agent.name, call.pictures))
            case protocol.Tell():
                text = printable(call.text[:_MAX_ALERT_CHARS])
                with self.guard:
                    self._emit(events.Alert(f"{agent.name}: {text}"))
            case protocol.Leave():
                self.disconnect(connection, "left")
        return protocol.Done()

    def disconnect(self, connection: Connection, how: Link = "cut off") -> None:
        with self.guard:
            agent = self._agent_of(connection)
            if agent is None:
                return
            del self._connections[agent.id]
            agent.link = how
            event: events.Event
            if how == "left":
                self._confirmations.give_up_on(agent, None)
                event = events.Notice(f"{agent.name} has left")
            else:
                self._confirmations.give_up_on(agent, "is cut off")
                event = events.Alert(f"{agent.name} is cut off")
            if not self.is_over:
                self._emit(event)
            self.guard.notify_all()

    def _agent_of(self, connection: Connection) -> AgentState | None:
        """None unless it is that agent's newest connection."""
        agent = connection.agent
        if agent and self._connections.get(agent.id) is connection:
            return agent
        return None

    def _describe(self, call: protocol.Describe) -> protocol.RunDescription:
        config = self.commands.config
        if config.fleet.follow:
            raise InputError(
                f"this learner only follows the run {config.fleet.follow}; connect to that one"
            )
        if call.by_redis != bool(config.fleet.redis_url):
            raise InputError(
                "fleet.redis_url must be set for the learner and its robots, or for none"
            )
        if call.is_scored != bool(config.reward_model.path):
            raise InputError(
                "reward_model.path must be set for the learner and its robots, or for none; only "
                "the learner loads it"
            )
        return protocol.RunDescription(self._run_id, self.coordinator.spec, self._standing())

    def _join(self, connection: Connection, call: protocol.Join) -> None:
        agents = self.coordinator.agents
        earlier = agents.pop(call.agent_id, None)
        owed = earlier.owed if earlier else self._owed_to(printable(call.name))
        name = self._claim_name(printable(call.name), call.agent_id)
        if len(agents) >= _MAX_AGENTS:
            raise InputError(f"a run takes at most {_MAX_AGENTS} agents")
        agent = AgentState(call.agent_id, name, call.robots, call.is_paced, call.device)
        if earlier:
            agent.episodes = earlier.episodes
            agent.version = earlier.version
            agent.held = earlier.held
        if owed:
            agent.owed = owed
            connection.push(Push(command=owed))
        agents[agent.id] = agent
        connection.agent = agent
        self._connections[agent.id] = connection
        self._emit(events.Notice(f"{name} is back" if earlier else f"{name} has joined"))
        connection.push(Push(broadcast=self.broadcast()))

    def _owed_to(self, name: str) -> Command | None:
        """An agent with a new spool is still the robot that the operator paused by this name."""
        for other in self.coordinator.agents.values():
            if other.name == name and not other.is_connected:
                return other.owed
        return None

    def _claim_name(self, name: str, agent_id: str) -> str:
        """An agent replaces one of its name that has gone, and never one that is still here."""
        agents = self.coordinator.agents
        for other in list(agents.values()):
            if other.name == name and not other.is_connected:
                del agents[other.id]
        if any(other.name == name for other in agents.values()):
            return f"{name}-{printable(agent_id[-4:])}"
        return name

    def _ask(self, agent: AgentState, call: protocol.Ask) -> protocol.Grant:
        has_changed = call.state != agent.state
        agent.state = call.state
        agent.reason = call.reason
        agent.spooled = call.spooled
        agent.version = call.version
        agent.scene = call.scene
        if has_changed:
            self._emit(signals.AgentStateChanged(agent.name, call.state))
        if call.spec:
            self._admit(agent, call.spec)
        wants = 0 if self.is_over else min(call.wants, 2 * agent.robots)
        return protocol.Grant(
            assignments=self.coordinator.grant(agent, set(call.held), wants),
            share=self.coordinator.share(agent),
            slots=self._slots(),
            is_watched=time.monotonic() < agent.watched_until,
        )

    def _admit(self, agent: AgentState, spec: HeadSpec) -> None:
        try:
            self.coordinator.admit(spec)
        except InputError as error:
            del self._connections[agent.id]
            del self.coordinator.agents[agent.id]
            self._confirmations.give_up_on(agent, None)
            self._emit(events.Alert(f"{agent.name} is refused: {printable(str(error))[:500]}"))
            raise
        self.guard.notify_all()

    def _put(self, call: protocol.Put) -> protocol.Receipt:
        if self.coordinator.spec is None:
            raise SmoothRLError("an episode came before its robot's description")
        return self.receiver.put(call)

    def _get(self, call: protocol.Get) -> protocol.HeadPiece:
        with self.guard:
            path, record = self.coordinator.registry.file_of(call.version)
        return protocol.HeadPiece(piece_of(path, call.offset, record["sha256"]), record["episodes"])

    # What all agents are told.

    def broadcast(self) -> Broadcast:
        with self.guard:
            self.coordinator.registry.refresh()
            return Broadcast(
                phase=self.coordinator.phase,
                learned=self.coordinator.learned,
                slots=self._slots(),
                standing=self._standing(),
                settings=self._settings(),
                is_over=self.is_over,
            )

    def announce(self, broadcast: Broadcast) -> None:
        with self.guard:
            for connection in self._connections.values():
                connection.push(Push(broadcast=broadcast))

    def _slots(self) -> protocol.Slots:
        registry = self.coordinator.registry
        return protocol.Slots(registry.current, registry.last_good, registry.pinned)

    def _standing(self) -> Command | None:
        standing = self.commands.standing
        return Command.of(standing) if standing else None

    def _settings(self) -> Message:
        """Each robot keeps its own monitors, but for those that were changed during the run."""
        settings: Message = shared_settings(self.commands.config.to_message())
        settings["monitors"] = {
            key: value
            for key, value in settings["monitors"].items()
            if value != self._first_monitors[key]
        }
        return settings

    # The operator's commands.

    def command(self, command: RunCommand) -> None:
        """For all robots, or the one that it names. It is confirmed by an event."""
        if command.name in ("heartbeat", "key"):
            return
        with self.guard:
            if command.name == "watch":
                self._watch(command.robot)
                return
            try:
                targets = self._targets(command)
                if not command.robot and command.name not in _FOR_ONE_ROBOT:
                    self.commands.give(command)
                elif command.name == "resume" and targets[0].is_connected:
                    self._release_one(targets[0], command)
            except SmoothRLError as error:
                reached: list[AgentState] = []
                refusals = [str(error)]
            else:
                reached = self._pass_on(command, targets)
                refusals = _out_of_reach(command, targets)
            if command.id is not None:
                self._confirmations.expect(command.id, reached, refusals)
            self.guard.notify_all()

    def _release_one(self, resumed: AgentState, command: RunCommand) -> None:
        """A pause of the whole fleet, under which nobody gets work, becomes one of each other."""
        standing = self.commands.standing
        if standing is None:
            return
        if standing.name != "pause":
            remedy = "reset that first" if standing.name == "estop" else "resume all robots"
            raise RequestError(f"the whole fleet is stopped ({standing.reason}); {remedy}", 409)
        agents = self.coordinator.agents.values()
        others = [agent for agent in agents if agent is not resumed and not agent.owed]
        self._pass_on(replace(standing, id=command.id), others)
        self.commands.give(RunCommand("resume"))

    def _watch(self, name: str | None) -> None:
        """The agent hears of it when it next asks for work."""
        for agent in self.coordinator.agents.values():
            if agent.name == name:
                agent.watched_until = time.monotonic() + signals.WATCH_SEC

    def _targets(self, command: RunCommand) -> list[AgentState]:
        agents = [agent for agent in self.coordinator.agents.values() if agent.link != "left"]
        names = ", ".join(agent.name for agent in agents[:20]) or "none"
        if command.robot:
            agents = [agent for agent in agents if agent.name == command.robot]
            if not agents:
                unknown = command.robot[:64]
                raise RequestError(f"there is no robot '{unknown}'; the robots are {names}")
        if command.name in _FOR_ONE_ROBOT and len(agents) != 1:
            raise RequestError(f"say which robot that is for, with --robot; they are {names}")
        return agents

    def _pass_on(self, command: RunCommand, targets: list[AgentState]) -> list[AgentState]:
        """Returns the agents that it has been sent to."""
        if command.name not in protocol.COMMAND_NAMES:  # settings and a stop go in the broadcast
            return []
        sent = Command.of(command)
        for agent in targets:
            if command.name == "pause":  # a link that has just dropped still looks connected
                agent.owed = sent
            elif command.name == "resume" and (agent.is_connected or not command.robot):
                agent.owed = None
            if agent.is_connected:
                self._connections[agent.id].push(Push(command=sent))
        return [agent for agent in targets if agent.is_connected]


def _check_release(agents_protocol: int) -> None:
    if agents_protocol == PROTOCOL:
        return
    older = "this agent" if agents_protocol < PROTOCOL else "the learner"
    raise InputError(
        f"this agent speaks version {agents_protocol} of the fleet's protocol, and the learner "
        f"version {PROTOCOL}; upgrade {older}, so that both have the same release of smoothrl"
    )


def _out_of_reach(command: RunCommand, targets: list[AgentState]) -> list[str]:
    """The operator must know of a robot that has not been stopped, or that they have named."""
    if command.name not in ("estop", "pause") and not command.robot:
        return []
    away = [agent.name for agent in targets if not agent.is_connected]
    later = "; it will pause when it is back" if command.name == "pause" else ""
    return [f"{name} is cut off, and the command has not reached it{later}" for name in away]
