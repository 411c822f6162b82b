"""A ROS 2 node that speaks DDS itself, through Cyclone DDS, and so needs no ROS installation."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

from cyclonedds import builtin, core, pub, sub
from cyclonedds.domain import DomainParticipant
from cyclonedds.qos import Policy
from cyclonedds.topic import Topic

from smoothrl.adapters.ros import cdr, domain
from smoothrl.adapters.ros.node import JOINT_STATE, Role
from smoothrl.adapters.ros.services import ServiceClient
from smoothrl.core.timing import SECOND_NS

# What ROS 2 puts before and after a name to make a DDS topic of it.
_AFFIXES = {"publisher": ("rt", ""), "subscriber": ("rt", ""), "server": ("rq", "Request")}
_CYCLONE = b"\x01\x10"  # the vendor, with which a participant's key starts
_RELIABLE = Policy.Reliability.Reliable(0)
_ANY = core.SampleState.Any | core.ViewState.Any
_MOST_ENDPOINTS = 2**15  # read from the graph at once


class Ros2Node:
    """A DDS participant that names its topics and types as ROS 2 does."""

    version = 2

    def __init__(self) -> None:
        domain_id = domain.stated_id()
        self.where = f"in ROS_DOMAIN_ID {domain_id}"
        domain.join(domain_id)
        self._participant = DomainParticipant(domain_id)
        self._publications = builtin.BuiltinDataReader(
            self._participant, builtin.BuiltinTopicDcpsPublication
        )
        self._subscriptions = builtin.BuiltinDataReader(
            self._participant, builtin.BuiltinTopicDcpsSubscription
        )
        self._closing = core.GuardCondition(self._participant)
        self._threads: list[threading.Thread] = []
        self._writers: list[_Writer | ServiceClient] = []
        self._has_best_effort_pictures = False

    def names(self, role: Role) -> set[str]:
        return {name for name, _ in self._endpoints(role)}

    def types(self, role: Role, name: str) -> set[str]:
        found = (end.type_name.split("::") for own, end in self._endpoints(role) if own == name)
        return {f"{parts[0]}/{parts[-1][:-1].removesuffix('_Request')}" for parts in found}

    def subscribe(
        self, topic: str, kind: str, receive: Callable[[Any], None], depth: int
    ) -> "_Reader":
        """It asks for as much as every publisher offers, as `ros2 topic echo` does."""
        offers = [end.qos for name, end in self._endpoints("publisher") if name == topic]
        # More publishers of joints may yet be discovered, and best effort suits them all.
        is_reliable = kind != JOINT_STATE and all(map(_is_reliable, offers))
        policies = [_RELIABLE if is_reliable else Policy.Reliability.BestEffort]
        if offers and is_reliable and all(Policy.Durability.TransientLocal in q for q in offers):
            policies.append(Policy.Durability.TransientLocal)
        if kind.endswith("Image") and not is_reliable:
            self._has_best_effort_pictures = True
        codec = cdr.Codec(cdr.message_type(kind))
        own = Topic(self._participant, f"rt{topic}", codec.dds_type)
        reader = _Reader(sub.DataReader(self._participant, own, codec.qos(depth, *policies)), codec)
        thread = threading.Thread(target=self._follow, args=(reader, receive), daemon=True)
        self._threads.append(thread)
        thread.start()
        return reader

    def advertise(self, topic: str, kind: str) -> "_Writer":
        codec = cdr.Codec(cdr.message_type(kind))
        own = Topic(self._participant, f"rt{topic}", codec.dds_type)
        writer = _Writer(pub.DataWriter(self._participant, own, codec.qos(1, _RELIABLE)), codec)
        self._writers.append(writer)
        return writer

    def client(self, service: str, kind: str) -> ServiceClient:
        # Even before this service is discovered, since its node has others.
        node = service.rpartition("/")[0]
        ends = self._endpoints("server")
        servers = [end for name, end in ends if name == service]
        servers = servers or [end for name, end in ends if name.startswith(f"{node}/")]
        has_id = any(end.participant_key.bytes.startswith(_CYCLONE) for end in servers)
        return ServiceClient(self._participant, service, kind, has_id)

    def requests(self, service: str, kind: str) -> ServiceClient:
        client = self.client(service, kind)
        self._writers.append(client)
        return client

    def overflow(self) -> str | None:
        return domain.overflow() if self._has_best_effort_pictures else None

    def close(self) -> None:
        for writer in self._writers:  # so that the last stop arrives
            writer.flush()
        self._closing.set(True)
        for thread in self._threads:
            thread.join()
        self._participant.__del__()  # which is how Cyclone deletes it, with all that it holds

    def _endpoints(self, role: Role) -> list[tuple[str, Any]]:
        prefix, suffix = _AFFIXES[role]
        reader = self._publications if role == "publisher" else self._subscriptions
        alive = core.ReadCondition(reader, _ANY | core.InstanceState.Alive)
        return [
            (end.topic_name.removeprefix(prefix).removesuffix(suffix), end)
            for end in reader.read(_MOST_ENDPOINTS, alive)
            if end.participant_key != self._participant.guid
            and (end.topic_name or "").startswith(f"{prefix}/")
        ]

    def _follow(self, reader: "_Reader", receive: Callable[[Any], None]) -> None:
        reader.waits.attach(self._closing)
        while not self._closing.read():
            for data in reader.take(SECOND_NS):
                receive(reader.codec.decoded(data))


def _is_reliable(qos: Any) -> bool:
    return isinstance(qos[Policy.Reliability], Policy.Reliability.Reliable)


class _Reader:
    def __init__(self, reader: Any, codec: cdr.Codec) -> None:
        self._reader = reader
        self.codec = codec
        self.waits = core.WaitSet(reader.participant)
        self.waits.attach(core.ReadCondition(reader, _ANY | core.InstanceState.Any))

    def is_connected(self) -> bool:
        return bool(self._reader.get_subscription_matched_status().current_count)

    def take(self, wait_ns: int) -> list[bytes]:
        self.waits.wait(wait_ns)
        return [s.data for s in self._reader.take(64) if s.sample_info.valid_data]


class _Writer:
    def __init__(self, writer: Any, codec: cdr.Codec) -> None:
        self._writer = writer
        self.codec = codec

    def is_connected(self) -> bool:
        return bool(self._writer.get_publication_matched_status().current_count)

    def is_reliable(self) -> bool:
        handles = self._writer.get_matched_subscriptions()
        ends = map(self._writer.get_matched_subscription_data, handles)
        return all(_is_reliable(end.qos) for end in ends if end)

    def publish(self, fields: Mapping[str, Any]) -> None:
        self._writer.write(self.codec.dds_type(self.codec.encoded(fields)))

    def flush(self) -> None:
        with contextlib.suppress(AttributeError):  # which is how cyclonedds 11 reports a time-out
            self._writer.wait_for_acks(SECOND_NS // 2)
