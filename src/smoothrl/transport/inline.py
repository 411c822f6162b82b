"""The channel of the virtual clock."""

from collections import deque
from collections.abc import Callable

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Clock, Message
from smoothrl.transport.codec import copied


class InlineChannel:
    """Runs the other role inside `send`, in no virtual time.

    Messages are copied, as they are over a socket, so either side may write to its arrays again.
    """

    is_up = True

    def __init__(self, handle: Callable[[Message], Message], clock: Clock) -> None:
        self._handle = handle
        self._clock = clock
        self._replies: deque[Message] = deque()

    def send(self, message: Message) -> None:
        self._replies.append(copied(self._handle(copied(message))))

    def receive(self, until_ns: int | None = None) -> Message | None:
        if self._replies:
            return self._replies.popleft()
        if until_ns is None:
            raise ChannelClosed("nothing was asked, so no answer can come")
        self._clock.sleep_until(until_ns)
        return None

    def renew(self) -> bool:
        return False
