"""A process that outlives the robot's, and zeroes its velocities if that one dies or freezes.

ros2_control's joint controllers have no timeout, and repeat their last command for ever.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

from smoothrl.adapters.ros.node import Discovery, Publisher
from smoothrl.adapters.ros.versions import open_node
from smoothrl.core.errors import Fault, InputError

_READY = "ready"
_REPEATS = 5  # of a stop, since under Fast DDS the controllers subscribe with best effort
_REPEAT_SEC = 0.03  # between them

Stops = Mapping[str, Mapping[str, Any]]  # the message that stops each topic


class Deadman:
    """The robot's end. Before each command, it tells the other process what would stop it."""

    def __init__(self, version: int, kinds: Mapping[str, str], timeout_sec: float) -> None:
        self._settings = {"version": version, "kinds": kinds, "timeout_sec": timeout_sec}
        self._process: subprocess.Popen[bytes] | None = None
        self._is_ready = False

    def start(self, silence_sec: float) -> None:
        """Unless it is running. It returns when the controllers can hear that process."""
        if self._is_ready and self._process and self._process.poll() is None:
            return
        self.close()
        settings = json.dumps(self._settings | {"silence_sec": silence_sec})
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, settings],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # since the robot's whole process group may be killed
        )
        assert self._process.stdin and self._process.stdout
        os.set_blocking(self._process.stdin.fileno(), False)  # no frame may wait for it
        with self._process.stdout as output:
            answer = output.readline().decode().strip()
        if answer != _READY:
            cause = answer or "it has printed why"
            raise Fault(f"the process that stops a killed run did not start: {cause}")
        self._is_ready = True

    def arm(self, stops: Stops) -> None:
        if not self._tell(stops):
            raise Fault("the process that stops a killed run has ended; resume to start another")

    def disarm(self) -> None:
        self._tell({})

    def close(self) -> None:
        """If it is still armed, it stops the robot before it ends."""
        self._is_ready = False
        if self._process and self._process.stdin:
            self._process.stdin.close()
            threading.Thread(target=self._process.wait, daemon=True).start()
        self._process = None

    def _tell(self, stops: Stops) -> bool:
        line = json.dumps(stops).encode() + b"\n"
        if self._is_ready and self._process and self._process.stdin:
            try:
                self._is_ready = self._process.stdin.write(line) == len(line)
            except BrokenPipeError:
                self._is_ready = False
        return self._is_ready


def _stand_by(version: int, kinds: dict[str, str], timeout_sec: float, silence_sec: float) -> None:
    with contextlib.closing(open_node(version)) as node:
        publishers = {topic: node.advertise(topic, kind) for topic, kind in kinds.items()}
        for topic, publisher in publishers.items():
            Discovery(node, timeout_sec).connect(publisher, topic, "its publisher")
        _answer(_READY)
        _watch(publishers, silence_sec)


def _answer(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):  # the reset that waited has been interrupted
        os.write(sys.stdout.fileno(), f"{text}\n".encode())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe any more


def _watch(publishers: Mapping[str, Publisher], silence_sec: float) -> None:
    told = queue.SimpleQueue[Stops | None]()
    threading.Thread(target=_listen, args=[told], daemon=True).start()
    stops: Stops = {}
    while True:
        try:
            newest = told.get(timeout=silence_sec if stops else None)
        except queue.Empty:
            newest = {}
            _stop(publishers, stops, told)
        if newest is None:
            _stop(publishers, stops, told)
            return
        stops = newest


def _listen(told: queue.SimpleQueue[Stops | None]) -> None:
    """None says that the robot's process has ended, perhaps in the middle of a line."""
    for line in sys.stdin:
        if line.endswith("\n"):
            told.put(json.loads(line))
    told.put(None)


def _stop(
    publishers: Mapping[str, Publisher], stops: Stops, told: queue.SimpleQueue[Stops | None]
) -> None:
    """It gives way at once to a run that commands again."""
    for _ in range(_REPEATS):
        for topic, fields in stops.items():
            publishers[topic].publish(fields)
        time.sleep(_REPEAT_SEC)
        if not told.empty():
            return


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # a service manager signals all processes at once
    try:
        _stand_by(**json.loads(sys.argv[1]))
    except InputError as error:
        _answer(str(error))


if __name__ == "__main__":
    main()
