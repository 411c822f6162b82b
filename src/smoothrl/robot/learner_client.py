"""The robot's end of learning. Episodes go out here, and heads come back through the registry."""

import contextlib
from collections.abc import Callable

from smoothrl.core.config import Config
from smoothrl.core.episode import Episode
from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import Clock, Message, RestartableChannel
from smoothrl.core.spec import HeadSpec
from smoothrl.core.timing import SECOND_NS

_POLL_NS = SECOND_NS // 50
_BACKLOG = 16  # unanswered messages, beyond which the learner reads episodes from the disk


class LearnerClient:
    """Used only between episodes. The learner answers every message.

    An episode is on the disk before it is sent, and the learner reads any that it has missed from
    there. So the robot need not wait for a learner that is slow or gone.
    """

    def __init__(
        self, line: RestartableChannel, clock: Clock, spec: HeadSpec, obey: Callable[[], None]
    ) -> None:
        """`obey` is called while the robot waits, and raises if it should not."""
        self._line, self._clock, self._spec, self._obey = line, clock, spec, obey
        self._unanswered = 0
        self._config: Config | None = None
        self._replay_size: int | None = None

    @property
    def replay_size(self) -> int | None:
        """None unless the learner is keeping up."""
        return self._replay_size if self._line.is_up and self._unanswered <= 2 else None

    def connect(self) -> None:
        """Wait until the learner is ready, so that its bad input is found before any motion."""
        self._send({"spec": self._spec.to_message()})
        self._catch_up()

    def send(self, episode: Episode, config: Config) -> None:
        with contextlib.suppress(ChannelClosed):
            self._mend()
            self._take_replies()
            if self._line.is_up and self._unanswered < _BACKLOG:
                self._send({"episode": episode.to_message(), **self._changes(config)})
                self._take_replies()

    def finish(self, config: Config) -> None:
        """Wait until it has learned from every episode, and published the result."""
        while True:
            self._obey()
            self._mend()
            if not self._line.is_up:
                self._clock.sleep_until(self._clock.now_ns() + _POLL_NS)
                continue
            with contextlib.suppress(ChannelClosed):
                self._send({"finish": True, **self._changes(config)})
                self._catch_up()
                return

    def _mend(self) -> None:
        while not self._line.is_up and self._line.renew():
            self._unanswered, self._config, self._replay_size = 0, None, None
            self._send({"spec": self._spec.to_message()})

    def _changes(self, config: Config) -> Message:
        known, self._config = self._config, config
        return {} if config is known else {"config": config.to_message()}

    def _send(self, message: Message) -> None:
        self._line.send(message)
        self._unanswered += 1

    def _catch_up(self) -> None:
        while self._unanswered:
            self._obey()
            self._take(self._clock.now_ns() + _POLL_NS)

    def _take_replies(self) -> None:
        while self._unanswered and self._take(self._clock.now_ns()):
            pass

    def _take(self, until_ns: int) -> bool:
        if (reply := self._line.receive(until_ns)) is None:
            return False
        self._unanswered, self._replay_size = self._unanswered - 1, reply["replay"]
        return True
