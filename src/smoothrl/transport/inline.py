"""The channel of the virtual clock."""

from collections import deque
from collections.abc import Callable

from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Clock, Message
from smoothrl.transport.codec import decode, encode


class InlineChannel:
    """Runs the other role inside `send`, in no virtual time.

    Messages still pass through the codec, so a role sees exactly what it would over a socket.
    """

    is_up = True

    def __init__(self, handle: Callable[[Message], Message], clock: Clock) -> None:
        self._handle = handle
        self._clock = clock
        self._replies: deque[bytes] = deque()

    def send(self, message: Message) -> None:
        self._replies.append(encode(self._handle(decode(encode(message)))))

    def receive(self, until_ns: int | None = None) -> Message | None:
        if self._replies:
            return decode(self._replies.popleft())
        if until_ns is None:
            raise ChannelClosed("nothing was asked, so no answer can come")
        self._clock.sleep_until(until_ns)
        return None

    def renew(self) -> bool:
        return False
