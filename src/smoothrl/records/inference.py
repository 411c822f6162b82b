"""What a robot and its inference role say to each other. None of it is stored.

On a channel each record is a map of its fields: `record` writes that, and `read` reads it.
"""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from typing_extensions import NotRequired, TypedDict

from smoothrl.core.protocols import Array, Message
from smoothrl.perception.observation import Observation


class Answer(TypedDict):
    """What the base made of one observation. A head gets it as `proposal.answer`."""

    actions: Array  # (H, A). Empty if the base gives only features.
    features: Array  # (F,)
    embeddings: NDArray[Any]  # (N, D)
    candidates: NotRequired[Array]  # (N, H, A), if several were asked for. `actions` is the first.
    is_encoded: NotRequired[bool]  # the robot's pictures went through `model.encoder`
    logprob: NotRequired[Array | None]
    server: NotRequired[str]  # which one answered, where there are several
    version: NotRequired[int | str]


@dataclass
class BaseDescription:
    """What a base declares of itself, and what it is sent."""

    declared: Message  # its metadata, with the keys of records/declarations.py
    identity: Message  # by which it is told from another base
    is_foreign: bool  # a server or a LeRobot checkpoint, whose seams are smoothed
    can_batch: bool
    takes: list[str]  # the robot's keys that reach it
    sent: dict[str, str]  # the form of each key, after `model.inputs`
    state: Any  # the state vector among those, or None
    images: dict[str, tuple[str, float]]  # the layout and the brightest value of each picture


@dataclass
class InferenceRequest:
    """A robot asks for a chunk."""

    id: int
    observation: Observation
    committed: Array | None  # (budget, A). None at an episode's start.
    robot: Message  # what the robot declares, and the `inputs` of its head
    space: Message  # the record of its ActionSpace
    history: list[Observation] = field(default_factory=list)  # at the ages that the base reads
    legal: Any = None  # a discrete robot's mask
    candidates: int = 1
    noise_scale: float = 1.0  # of the input noise, for a base that takes it
    seed: int | None = None  # for the base's random streams, where a run must repeat
    at_rest: bool = False  # the robot waits for the reply
    is_real_time: bool = True  # otherwise no deadline passes while the base works
    probe: bool = False  # no row will run, and the reply describes the base
    checked: str | None = None  # the base's session that the robot has checked
    env: int = 0  # the robot's number, among those of its process
    name: str = ""  # the robot's, under which the base keeps its memory

    @property
    def is_patient(self) -> bool:
        """Whether a slow base is worth waiting for."""
        return self.at_rest or not self.is_real_time

    def record(self) -> Message:
        return dict(vars(self))

    @classmethod
    def read(cls, record: Message) -> "InferenceRequest":
        return cls(**record)


@dataclass
class InferenceReply:
    """The base's answer to the request of this `id`, or an error that may pass."""

    id: int
    env: int
    answer: Answer | None = None
    error: str = ""  # why there is no answer
    halts: bool = False  # the error will not pass, since another model has taken the base's place
    about: BaseDescription | None = None  # for a probe, and with a `session`
    session: str | None = None  # only if the robot has not checked this one, and so must
    took_ns: int = 0  # over its batch, in real time on either clock
    batch: int = 1  # the requests that were answered together

    def record(self) -> Message:
        return vars(self) | {"about": vars(self.about) if self.about else None}

    @classmethod
    def read(cls, record: Message) -> "InferenceReply":
        reply = cls(**record)
        if record["about"]:
            reply.about = BaseDescription(**record["about"])
        return reply


@dataclass
class RequestBatch:
    """From a worker to an inference replica."""

    requests: list[InferenceRequest]
    robots: int  # that the worker has, so that the replica knows how many to wait for

    def record(self) -> Message:
        return {"requests": [request.record() for request in self.requests], "robots": self.robots}

    @classmethod
    def read(cls, record: Message) -> "RequestBatch":
        return cls([InferenceRequest.read(each) for each in record["requests"]], record["robots"])


@dataclass
class ReplyBatch:
    """From an inference replica to a worker."""

    replies: list[InferenceReply]

    def record(self) -> Message:
        return {"replies": [reply.record() for reply in self.replies]}

    @classmethod
    def read(cls, record: Message) -> "ReplyBatch":
        return cls([InferenceReply.read(each) for each in record["replies"]])
