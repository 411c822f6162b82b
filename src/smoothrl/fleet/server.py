"""The learner's end of every member's connection. docs/fleet.md describes what passes over it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from smoothrl.core.config import Config
from smoothrl.core.errors import InputError, RequestError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.spec import HeadSpec
from smoothrl.core.text import printable
from smoothrl.core.waiting import Condition
from smoothrl.fleet.agent_state import PROTOCOL, AgentState
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.fleet.file_transfer import piece_of
from smoothrl.fleet.receiver import EpisodeReceiver
from smoothrl.robot.commands import CommandState
from smoothrl.storage.run_folder import RunFolder

_MAX_AGENTS = 10_000
_FOR_ONE = ("ready", "verdict")

# An agent has no use for these, and one of the first release would refuse them.
_LEARNERS_OWN = {"algorithm", "demos"}


class _Joining(BaseModel):
    agent: str = Field(max_length=300)
    name: str = Field(min_length=1, max_length=64)
    robots: int = Field(ge=1, le=1024)
    is_paced: bool
    device: dict[str, str | int | float | None] = Field(max_length=32)


class _Report(BaseModel):
    state: str = Field(max_length=32)
    reason: str | None = Field(max_length=2000)
    spooled: int


@dataclass(eq=False)
class Connection:
    """One connection."""

    push: Callable[[Message], None]  # from any thread, without waiting
    agent: AgentState | None = None


class FleetServer:
    """Any thread may call it. `guard` is notified whenever the foreman may have work."""

    def __init__(self, config: Config, run: RunFolder, emit: Callable[[Message], None]) -> None:
        self.guard, self._emit, self._id = Condition(), emit, run.id
        self.commands = CommandState(config, emit, can_wait=True, folder=run.path)
        self.coordinator = Coordinator(run, self.commands, emit)
        self.receiver = EpisodeReceiver(run, self.coordinator, self.guard, emit)
        self.is_over = False
        self._first_monitors = config.monitors.model_dump()
        self._connections: dict[str, Connection] = {}
        self._unconfirmed: dict[int, tuple[set[str], list[str]]] = {}  # by whom, and refusals

    def answer(self, connection: Connection, call: Message) -> Message:
        name, agent = call["call"], connection.agent
        if name == "welcome":
            return self._welcome(call)
        if name == "join":
            return self._join(connection, _Joining.model_validate(call))
        if agent is None or self._connections.get(agent.id) is not connection:
            raise SmoothRLError("this connection has not joined, or a newer one has its place")
        agent.heard_at = time.monotonic()
        if name == "put":
            return self._put(call)
        if name == "get":
            with self.guard:
                path, record = self.coordinator.registry.file_of(call["version"])
            return piece_of(path, call["offset"], record["sha256"]) | {
                "episodes": record["episodes"]
            }
        with self.guard:
            match name:
                case "ask":
                    return self._ask(agent, call)
                case "has":
                    return {"has": [o for o in call["origins"] if self.receiver.has(o)]}
                case "confirm":
                    self._confirm(call["order"], agent, call["refusal"])
                case "tell":
                    self._emit({"alert": f"{agent.name}: {printable(call['text'][:2000])}"})
                case "leave":
                    self.part(connection, "left")
                case _:
                    raise InputError(f"there is no call {str(name)[:40]!r}")
        return {}

    def part(self, connection: Connection, how: str = "cut off") -> None:
        with self.guard:
            if not (agent := connection.agent) or self._connections.get(agent.id) is not connection:
                return
            del self._connections[agent.id]
            agent.link = how
            for number in list(self._unconfirmed):
                self._confirm(number, agent, f"is {how}" if how != "left" else None)
            if not self.is_over:
                kind, verb = ("notice", "has") if how == "left" else ("alert", "is")
                self._emit({kind: f"{agent.name} {verb} {how}"})
            self.guard.notify_all()

    def news(self) -> Message:
        """What every member must know. It is sent when it changes, and as the heartbeat."""
        with self.guard:
            coordinator, config = self.coordinator, self.commands.config
            coordinator.registry.refresh()
            monitors = config.monitors.model_dump(mode="json")
            changed = {k: v for k, v in monitors.items() if v != self._first_monitors[k]}
            return {
                "phase": coordinator.phase,
                "slots": coordinator.registry.slots(),
                "standing": self.commands.standing,
                "over": self.is_over,
                "settings": {
                    "train": config.train.model_dump(mode="json", exclude=_LEARNERS_OWN),
                    "release": config.release.model_dump(
                        include={"rollback_drop", "hold_episodes"}
                    ),
                    "monitors": changed,
                },
            }

    def announce(self, news: Message) -> None:
        with self.guard:
            for connection in self._connections.values():
                connection.push({"news": news})

    def command(self, command: Message) -> None:
        """From the desk, for all robots or the one that it names. It is confirmed by an event."""
        if command["order"] in ("heartbeat", "key"):
            return
        with self.guard:
            number, refusals = command.get("id", -1), []
            try:
                targets = self._targets(command)
                if not command.get("robot") and command["order"] not in _FOR_ONE:
                    self.commands.give(command)
            except SmoothRLError as error:
                targets, refusals = [], [str(error)]
            reached = {agent.id for agent in targets if agent.is_connected}
            if command["order"] in ("estop", "pause") or command.get("robot"):
                refusals += [
                    f"{agent.name} is cut off, and the order has not reached it"
                    for agent in targets
                    if agent.id not in reached
                ]
            for agent in targets:
                if command["order"] == "resume":
                    agent.missed = None
                elif command["order"] == "pause" and agent.id not in reached:
                    agent.missed = command
            if command["order"] in ("settings", "stop"):  # these travel with the news
                reached = set()
            for agent_id in reached:
                self._connections[agent_id].push({"order": {**command, "id": number}})
            if "id" in command:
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
        if call["protocol"] != PROTOCOL:
            raise InputError(
                f"the agent speaks version {call['protocol']} of the fleet's protocol, and the "
                f"learner {PROTOCOL}; install the same smoothrl on both"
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
        return {
            "run": self._id,
            "spec": spec and spec.to_message(),
            "standing": self.commands.standing,
        }

    def _join(self, connection: Connection, joining: _Joining) -> Message:
        with self.guard:
            agents, name = self.coordinator.agents, printable(joining.name)
            earlier = agents.pop(joining.agent, None)
            for other in [m for m in agents.values() if m.name == name and not m.is_connected]:
                del agents[other.id]  # this is its replacement
            if len(agents) >= _MAX_AGENTS:
                raise InputError(f"a run takes at most {_MAX_AGENTS} agents")
            if any(other.name == name for other in agents.values()):
                name = f"{name}-{printable(joining.agent[-4:])}"
            agent = AgentState(
                joining.agent, name, joining.robots, joining.is_paced, joining.device
            )
            if earlier:
                agent.episodes, agent.version = earlier.episodes, earlier.version
                agent.held = earlier.held
                if earlier.missed:
                    connection.push({"order": {**earlier.missed, "id": -1}})
            agents[agent.id], self._connections[agent.id], connection.agent = (
                agent,
                connection,
                agent,
            )
            self._emit({"notice": f"{name} {'is back' if earlier else 'has joined'}"})
            connection.push({"news": self.news()})
        return {}

    def _ask(self, agent: AgentState, call: Message) -> Message:
        before, agent.report = agent.report, _Report.model_validate(call).model_dump()
        if before["state"] != agent.report["state"]:
            self._emit({"robot": agent.name, "robot_state": agent.report["state"]})
        if call["spec"]:
            try:
                self.coordinator.admit(HeadSpec.from_message(call["spec"]))
            except InputError as error:
                del self._connections[agent.id], self.coordinator.agents[agent.id]
                for number in list(self._unconfirmed):
                    self._confirm(number, agent, None)
                self._emit({"alert": f"{agent.name} is refused: {printable(str(error))[:500]}"})
                raise
            self.guard.notify_all()
        held = {(str(name), int(number)) for name, number in call["held"]}
        wants = 0 if self.is_over else min(int(call["wants"]), 2 * agent.robots)
        assignments = self.coordinator.grant(agent, held, wants)
        return {
            "tickets": [vars(assignment) for assignment in assignments],
            "share": self.coordinator.share(agent),
            "slots": self.coordinator.registry.slots(),
        }

    def _put(self, call: Message) -> Message:
        if self.coordinator.spec is None:
            raise SmoothRLError("an episode came before its robot's description")
        return self.receiver.put(call)

    def _targets(self, command: Message) -> list[AgentState]:
        agents = [m for m in self.coordinator.agents.values() if m.link != "left"]
        names, name = (
            ", ".join(agent.name for agent in agents[:20]) or "none",
            command.get("robot"),
        )
        if name and not (agents := [agent for agent in agents if agent.name == name]):
            raise RequestError(f"there is no robot '{name[:64]}'; the robots are {names}")
        if command["order"] in _FOR_ONE and len(agents) != 1:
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
            self._emit({"ack": number, "refusal": "; ".join(refusals[:10]) or None})
