"""The learner's end of every member's connection. docs/fleet.md describes what passes over it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field

from smoothrl.core.config import Config
from smoothrl.core.errors import InputError, RequestError, SmoothRLError
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.interfaces import Message
from smoothrl.core.text import printable
from smoothrl.core.waiting import Condition
from smoothrl.fleet.foreman import Foreman
from smoothrl.fleet.intake import Intake
from smoothrl.fleet.member import PROTOCOL, Member
from smoothrl.fleet.pieces import piece_of
from smoothrl.robot.orders import Orders
from smoothrl.store.run_folder import RunFolder

_MOST_MEMBERS = 10_000
_FOR_ONE = ("ready", "verdict")

# An agent has no use for these, and one of the first release would refuse them.
_LEARNERS_OWN = {"algorithm", "demos"}


class _Joining(BaseModel):
    member: str = Field(max_length=300)
    name: str = Field(min_length=1, max_length=64)
    robots: int = Field(ge=1, le=1024)
    is_paced: bool
    device: dict[str, str | int | float | None] = Field(max_length=32)


class _Report(BaseModel):
    state: str = Field(max_length=32)
    reason: str | None = Field(max_length=2000)
    spooled: int


@dataclass(eq=False)
class Seat:
    """One connection."""

    push: Callable[[Message], None]  # from any thread, without waiting
    member: Member | None = None


class Hub:
    """Any thread may call it. `guard` is notified whenever the foreman may have work."""

    def __init__(self, config: Config, run: RunFolder, emit: Callable[[Message], None]) -> None:
        self.guard, self._emit, self._id = Condition(), emit, run.id
        self.orders = Orders(config, emit, can_wait=True, folder=run.path)
        self.foreman = Foreman(run, self.orders, emit)
        self.intake = Intake(run, self.foreman, self.guard, emit)
        self.is_over = False
        self._first_monitors = config.monitors.model_dump()
        self._seats: dict[str, Seat] = {}
        self._unconfirmed: dict[int, tuple[set[str], list[str]]] = {}  # by whom, and refusals

    def answer(self, seat: Seat, call: Message) -> Message:
        name, member = call["call"], seat.member
        if name == "welcome":
            return self._welcome(call)
        if name == "join":
            return self._join(seat, _Joining.model_validate(call))
        if member is None or self._seats.get(member.id) is not seat:
            raise SmoothRLError("this connection has not joined, or a newer one has its place")
        member.heard_at = time.monotonic()
        if name == "put":
            return self._put(call)
        if name == "get":
            with self.guard:
                path, record = self.foreman.registry.file_of(call["version"])
            return piece_of(path, call["offset"], record["sha256"]) | {
                "episodes": record["episodes"]
            }
        with self.guard:
            match name:
                case "ask":
                    return self._ask(member, call)
                case "has":
                    return {"has": [o for o in call["origins"] if self.intake.has(o)]}
                case "confirm":
                    self._confirm(call["order"], member, call["refusal"])
                case "tell":
                    self._emit({"alert": f"{member.name}: {printable(call['text'][:2000])}"})
                case "leave":
                    self.part(seat, "left")
                case _:
                    raise InputError(f"there is no call {str(name)[:40]!r}")
        return {}

    def part(self, seat: Seat, how: str = "cut off") -> None:
        with self.guard:
            if not (member := seat.member) or self._seats.get(member.id) is not seat:
                return
            del self._seats[member.id]
            member.link = how
            for number in list(self._unconfirmed):
                self._confirm(number, member, f"is {how}" if how != "left" else None)
            if not self.is_over:
                kind, verb = ("notice", "has") if how == "left" else ("alert", "is")
                self._emit({kind: f"{member.name} {verb} {how}"})
            self.guard.notify_all()

    def news(self) -> Message:
        """What every member must know. It is sent when it changes, and as the heartbeat."""
        with self.guard:
            foreman, config = self.foreman, self.orders.config
            foreman.registry.refresh()
            monitors = config.monitors.model_dump(mode="json")
            changed = {k: v for k, v in monitors.items() if v != self._first_monitors[k]}
            return {
                "phase": foreman.phase,
                "slots": foreman.registry.slots(),
                "standing": self.orders.standing,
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
            for seat in self._seats.values():
                seat.push({"news": news})

    def order(self, order: Message) -> None:
        """From the desk, for all robots or the one that it names. It is confirmed by an event."""
        if order["order"] in ("heartbeat", "key"):
            return
        with self.guard:
            number, refusals = order.get("id", -1), []
            try:
                targets = self._targets(order)
                if not order.get("robot") and order["order"] not in _FOR_ONE:
                    self.orders.give(order)
            except SmoothRLError as error:
                targets, refusals = [], [str(error)]
            reached = {member.id for member in targets if member.is_connected}
            if order["order"] in ("estop", "pause") or order.get("robot"):
                refusals += [
                    f"{member.name} is cut off, and the order has not reached it"
                    for member in targets
                    if member.id not in reached
                ]
            for member in targets:
                if order["order"] == "resume":
                    member.missed = None
                elif order["order"] == "pause" and member.id not in reached:
                    member.missed = order
            if order["order"] in ("settings", "stop"):  # these travel with the news
                reached = set()
            for member_id in reached:
                self._seats[member_id].push({"order": {**order, "id": number}})
            if "id" in order:
                self._unconfirmed[number] = reached, refusals
                self._confirm(number, None, None)
            self.guard.notify_all()

    def robots(self) -> list[Message]:
        with self.guard:
            return [member.status() for member in self.foreman.members.values()]

    @property
    def is_empty(self) -> bool:
        return not self._seats

    def _welcome(self, call: Message) -> Message:
        if call["protocol"] != PROTOCOL:
            raise InputError(
                f"the agent speaks version {call['protocol']} of the fleet's protocol, and the "
                f"learner {PROTOCOL}; install the same smoothrl on both"
            )
        fleet, spec = self.orders.config.fleet, self.foreman.spec
        if fleet.follow:
            raise InputError(
                f"this learner only follows the run {fleet.follow}; connect to that one"
            )
        if call["by_redis"] != bool(fleet.redis_url):
            raise InputError(
                "fleet.redis_url must be set for the learner and its robots, or for none"
            )
        if call["is_scored"] != bool(self.orders.config.reward_model.path):
            raise InputError(
                "reward_model.path must be set for the learner and its robots, or for none; only "
                "the learner loads it"
            )
        return {
            "run": self._id,
            "spec": spec and spec.to_message(),
            "standing": self.orders.standing,
        }

    def _join(self, seat: Seat, joining: _Joining) -> Message:
        with self.guard:
            members, name = self.foreman.members, printable(joining.name)
            earlier = members.pop(joining.member, None)
            for other in [m for m in members.values() if m.name == name and not m.is_connected]:
                del members[other.id]  # this is its replacement
            if len(members) >= _MOST_MEMBERS:
                raise InputError(f"a run takes at most {_MOST_MEMBERS} agents")
            if any(other.name == name for other in members.values()):
                name = f"{name}-{printable(joining.member[-4:])}"
            member = Member(joining.member, name, joining.robots, joining.is_paced, joining.device)
            if earlier:
                member.episodes, member.version = earlier.episodes, earlier.version
                member.held = earlier.held
                if earlier.missed:
                    seat.push({"order": {**earlier.missed, "id": -1}})
            members[member.id], self._seats[member.id], seat.member = member, seat, member
            self._emit({"notice": f"{name} {'is back' if earlier else 'has joined'}"})
            seat.push({"news": self.news()})
        return {}

    def _ask(self, member: Member, call: Message) -> Message:
        before, member.report = member.report, _Report.model_validate(call).model_dump()
        if before["state"] != member.report["state"]:
            self._emit({"robot": member.name, "robot_state": member.report["state"]})
        if call["spec"]:
            try:
                self.foreman.admit(HeadSpec.from_message(call["spec"]))
            except InputError as error:
                del self._seats[member.id], self.foreman.members[member.id]
                for number in list(self._unconfirmed):
                    self._confirm(number, member, None)
                self._emit({"alert": f"{member.name} is refused: {printable(str(error))[:500]}"})
                raise
            self.guard.notify_all()
        held = {(str(name), int(number)) for name, number in call["held"]}
        wants = 0 if self.is_over else min(int(call["wants"]), 2 * member.robots)
        tickets = self.foreman.grant(member, held, wants)
        return {
            "tickets": [vars(ticket) for ticket in tickets],
            "share": self.foreman.share(member),
            "slots": self.foreman.registry.slots(),
        }

    def _put(self, call: Message) -> Message:
        if self.foreman.spec is None:
            raise SmoothRLError("an episode came before its robot's description")
        return self.intake.put(call)

    def _targets(self, order: Message) -> list[Member]:
        members = [m for m in self.foreman.members.values() if m.link != "left"]
        names, name = (
            ", ".join(member.name for member in members[:20]) or "none",
            order.get("robot"),
        )
        if name and not (members := [member for member in members if member.name == name]):
            raise RequestError(f"there is no robot '{name[:64]}'; the robots are {names}")
        if order["order"] in _FOR_ONE and len(members) != 1:
            raise RequestError(f"say which robot that is for, with --robot; they are {names}")
        return members

    def _confirm(self, number: int, member: Member | None, refusal: Any) -> None:
        if number not in self._unconfirmed:
            return
        awaited, refusals = self._unconfirmed[number]
        if member and member.id in awaited:
            awaited.remove(member.id)
            refusals += [f"{member.name}: {printable(str(refusal)[:500])}"] * bool(refusal)
        if not awaited:
            del self._unconfirmed[number]
            self._emit({"ack": number, "refusal": "; ".join(refusals[:10]) or None})
