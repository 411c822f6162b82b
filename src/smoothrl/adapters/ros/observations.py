"""Topics as an observation: the newest value of each, and whether it is new enough."""

import dataclasses
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from smoothrl.adapters.ros import images
from smoothrl.adapters.ros.node import (
    JOINT_STATE,
    Discovery,
    distinct,
    listed,
    nanoseconds,
    wait_until,
)
from smoothrl.adapters.ros.settings import KEY, Source
from smoothrl.core.errors import Fault, InputError, describe
from smoothrl.core.timing import SECOND_NS
from smoothrl.perception.observation import Observation

_JOINT_FIELDS = ("position", "velocity", "effort")
_JOINT_MESSAGES = 64  # that may wait, since each may have other joints
_BLANK_SEC = 1.0  # for which a driver that has just started may still publish NaN
_IMAGES = {
    "sensor_msgs/Image": images.from_raw,
    "sensor_msgs/CompressedImage": images.from_compressed,
}
_NOT_READINGS = ("header", "layout")
_UNREADABLE = ("sensor_msgs/PointCloud2", "tf2_msgs/TFMessage")  # their fields alone mean nothing


def joints_in(message: Any) -> dict[str, float]:
    """A position goes by its joint's name, and the others by JOINT.velocity and JOINT.effort."""
    parts: dict[str, float] = {}
    for field in _JOINT_FIELDS:
        values = getattr(message, field)
        if len(values) not in (0, len(message.name)):
            raise InputError(f"it has {len(message.name)} names, and {len(values)} in {field}")
        parts |= {_part(name, field): v for name, v in zip(message.name, values, strict=False)}
    return parts


def numbers_in(value: Any, path: str = "") -> dict[str, Any]:
    """Each number or array, by a path such as pose.position.x, in the message's order."""
    if dataclasses.is_dataclass(value):  # as ROS 2's messages are, with their constants in capitals
        names = [field.name for field in dataclasses.fields(value)]
        parts = {n: getattr(value, n) for n in names if not (n.isupper() or n.startswith("_"))}
    elif hasattr(value, "__slots__"):
        parts = {name: getattr(value, name) for name in value.__slots__}
    elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        parts = {str(i): item for i, item in enumerate(value)}
    elif isinstance(value, str):
        return {}
    else:
        return {path: np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value}
    return {
        inner: numbers
        for name, part in parts.items()
        if name not in _NOT_READINGS
        for inner, numbers in numbers_in(part, f"{path}.{name}" if path else name).items()
    }


def _part(joint: str, field: str) -> str:
    return joint if field == "position" else f"{joint}.{field}"


class Part(NamedTuple):
    """The newest value of one joint or field."""

    value: Any
    arrived_at: float  # on our monotonic clock
    stamp_ns: int  # on its publisher's clock, or 0


class Subscription:
    """Each part of a topic has its own age, since one message may have only some of the joints."""

    def __init__(self, discovery: Discovery, topic: str, key: str) -> None:
        self.topic = topic
        self.kind = discovery.type_of("publisher", topic, key)
        if self.kind in _UNREADABLE:
            raise InputError(
                f"{key}: {topic} is a {self.kind}, which cannot be read; republish what the policy "
                "needs as an Image, a PoseStamped or a Float64MultiArray"
            )
        self.parts: dict[str, Part] = {}
        self.failure = ""  # why the newest message was dropped, if it was
        self._lock = threading.Lock()
        self._split: Callable[[Any], Mapping[str, Any]] = numbers_in
        if self.kind in _IMAGES:
            self._split = lambda message: {"image": _IMAGES[self.kind](message)}
        elif self.kind == JOINT_STATE:
            self._split = joints_in
        depth = _JOINT_MESSAGES if self.kind == JOINT_STATE else 1
        discovery.node.subscribe(topic, self.kind, self._receive, depth)

    @property
    def joints(self) -> set[str]:
        return {part.removesuffix(".velocity").removesuffix(".effort") for part in self.parts}

    def _receive(self, message: Any) -> None:
        now = time.monotonic()  # a header's stamp is from another machine's clock
        try:
            stamp_ns = nanoseconds(message.header.stamp) if hasattr(message, "header") else 0
            parts = {name: Part(v, now, stamp_ns) for name, v in self._split(message).items()}
        except Exception as error:  # the topic then goes stale, for this reason
            self.failure = str(error) if isinstance(error, InputError) else describe(error)
            return
        with self._lock:  # a new dict, so that a reader never sees half of a message
            self.parts = self.parts | parts
            self.failure = "" if parts else "it has no numbers"


