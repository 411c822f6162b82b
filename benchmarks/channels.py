"""A round trip to another process over each channel: three 224 x 224 images out, a chunk back.

Then the same as a robot has it, to a model that takes no time: beside the robot, and on a server.
"""

import contextlib
import socket
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from stand_ins import CHUNK, observation, our_server
from websockets.sync.server import serve

import smoothrl
from smoothrl.core.errors import ChannelClosed
from smoothrl.core.memory import keep_heap
from smoothrl.transport.dial import dial
from smoothrl.transport.shared import SharedChannel
from smoothrl.transport.stream import StreamChannel
from smoothrl.transport.websocket import SocketChannel

LOCAL = {"shared memory": SharedChannel, "socket pair": StreamChannel}
ROUNDS, CALLS = 5, 400


def answer(channel) -> None:
    with contextlib.suppress(ChannelClosed):
        while message := channel.receive():
            for camera in range(3):  # as a model would, it reads every pixel
                message[f"camera_{camera}"].max()
            channel.send({"actions": CHUNK})


def peer(kind: str, descriptor: str) -> None:
    end = socket.socket(fileno=int(descriptor))
    if kind in LOCAL:
        answer(LOCAL[kind](end, "robot"))
        return
    options = {"sock": end, "compression": None, "max_size": None}
    serve(lambda connection: answer(SocketChannel(connection, "robot")), **options).serve_forever()


def connect(kind: str, stack: contextlib.ExitStack):
    ours, theirs = (
        socket.socketpair() if kind in LOCAL else (None, socket.create_server(("127.0.0.1", 0)))
    )
    command = [sys.executable, __file__, kind, str(theirs.fileno())]
    stack.callback(subprocess.Popen(command, pass_fds=[theirs.fileno()]).kill)
    if kind in LOCAL:
        return LOCAL[kind](ours, "peer")
    return SocketChannel(dial(f"ws://127.0.0.1:{theirs.getsockname()[1]}", None, 30), "peer")


class Robot(gymnasium.Env):
    action_space = gymnasium.spaces.Box(-1, 1, (7,), np.float32)

    def reset(self, *, seed=None, options=None):
        return observation(3), {}


def whole_way() -> None:
    robot = {"name": "channels:Robot", "sim": True}
    print("\n| The model is | From request to chunk, p50 |\n|---|---|")
    with our_server() as (url, _):
        for where, path in (("beside the robot", "stand_ins:Sleeper"), ("on a server", url)):
            config = {"environment": robot, "model": {"path": path, "encoder": "none"}}
            config["python_path"] = [Path(__file__).parent]
            found = [smoothrl.check(config=config)["latency_ms"]["p50"] for _ in range(3)]
            print(f"| {where} | {np.median(found):.2f} ms |")


def measure(channels: dict, pause_sec: float) -> None:
    message, seconds = observation(3), {kind: [] for kind in channels}
    for kind in [*channels] * ROUNDS:  # in turns, so that all see the same load
        for call in range(50 + CALLS):
            if pause_sec:
                time.sleep(pause_sec)
            started = time.perf_counter()
            channels[kind].send(message)
            channels[kind].receive()
            seconds[kind] += [time.perf_counter() - started] * (call >= 50)
    for kind, measured in seconds.items():
        p50, p99 = np.quantile(measured, [0.5, 0.99]) * 1000
        ratio = 1000 * np.median(seconds["WebSocket"]) / p50
        print(f"| {1000 * pause_sec:g} ms | {kind} | {p50:.2f} ms | {p99:.2f} ms | {ratio:.1f} |")


def main() -> None:
    print("| Pause | Channel | p50 | p99 | Times faster than WebSocket |\n|---|---|---|---|---|")
    with contextlib.ExitStack() as stack:
        channels = {kind: connect(kind, stack) for kind in (*LOCAL, "WebSocket")}
        for pause_sec in (0, 0.002):
            measure(channels, pause_sec)
    whole_way()


if __name__ == "__main__":
    keep_heap()
    peer(*sys.argv[1:]) if sys.argv[1:] else main()
