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
from smoothrl.fleet.protocol import CALLS, PROTOCOL, ROUTE
from smoothrl.transport.calls import Caller
from smoothrl.transport.dial import Peer, dial, websocket_url
from smoothrl.transport.websocket import SocketChannel

_HANDSHAKE_SEC = 10.0


@dataclass(frozen=True)
class Connector:
    url: str
    config: Config
    token: str | None = None  # in place of the environment's
    pinned: str | None = None  # the learner's own certificate, which is trusted under any name

    def connect(self, on_message: Callable[[Message], None]) -> tuple[Caller, Message]:
        """The connection, and the learner's `run` and `spec`."""
        fleet, own = self.config.fleet, self.config.control.tls_cert
        ca_file = fleet.ca_file or (own if own and os.path.isfile(own) else None)
        url = urlsplit(websocket_url(self.url))._replace(path=ROUTE, query="").geturl()
        peer = Peer("learner that takes robots", "fleet.ca_file", self.token, self.pinned)
        connection = dial(url, ca_file, _HANDSHAKE_SEC, peer)
        caller = Caller(SocketChannel(connection, self.url), on_message, fleet.silence_sec, CALLS)
        try:
            about = {
                "by_redis": bool(fleet.redis_url),
                "is_scored": bool(self.config.reward_model.path),
            }
            return caller, caller.call("welcome", protocol=PROTOCOL, **about)
        except SmoothRLError as error:
            caller.close()
            if isinstance(error, ChannelClosed):
                raise Unavailable(
                    f"{self.url} did not answer as a learner does ({error}); give its control port"
                ) from None
            raise

    def first(self, warn: Callable[[str], None], can_do_without: bool) -> Message | None:
        """The learner's welcome. A wrong token or certificate is an error at once."""
        limit_sec = self.config.fleet.connect_timeout_sec
        until = time.monotonic() + limit_sec
        for attempt, pause_sec in enumerate(backoff()):
            try:
                caller, welcome = self.connect(lambda _: None)
                caller.close()
                return welcome
            except Unavailable as error:
                if can_do_without:
                    break
                if time.monotonic() >= until:
                    raise InputError(
                        f"the learner is unreachable: {error}, after {limit_sec:g} s "
                        "(fleet.connect_timeout_sec); start it, or correct the address"
                    ) from None
                if attempt == 0:
                    warn(f"the learner is unreachable: {error}; trying for {limit_sec:g} s")
                time.sleep(max(0, min(pause_sec, 2, until - time.monotonic())))
        return None


def device_details(config: Config, folder: Path) -> Message:
    return {
        "host": socket.gethostname(),
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "cpus": os.cpu_count(),
        "memory_mb": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20,
        "free_disk_mb": shutil.disk_usage(folder).free >> 20,
        "python": platform.python_version(),
        "smoothrl": version("smoothrl"),
        "environment": config.environment.name,
        "kind": "simulation" if config.environment.sim else "hardware",
    }