@dataclass(frozen=True)
class Reading:
    """Some parts of one topic."""

    subscription: Subscription
    parts: list[str]
    stale_sec: float | None  # None for a latched topic

    def value(self) -> NDArray[Any]:
        newest = self.subscription.parts
        if self.subscription.kind in _IMAGES:
            return np.asarray(newest["image"].value)
        return np.hstack([newest[part].value for part in self.parts]).astype(np.float32)

    def blanks(self) -> list[str]:
        """The parts that are NaN, as ros2_control leaves whatever the hardware does not report."""
        newest = self.subscription.parts
        return [part for part in self.parts if np.isnan(newest[part].value).any()]

    def silence(self, since: float | None) -> str | None:
        """Says which parts have not come since then, or else lately."""
        if self.stale_sec is None:
            return None
        newest = self.subscription.parts
        topic = self.subscription.topic
        now = time.monotonic()
        if since is None:
            since = now - self.stale_sec
        late = [part for part in self.parts if newest[part].arrived_at < since]
        if not late:
            return None
        what = listed(late) if self.subscription.kind == JOINT_STATE else "message"
        failure = self.subscription.failure
        cause = f" that can be read: {failure}" if failure else ""
        age_sec = now - min(newest[part].arrived_at for part in late)
        return f"{topic} is stale, with no {what} for {age_sec:.1f} s{cause} ({KEY}.stale_sec)"


