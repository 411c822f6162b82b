"""A round trip to another process over each channel: three 224 x 224 images out, a chunk back.

Then the same as a robot has it, to a model that takes no time: beside the robot, and on a server.
"""

import contextlib
import socket
from collections import defaultdict
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from websockets.sync.server import serve

import smoothrl
from benchmarks.common.processes import running
from benchmarks.common.timing import percentiles, round_trips_ms
from benchmarks.harness import child
from benchmarks.harness.experiment import Figures
from benchmarks.serving.stand_ins import CHUNK, Sleeper, observation, our_server
from smoothrl.core.errors import ChannelClosed
from smoothrl.core.memory import keep_heap
from smoothrl.transport.dial import dial
from smoothrl.transport.shared import SharedChannel
from smoothrl.transport.stream import StreamChannel
from smoothrl.transport.websocket import SocketChannel

_LOCAL = {"shared memory": SharedChannel, "socket pair": StreamChannel}
_TURNS = 5


class Robot(gymnasium.Env):
    """Has three cameras. `smoothrl check` never steps it."""

    action_space = gymnasium.spaces.Box(-1, 1, (7,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return observation(3), {}


def answer(channel: Any) -> None:
    with contextlib.suppress(ChannelClosed):
        while message := channel.receive():
            for camera in range(3):  # as a model would, it reads every pixel
                message[f"camera_{camera}"].max()
            channel.send({"actions": CHUNK})


def peer(kind: str, descriptor: int) -> None:
    keep_heap()
    end = socket.socket(fileno=descriptor)
    if kind in _LOCAL:
        answer(_LOCAL[kind](end, "robot"))
        return
    options = {"sock": end, "compression": None, "max_size": None}
    serve(lambda connection: answer(SocketChannel(connection, "robot")), **options).serve_forever()


def connect(kind: str, stack: contextlib.ExitStack) -> Any:
    """A channel to a new peer, which lives as long as the stack."""

    def start_peer(end: socket.socket) -> None:
        command = child.command("deployment.channels:peer", kind, end.fileno())
        stack.enter_context(running(command, pass_fds=[end.fileno()]))

    if kind in _LOCAL:
        ours, theirs = socket.socketpair()
        start_peer(theirs)
        return _LOCAL[kind](ours, "peer")
    listener = socket.create_server(("127.0.0.1", 0))
    start_peer(listener)
    return SocketChannel(dial(f"ws://127.0.0.1:{listener.getsockname()[1]}", None, 30), "peer")


def exchange(channel: Any, message: dict[str, Any]) -> None:
    channel.send(message)
    channel.receive()


def compare(channels: dict[str, Any], pause_ms: float) -> list[Figures]:
    message = observation(3)
    taken = defaultdict(list)
    for _ in range(_TURNS):  # in turns, so that all see the same load
        for kind, channel in channels.items():
            taken[kind] += round_trips_ms(partial(exchange, channel, message), pause_ms / 1000)
    return [{"pause_ms": pause_ms, "channel": kind, **percentiles(taken[kind])} for kind in taken]


def request_to_chunk_ms(path: str) -> float:
    config = {
        "environment": {"name": f"{__name__}:Robot", "sim": True},
        "model": {"path": path, "encoder": "none"},
    }
    return float(np.median([smoothrl.check(config=config)["latency_ms"]["p50"] for _ in range(3)]))


def run() -> Figures:
    keep_heap()
    with contextlib.ExitStack() as stack:
        channels = {kind: connect(kind, stack) for kind in (*_LOCAL, "WebSocket")}
        rows = compare(channels, pause_ms=0) + compare(channels, pause_ms=2)
    with our_server() as (url, _):
        beside_ms = request_to_chunk_ms(f"{Sleeper.__module__}:Sleeper")
        return {"rows": rows, "beside_ms": beside_ms, "served_ms": request_to_chunk_ms(url)}
