"""Dialling the learner, and what an agent tells it of its machine."""

import os
import platform
import shutil
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from smoothrl.config.schema import Config
from smoothrl.core.errors import ChannelClosed, InputError, SmoothRLError, Unavailable
from smoothrl.core.protocols import Message
from smoothrl.core.waiting import backoff
from smoothrl.fleet.protocol import PROTOCOL, ROUTE, Describe, Device, RunDescription, Welcome
from smoothrl.transport.calls import Caller
from smoothrl.transport.dial import Peer, dial, websocket_url
from smoothrl.transport.websocket import SocketChannel

_HANDSHAKE_SEC = 10.0  # enough for TLS over a slow link
_MAX_PAUSE_SEC = 2.0  # between first attempts, so that a learner is found soon after it starts


@dataclass(frozen=True)
class Connector:
    """Where an agent's learner is, and what it takes to be let in."""

    url: str
    config: Config
    token: str | None = None  # in place of the environment's
    pinned: str | None = None  # the learner's own certificate, which is trusted under any name

    def connect(self, on_push: Callable[[Message], None]) -> tuple[Caller, RunDescription]:
        """Raises Unavailable if no learner answers, and InputError if it refuses this agent."""
        config = self.config
        caller = Caller(self._dial(), on_push, config.fleet.silence_sec)
        request = Describe(
            by_redis=bool(config.fleet.redis_url), is_scored=bool(config.reward_model.path)
        )
        try:
            self._check_release(caller)
            return caller, caller.call(request)
        except ChannelClosed as error:
            caller.close()
            raise Unavailable(
                f"{self.url} did not answer as a learner does ({error}); give its control port"
            ) from None
        except SmoothRLError:
            caller.close()
            raise

    def look(self) -> RunDescription | None:
        """The learner's run, or None if it is unreachable just now."""
        try:
            return self._describe_run()
        except Unavailable:
            return None

    def wait_for_run(self, warn: Callable[[str], None]) -> RunDescription:
        """A wrong token, certificate or release is an error at once."""
        limit_sec = self.config.fleet.connect_timeout_sec
        until = time.monotonic() + limit_sec
        pauses = backoff()
        has_warned = False
        while True:
            try:
                return self._describe_run()
            except Unavailable as error:
                left_sec = until - time.monotonic()
                if left_sec <= 0:
                    raise InputError(
                        f"the learner is unreachable: {error}, after {limit_sec:g} s "
                        "(fleet.connect_timeout_sec); start it, or correct the address"
                    ) from None
                if not has_warned:
                    warn(f"the learner is unreachable: {error}; trying for {limit_sec:g} s")
                    has_warned = True
                time.sleep(min(next(pauses), _MAX_PAUSE_SEC, left_sec))

    def _describe_run(self) -> RunDescription:
        caller, description = self.connect(lambda _: None)
        caller.close()
        return description

    def _dial(self) -> SocketChannel:
        ca_file = self.config.fleet.ca_file
        own = self.config.control.tls_cert  # where the agent has its learner's config
        if not ca_file and own and os.path.isfile(own):
            ca_file = own
        url = urlsplit(websocket_url(self.url))._replace(path=ROUTE, query="").geturl()
        peer = Peer("learner that takes robots", "fleet.ca_file", self.token, self.pinned)
        return SocketChannel(dial(url, ca_file, _HANDSHAKE_SEC, peer), self.url)

    def _check_release(self, caller: Caller) -> None:
        try:
            caller.call(Welcome(PROTOCOL))
        except InputError as refusal:
            raise InputError(
                f"the learner at {self.url} is of another release, so upgrade the older of the "
                f"two; it says: {refusal}"
            ) from None


def device_details(config: Config, folder: Path) -> Device:
    return {
        "host": socket.gethostname(),
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "cpus": os.cpu_count(),
        "memory_mb": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20,
        "free_disk_mb": shutil.disk_usage(folder).free // 2**20,
        "python": platform.python_version(),
        "smoothrl": version("smoothrl"),
        "environment": config.environment.name,
        "kind": "simulation" if config.environment.sim else "hardware",
    }
