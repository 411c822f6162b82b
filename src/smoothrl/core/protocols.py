"""The seams between the roles and whatever launches them."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
Message = dict[str, Any]


class Clock(Protocol):
    """Monotonic time in whole nanoseconds, so that a deadline compares exactly."""

    is_real_time: bool

    def now_ns(self) -> int: ...

    def sleep_until(self, time_ns: int) -> None: ...


class Channel(Protocol):
    """One end of an ordered, lossless, two-way stream of messages."""

    def send(self, message: Message) -> None:
        """Queue a copy of the message. Blocks only while the queue is full."""

    def receive(self, until_ns: int | None = None) -> Message | None:
        """Return the next message, or None at the deadline. Raises ChannelClosed."""


class RestartableChannel(Channel, Protocol):
    """A channel to a role that may be restarted."""

    def renew(self) -> bool:
        """Switch to the role's successor, if one has started. Raises ChannelClosed if none will."""

    @property
    def is_up(self) -> bool: ...
