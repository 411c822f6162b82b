"""Resetting the scene and learning of success, through a service or a topic."""

import threading
import time
from collections import deque
from typing import Any

from smoothrl.adapters.ros.node import Discovery
from smoothrl.adapters.ros.settings import KEY, Reset, Success
from smoothrl.core.errors import Fault, describe
from smoothrl.core.flags import read_flag

_TRIGGER = "std_srvs/Trigger"
_SEEDS = ("std_msgs/UInt32", "std_msgs/Int64", "std_msgs/UInt64")
_EMPTY = "std_msgs/Empty"
_BOOL = "std_msgs/Bool"
_STRING = "std_msgs/String"
_NUMBERS = ("Int8", "Int16", "Int32", "Int64", "UInt8", "Float32", "Float64")
_FLAGS = [_BOOL, _STRING, *(f"std_msgs/{name}" for name in _NUMBERS)]
_ASK_SEC = 0.05  # between a success service's answer and the next request


class Resetter:
    """Asks for a reset through a service or a topic, and waits for the scene to settle."""

    def __init__(self, discovery: Discovery, stated: Reset) -> None:
        self._stated = stated
        node = discovery.node
        key = f"{KEY}.reset"
        if stated.service:
            kind = discovery.type_of("server", stated.service, key, (_TRIGGER, "std_srvs/Empty"))
            self._client = node.client(stated.service, kind)
            discovery.connect(self._client, stated.service, key)
        elif stated.topic:
            self._kind = discovery.type_of(
                "subscriber", stated.topic, key, (_EMPTY, _BOOL, _STRING, *_SEEDS)
            )
            self._publisher = node.advertise(stated.topic, self._kind)
            discovery.connect(self._publisher, stated.topic, key)

    def reset(self, seed: int, task: str) -> None:
        if self._stated.service:
            response = self._client.call()
            if not getattr(response, "success", True):  # an Empty service says nothing
                raise Fault(f"{self._stated.service} could not reset: {response.message}")
        elif self._publisher.is_connected():
            data = {_BOOL: True, _STRING: task}.get(self._kind, seed)
            self._publisher.publish({} if self._kind == _EMPTY else {"data": data})
        else:
            raise Fault(f"nothing subscribes to {self._stated.topic} any more")
        time.sleep(self._stated.settle_sec)


class SuccessTopic:
    """It may report at a rate, or only when it has something to say."""

    def __init__(self, discovery: Discovery, topic: str) -> None:
        self._topic = topic
        self._is_success = False
        self._reports: deque[Any] = deque(maxlen=1024)
        kind = discovery.type_of("publisher", topic, f"{KEY}.success", _FLAGS)
        self._connection = discovery.node.subscribe(
            topic, kind, lambda message: self._reports.append(message.data), 16
        )
        discovery.connect(self._connection, topic, f"{KEY}.success")

    def begin(self) -> None:
        self._reports.clear()
        self._is_success = False

    def read(self) -> bool:
        """A success that began and ended between two frames counts at the second."""
        if not self._connection.is_connected():
            raise Fault(f"nothing publishes {self._topic} any more")
        count = len(self._reports)
        said = [bool(read_flag(self._reports.popleft(), self._topic)) for _ in range(count)]
        if said:
            self._is_success = said[-1]
        return self._is_success or any(said)

    def end(self) -> None:
        pass


class SuccessService:
    """A thread asks it over and over during an episode, so that no frame waits for it."""

    def __init__(self, discovery: Discovery, service: str, timeout_sec: float) -> None:
        self._service = service
        self._timeout_sec = timeout_sec
        kind = discovery.type_of("server", service, f"{KEY}.success", [_TRIGGER])
        self._client = discovery.node.client(service, kind)
        discovery.connect(self._client, service, f"{KEY}.success")
        self._asker: threading.Thread | None = None
        self._is_over = threading.Event()
        self._is_success = False
        self._answered_at = 0.0
        self._failure = ""

    def begin(self) -> None:
        if self._asker:  # its last answer is about the episode before
            self._asker.join(self._timeout_sec)
            if self._asker.is_alive():
                raise self._silence()
        self._is_over.clear()
        self._asker = None
        self._is_success = False
        self._failure = ""

    def read(self) -> bool:
        if self._asker is None:
            self._asker = threading.Thread(target=self._ask, daemon=True)
            self._answered_at = time.monotonic()
            self._asker.start()
        if self._failure:
            raise Fault(self._failure)
        if time.monotonic() - self._answered_at > self._timeout_sec:
            raise self._silence()
        return self._is_success

    def end(self) -> None:
        self._is_over.set()

    def _ask(self) -> None:
        try:
            while not self._is_over.is_set():
                self._is_success = bool(self._client.call().success)
                self._answered_at = time.monotonic()
                self._is_over.wait(_ASK_SEC)
        except Exception as error:
            self._failure = str(error) if isinstance(error, Fault) else describe(error)

    def _silence(self) -> Fault:
        return Fault(
            f"{self._service} did not answer in {self._timeout_sec:g} s ({KEY}.success.timeout_sec)"
        )


def judge(discovery: Discovery, stated: Success) -> SuccessTopic | SuccessService:
    if stated.service:
        return SuccessService(discovery, stated.service, stated.timeout_sec)
    return SuccessTopic(discovery, stated.topic or "")
