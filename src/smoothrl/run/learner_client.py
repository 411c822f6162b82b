"""The schedule driver's end of its channel to the learner."""

import contextlib

from smoothrl.config.schema import Config
from smoothrl.core.errors import ChannelClosed
from smoothrl.core.protocols import RestartableChannel
from smoothrl.records import signals
from smoothrl.records.spec import HeadSpec


class LearnerClient:
    """The learner is told only how many episodes there are, and reads them from the disk.

    So no robot has to wait for a learner that is slow or gone. It answers every request, and one
    that has been restarted is told everything again.
    """

    def __init__(self, channel: RestartableChannel, backlog: int = 1) -> None:
        """`backlog` is how many requests may be unanswered.

        A caller that looks for replies only between episodes needs several, or the learner would
        stand idle with work to do.
        """
        self._channel = channel
        self._backlog = backlog
        self.learned = 0  # the recordings that it has taken in
        self.loss: ChannelClosed | None = None  # why no learner will answer any more
        self._forget()

    def _forget(self) -> None:
        self.replay_size: int | None = None
        self.is_ready = False  # it has found its input good
        self.has_finished = False  # it has published its last version
        self._unanswered = 0
        self._told_recordings = 0
        self._told_config: Config | None = None

    @property
    def _is_started(self) -> bool:
        return self._told_config is not None

    def poll(self) -> None:
        """Take the replies that have come, and turn to the next learner if this one has gone."""
        if not self._channel.is_up:
            self._follow_restart()
        self._take_replies()

    def start(self, spec: HeadSpec, config: Config) -> None:
        """Unless it has been started."""
        if not self._is_started:
            self._send(signals.StartLearning(spec, config), config)

    def learn(self, recordings: int, config: Config, is_urgent: bool) -> None:
        """Unless it knows of them all, or has enough to do."""
        has_more = recordings > max(self.learned, self._told_recordings)
        if self._is_started and has_more and self._unanswered < self._backlog:
            self._told_recordings = recordings
            self._send(signals.Learn(recordings, is_urgent, self._if_changed(config)), config)

    def finish(self, config: Config) -> None:
        """Once it has answered all else."""
        if self._is_started and not self._unanswered and not self.has_finished:
            self._send(signals.FinishLearning(self._if_changed(config)), config)

    def reopen(self) -> None:
        """More episodes will come after all."""
        self.has_finished = False

    def _if_changed(self, config: Config) -> Config | None:
        return None if config is self._told_config else config

    def _send(self, request: signals.LearnerRequest, config: Config) -> None:
        if not self._channel.is_up:
            return
        with contextlib.suppress(ChannelClosed):
            self._channel.send(signals.pack(request))
            self._unanswered += 1
            self._told_config = config
        self._take_replies()  # on the virtual clock, it has answered already

    def _take_replies(self) -> None:
        with contextlib.suppress(ChannelClosed):
            while self._unanswered:
                message = self._channel.receive(0)
                if message is None:
                    return
                reply = signals.unpack(message)
                assert isinstance(reply, signals.LearnerReply)
                self._unanswered -= 1
                self.learned = reply.learned
                self.replay_size = reply.replay
                self.is_ready = True
                self.has_finished = reply.has_finished

    def _follow_restart(self) -> None:
        self._forget()
        try:
            while self._channel.renew():
                if self._channel.is_up:
                    return
        except ChannelClosed as error:
            self.loss = error