class Observer:
    """Builds each key of the observation from its topics, and notices one that goes stale."""

    def __init__(
        self, discovery: Discovery, sources: Mapping[str, Mapping[str, Source]], stale_sec: float
    ) -> None:
        self._discovery = discovery
        self._stale_sec = stale_sec
        self._subscriptions: dict[str, Subscription] = {}
        self._watched: list[Reading] = []
        self._readings = {
            name: [self._read(source, key) for key, source in own.items()]
            for name, own in sources.items()
        }
        for name, readings in self._readings.items():
            if len(readings) > 1 and any(r.subscription.kind in _IMAGES for r in readings):
                raise InputError(f"{KEY}.observations.{name}: give each camera a key of its own")
        if overflow := discovery.node.overflow():
            raise InputError(f"{KEY}.observations: {overflow}")

    def observe(self) -> Observation:
        return {
            name: np.concatenate([r.value() for r in own]) if len(own) > 1 else own[0].value()
            for name, own in self._readings.items()
        }

    def names(self, name: str) -> list[str]:
        """Of each number of this key, if they are all from joints."""
        readings = self._readings.get(name, [])
        if any(reading.subscription.kind != JOINT_STATE for reading in readings):
            return []
        return distinct([(r.subscription.topic, part) for r in readings for part in r.parts])

    def clock_ns(self) -> int:
        """The robot's time now, by the stamps of its joints or else its other sensors, or 0.

        A camera's stamps are late, and often another machine's.
        """
        for reading in sorted(self._watched, key=lambda r: r.subscription.kind != JOINT_STATE):
            part = reading.subscription.parts[reading.parts[0]]
            if part.stamp_ns and reading.stale_sec and reading.subscription.kind not in _IMAGES:
                return part.stamp_ns + round((time.monotonic() - part.arrived_at) * SECOND_NS)
        return 0

    def require_fresh(self) -> None:
        if silence := self._silence(None):
            raise Fault(silence)

    def await_new(self) -> None:
        """Wait until everything has come anew, for as long as a topic may take to connect."""
        since = time.monotonic()
        wait_until(lambda: not self._silence(since), self._discovery.timeout_sec)
        if silence := self._silence(since):
            raise Fault(silence)

    def position_of(self, joint: str, topic: str | None, key: str) -> Reading:
        """Where a commanded joint is, from this topic or else the one that has it."""
        known = [s for s in self._subscriptions.values() if s.kind == JOINT_STATE]
        if topic:
            self._discovery.type_of("publisher", topic, f"{key}.state_topic", [JOINT_STATE])
            known = [self._subscribe(topic, key)]
        if not known:
            raise InputError(
                f"{key} has joints, and no observation is a JointState; add one, or name its topic "
                "as this command's state_topic"
            )
        having = self._having(joint, known, key)
        if len(having) > 1:
            topics = listed(subscription.topic for subscription in having)
            raise InputError(f"{key}: each of {topics} has a '{joint}'; name one as state_topic")
        if joint not in having[0].parts:
            raise InputError(f"{key}: {having[0].topic} has no position for '{joint}'")
        is_watched = any(r.subscription is having[0] and joint in r.parts for r in self._watched)
        reading = Reading(having[0], [joint], self._stale_sec)
        if not is_watched:
            self._watch(reading, key)
        return reading

    def _watch(self, reading: Reading, key: str) -> None:
        timeout_sec = min(_BLANK_SEC, self._discovery.timeout_sec)
        if not wait_until(lambda: not reading.blanks(), timeout_sec):
            raise InputError(
                f"{key}: {reading.subscription.topic} has NaN for {listed(reading.blanks())}, so "
                "the hardware does not report it; leave it out"
            )
        self._watched.append(reading)

    def _silence(self, since: float | None) -> str | None:
        for reading in self._watched:
            if silence := reading.silence(since):
                return silence
        return None

    def _subscribe(self, topic: str, key: str) -> Subscription:
        if topic not in self._subscriptions:
            self._subscriptions[topic] = Subscription(self._discovery, topic, key)
        found = self._subscriptions[topic]
        timeout_sec = self._discovery.timeout_sec
        if not wait_until(lambda: found.parts or found.failure, timeout_sec):
            if overflow := self._discovery.node.overflow():
                raise InputError(f"{key}: {overflow}")
            raise InputError(
                f"{key}: {topic} has a publisher, but no message came in {timeout_sec:g} s; start "
                f"the robot or the simulation, or raise {KEY}.connect_timeout_sec"
            )
        if not found.parts:
            raise InputError(f"{key}: {topic} cannot be read: {found.failure}")
        return found

    def _read(self, source: Source, key: str) -> Reading:
        found = self._subscribe(source.topic, key)
        if found.kind == JOINT_STATE:
            parts = self._joint_parts(found, source, key)
        elif source.joints or (source.fields and found.kind in _IMAGES):
            extra = "joints" if source.joints else "fields"
            raise InputError(f"{key}: {source.topic} is a {found.kind}; leave out {extra}")
        else:
            parts = [part for field in source.fields or [""] for part in _under(field, found, key)]
        stale_sec = None if source.latched else source.stale_sec or self._stale_sec
        self._watch(Reading(found, parts, stale_sec), key)
        return self._watched[-1]

    def _joint_parts(self, found: Subscription, source: Source, key: str) -> list[str]:
        if not source.joints:
            # Several drivers may share the topic, and only the first has been heard so far.
            time.sleep(min(1.0, self._discovery.timeout_sec))
            raise InputError(
                f"{key} needs joints, in the order that the policy takes them; {found.topic} has "
                f"{listed(found.joints)}"
            )
        fields = source.fields or ["position"]
        for joint in source.joints:
            self._having(joint, [found], key)
            has = [field for field in _JOINT_FIELDS if _part(joint, field) in found.parts]
            if missing := [field for field in fields if field not in has]:
                raise InputError(
                    f"{key}: {found.topic} has no {missing[0]} for '{joint}', only {listed(has)}"
                )
        return [_part(joint, field) for field in fields for joint in source.joints]

    def _having(self, joint: str, among: list[Subscription], key: str) -> list[Subscription]:
        if not wait_until(
            lambda: any(joint in s.joints for s in among), self._discovery.timeout_sec
        ):
            there = "; ".join(f"{s.topic} has {listed(s.joints)}" for s in among)
            raise InputError(f"{key}: there is no joint '{joint}'; {there}")
        return [subscription for subscription in among if joint in subscription.joints]


def _under(field: str, found: Subscription, key: str) -> list[str]:
    """The parts of one field, or of the whole message. A covariance counts only if it is named."""
    within = [part for part in found.parts if not field or part.startswith(f"{field}.")]
    parts = [field] if field in found.parts else [p for p in within if "covariance" not in p]
    if not parts:
        raise InputError(f"{key}: {found.topic} has no field '{field}', only {listed(found.parts)}")
    return parts
