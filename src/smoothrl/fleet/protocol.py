"""Every message between an agent and its learner. docs/formats.md describes them."""

from typing import Annotated, Literal, get_args

from pydantic import Field, PlainSerializer, PlainValidator

from smoothrl.core.protocols import Message
from smoothrl.records.assignment import Assignment
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.mark import Verdict
from smoothrl.records.signals import RunCommand
from smoothrl.records.spec import HeadSpec
from smoothrl.records.spec_record import read_spec, spec_record
from smoothrl.transport.calls import Call, Record

PROTOCOL = 3  # both ends must have the same, so it rises with any change to these records
ROUTE = "/agent"

AssignmentKey = tuple[str, int]  # its set of recordings, and its number
Device = dict[str, str | int | float | None]

_Spec = Annotated[HeadSpec, PlainValidator(read_spec), PlainSerializer(spec_record)]

# All that a learner can have a robot do. None of it names any code.
_CommandName = Literal["estop", "reset", "pause", "resume", "fault", "ready", "verdict"]
COMMAND_NAMES = get_args(_CommandName)


# The parts of other messages.


class Command(Record):
    """The part of a RunCommand that a learner may give to an agent."""

    name: _CommandName
    id: int | None = None  # if the learner waits for a Confirm
    reason: str = ""
    now: bool = False
    verdict: Verdict | None = None

    @staticmethod
    def of(command: RunCommand) -> "Command":
        return Command.read(vars(command))

    def for_robot(self) -> RunCommand:
        return RunCommand(self.name, self.id, self.reason, self.now, self.verdict)


class Piece(Record):
    """A part of a file, with the size and the hash of the whole."""

    offset: int
    size: int
    sha256: str
    data: bytes  # compressed with zlib


class Slots(Record):
    """The part of the learner's registry that an agent's follows."""

    current: int
    last_good: int
    pinned: bool


class Scene(Record):
    """How a robot's operator is to set the scene of its next episode."""

    task: Annotated[str, Field(max_length=2000)] = ""
    is_second_trial: bool | None = None  # None outside pairs


class Share(Record):
    """What an agent may do by itself if it is cut off: its part of the training that is left."""

    count: int = 0  # episodes
    episodes: int = 0  # of training so far, which the noise falls with
    frames: int = 0  # of training so far


# The learner's replies.


class Done(Record):
    """The call has succeeded."""


class RunDescription(Record):
    """What an agent must know before it starts its robot."""

    run: str  # its id
    spec: _Spec | None = None  # None until a robot has been admitted
    standing: Command | None = None  # a stop or a pause that holds for all robots


class Grant(Record):
    """New assignments, and the heads to run them with."""

    assignments: list[Assignment]
    share: Share
    slots: Slots
    is_watched: bool  # a dashboard wants the agent's pictures


class Receipt(Record):
    """How far an upload has got."""

    next_offset: int | None  # None once the learner has the episode for good


class Arrived(Record):
    """Those of the episodes in question that the learner has."""

    origins: list[str]


class HeadPiece(Record):
    """A part of a head version's file."""

    piece: Piece
    episodes: int  # that the version has learned from


# What an agent may call, in the order in which it first does.


class Welcome(Call[Done]):
    """Refused only for another protocol. It never changes, so that any two releases can tell."""

    protocol: int


class Describe(Call[RunDescription]):
    """Which run is this? Refused if the agent's settings do not go with it."""

    by_redis: bool
    is_scored: bool


class Join(Call[Done]):
    """Take part in the run. The calls below are only for a connection that has joined."""

    agent_id: Annotated[str, Field(min_length=1, max_length=300)]
    name: Annotated[str, Field(min_length=1, max_length=64)]
    robots: Annotated[int, Field(ge=1, le=1024)]
    is_paced: bool  # it is on the virtual clock, and can wait for the learner
    device: Annotated[Device, Field(max_length=32)]


class Ask(Call[Grant]):
    """Ask for work. It is also the agent's heartbeat, and says how its robot is."""

    held: list[AssignmentKey]  # whose episodes the learner does not have yet
    wants: int  # assignments
    state: Annotated[str, Field(min_length=1, max_length=32)]
    reason: Annotated[str, Field(min_length=1, max_length=2000)] | None
    spooled: int  # episodes
    version: int | None  # of the episode that it started last
    scene: Scene
    spec: _Spec | None  # once on each connection, when the robot has passed its start-up


class Put(Call[Receipt]):
    """Upload a piece of an episode's recording."""

    recordings: str
    summary: EpisodeSummary
    piece: Piece


class Has(Call[Arrived]):
    """Which of these episodes has the learner read from Redis?"""

    origins: list[str]


class Amend(Call[Done]):
    """The operator has changed the verdict of an episode that the learner has."""

    origin: str
    verdict: Verdict
    time: Annotated[str, Field(max_length=32)]  # by which one that comes again is known


class Get(Call[HeadPiece]):
    """Download a piece of a head version."""

    version: int
    offset: int


class Confirm(Call[Done]):
    """The robot has obeyed a Command, or says why not."""

    command_id: int
    refusal: str | None


class Show(Call[Done]):
    """Pictures for the dashboard, as in signals.CameraPictures."""

    pictures: Annotated[dict[str, tuple[bytes, float]], Field(max_length=8)]


class Tell(Call[Done]):
    """Pass on an alert."""

    text: str


class Leave(Call[Done]):
    """The agent ends on purpose, so that nobody is alerted."""


CALLS = {
    kind.call_name(): kind
    for kind in (Welcome, Describe, Join, Ask, Put, Has, Amend, Get, Confirm, Show, Tell, Leave)
}


# What the learner sends unasked.


class Broadcast(Record):
    """What every agent must know. It is sent when it changes, and as the heartbeat.

    Any change has an agent ask for work at once, which is all that the first three are for.
    """

    phase: str
    learned: int
    slots: Slots
    standing: Command | None
    settings: Message  # of the config, only what shared_settings.py allows
    is_over: bool


class Push(Record):
    """It has one of the two."""

    broadcast: Broadcast | None = None
    command: Command | None = None


# What travels through Redis.


class StreamEntry(Record):
    """It stands alone, since a learner that follows the run hears nothing else from the robots."""

    protocol: int
    spec: _Spec | None = None
    upload: Put | None = None  # None says that the run is done
