"""The robot's end of learning: episodes out, head versions in."""

import threading

from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.head_version import HeadVersion
from smoothrl.core.interfaces import Channel, Clock, Message
from smoothrl.core.ledger import Episode
from smoothrl.core.timing import SECOND_NS


class LearnerLink:
    """Used only between episodes. The learner answers every message, with a head if it has one."""

    def __init__(self, channel: Channel, clock: Clock, stop: threading.Event) -> None:
        self._channel = channel
        self._clock = clock
        self._stop = stop
        self._unanswered = 0
        self._head: HeadVersion | None = None

    def connect(self, spec: HeadSpec) -> None:
        """Wait until the learner is ready, so that its bad input is found before any motion."""
        self._send({"spec": spec.to_message()})
        self._catch_up()

    def send(self, episode: Episode) -> None:
        self._send({"episode": episode.to_message()})

    def newest_head(self) -> HeadVersion | None:
        while self._unanswered and self._take(self._clock.now_ns()):
            pass
        return self._head

    def finish(self) -> HeadVersion | None:
        """The head that has learned from every episode."""
        self._send({"finish": True})
        self._catch_up()
        return self._head

    def _send(self, message: Message) -> None:
        self._channel.send(message)
        self._unanswered += 1

    def _catch_up(self) -> None:
        while self._unanswered:
            if self._stop.is_set():
                raise KeyboardInterrupt
            self._take(self._clock.now_ns() + SECOND_NS // 20)

    def _take(self, until_ns: int) -> bool:
        reply = self._channel.receive(until_ns)
        if reply is None:
            return False
        self._unanswered -= 1
        if "head" in reply:
            self._head = HeadVersion.from_message(reply["head"])
        return True
