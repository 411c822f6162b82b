"""One question to a base."""

from dataclasses import dataclass, field
from typing import Any

from smoothrl.core.protocols import Array, Message
from smoothrl.perception.observation import Observation


@dataclass(eq=False)
class Query:
    """An observation, with what a base or its server needs to know of the robot that sent it."""

    observation: Observation
    committed: Array | None = None  # (budget, A)
    first: bool = False  # of an episode
    deadline_ms: float | None = None  # after which its chunk is late
    patient: bool = False  # nothing is moving, so a slow server is worth waiting for
    company: int = 1  # how many requests were sent along with it, itself included
    robot: Message = field(default_factory=dict)  # what the robot declares of itself
    memory: dict[str, Any] = field(default_factory=dict)  # lasts as long as the connection
    history: list[Observation] = field(default_factory=list)  # at the ages that the base reads
    noise_scale: float = 1.0  # of the input noise, for a base that takes it
    prepared: Observation | None = field(default=None, init=False)  # as the base gets it
