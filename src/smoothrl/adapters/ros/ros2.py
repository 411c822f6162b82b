"""A ROS 2 node that speaks DDS itself, through Cyclone DDS, and so needs no ROS installation."""

import contextlib
import functools
import itertools
import os
import struct
import threading
from collections.abc import Callable, Mapping
from typing import Any
from xml.sax.saxutils import quoteattr

from cyclonedds import builtin, core, domain, pub, sub
from cyclonedds.qos import Policy, Qos
from cyclonedds.topic import Topic

from smoothrl.adapters.ros import cdr
from smoothrl.adapters.ros.node import JOINT_STATE, Role
from smoothrl.core.errors import Fault, InputError
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS

# What ROS 2 puts before and after a name to make a DDS topic of it.
_AFFIXES = {"publisher": ("rt", ""), "subscriber": ("rt", ""), "server": ("rq", "Request")}
_CYCLONE = b"\x01\x10"  # the vendor, with which a participant's key starts
_RELIABLE = Policy.Reliability.Reliable(0)
_ANY = core.SampleState.Any | core.ViewState.Any
_WAIT_NS = 20 * MILLISECOND_NS  # Python handles no signal during a wait
_MOST_ENDPOINTS = 2**15  # read from the graph at once
_LAST_DOMAIN_ID = 232  # any higher has ports beyond 65,535


class Ros2Node:
    """A DDS participant that names its topics and types as ROS 2 does."""

    def __init__(self) -> None:
        stated = os.environ.get("ROS_DOMAIN_ID") or "0"
        if not stated.isdecimal() or int(stated) > _LAST_DOMAIN_ID:
            raise InputError(f"ROS_DOMAIN_ID must be a number from 0 to 232, not '{stated}'")
        self.where = f"in ROS_DOMAIN_ID {stated}"
        _join(int(stated))
        self._participant = domain.DomainParticipant(int(stated))
        self._publications = builtin.BuiltinDataReader(
            self._participant, builtin.BuiltinTopicDcpsPublication
        )
        self._subscriptions = builtin.BuiltinDataReader(
            self._participant, builtin.BuiltinTopicDcpsSubscription
        )
        self._closing = core.GuardCondition(self._participant)
        self._threads: list[threading.Thread] = []
        self._writers: list[_Writer] = []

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
        is_reliable = kind != JOINT_STATE and all(
            isinstance(qos[Policy.Reliability], Policy.Reliability.Reliable) for qos in offers
        )
        policies = [_RELIABLE if is_reliable else Policy.Reliability.BestEffort]
        if offers and is_reliable and all(Policy.Durability.TransientLocal in q for q in offers):
            policies.append(Policy.Durability.TransientLocal)
        reader = self._reader(f"rt{topic}", cdr.Codec(cdr.message_type(kind)), depth, *policies)
        thread = threading.Thread(target=self._follow, args=(reader, receive), daemon=True)
        self._threads.append(thread)
        thread.start()
        return reader

    def advertise(self, topic: str, kind: str) -> "_Writer":
        return self._writer(f"rt{topic}", cdr.Codec(cdr.message_type(kind)))

    def client(self, service: str, kind: str) -> "_Client":
        servers = [
            end.participant_key for name, end in self._endpoints("server") if name == service
        ]
        has_id = any(server.bytes.startswith(_CYCLONE) for server in servers)
        request, response = (cdr.Codec(part, has_id) for part in cdr.service_types(kind))
        reader = self._reader(f"rr{service}Reply", response, 16, _RELIABLE)
        return _Client(service, self._writer(f"rq{service}Request", request), reader)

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

    def _reader(self, name: str, codec: cdr.Codec, depth: int, *policies: Any) -> "_Reader":
        topic = Topic(self._participant, name, codec.dds_type)
        qos = _qos(codec, depth, *policies)
        return _Reader(sub.DataReader(self._participant, topic, qos), codec)

    def _writer(self, name: str, codec: cdr.Codec) -> "_Writer":
        topic = Topic(self._participant, name, codec.dds_type)
        qos = _qos(codec, 1, _RELIABLE)
        self._writers.append(_Writer(pub.DataWriter(self._participant, topic, qos), codec))
        return self._writers[-1]

    def _follow(self, reader: "_Reader", receive: Callable[[Any], None]) -> None:
        reader.waits.attach(self._closing)
        while not self._closing.read():
            for data in reader.take(SECOND_NS):
                receive(reader.codec.decoded(data))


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

    def readers(self) -> set[bytes]:
        """The key of each one's participant."""
        handles = self._writer.get_matched_subscriptions()
        ends = map(self._writer.get_matched_subscription_data, handles)
        return {end.participant_key.bytes for end in ends if end}

    def publish(self, fields: Mapping[str, Any], request_id: bytes = b"") -> None:
        self._writer.write(self.codec.dds_type(self.codec.encoded(fields, request_id)))

    def flush(self) -> None:
        with contextlib.suppress(AttributeError):  # which is how cyclonedds 11 reports a time-out
            self._writer.wait_for_acks(SECOND_NS // 2)


class _Client:
    """ROS 2's middlewares match a response to its request in two ways.

    Cyclone DDS puts the client and a number before both. Fast DDS puts them in a header that
    Cyclone does not show us, so there the next response counts, and one request is out at a time.
    """

    def __init__(self, service: str, requests: _Writer, responses: _Reader) -> None:
        self._service = service
        self._requests = requests
        self._responses = responses
        self._identity = os.urandom(8)
        self._numbers = itertools.count(1)
        self._unanswered: tuple[set[bytes], bytes] | None = None  # its servers, and its id

    def is_connected(self) -> bool:
        return self._requests.is_connected() and self._responses.is_connected()

    def call(self) -> Any:
        servers = self._requests.readers()
        if self._unanswered:  # a call that was interrupted
            earlier_servers, earlier_id = self._unanswered
            if earlier_servers & servers:
                self._response(earlier_servers, earlier_id)
        while self._responses.take(0):  # those for other clients
            pass
        request_id = b""
        if self._requests.codec.has_id:
            request_id = self._identity + struct.pack("<q", next(self._numbers))
        self._unanswered = (servers, request_id)
        self._requests.publish({}, request_id)
        return self._response(servers, request_id)

    def _response(self, servers: set[bytes], request_id: bytes) -> Any:
        while servers & self._requests.readers():
            for data in self._responses.take(_WAIT_NS):
                if self._responses.codec.id_in(data) == request_id:
                    self._unanswered = None
                    return self._responses.codec.decoded(data)
        raise Fault(f"the service {self._service} has gone")


def _qos(codec: cdr.Codec, depth: int, *policies: Any) -> Any:
    type_hash = Policy.Userdata(f"typehash={codec.type_hash};".encode())
    plain_cdr = Policy.DataRepresentation(use_cdrv0_representation=True)
    return Qos(Policy.History.KeepLast(depth), type_hash, plain_cdr, *policies)


@functools.cache
def _join(domain_id: int) -> Any:
    """The domain lasts for the process."""
    own = _discovery_settings()
    stated = os.environ.get("CYCLONEDDS_URI", "")
    try:
        return domain.Domain(domain_id, f"<CycloneDDS><Domain>{own}</Domain></CycloneDDS>,{stated}")
    except core.DDSException:
        raise InputError(
            f"Cyclone DDS cannot join ROS_DOMAIN_ID {domain_id}, for the reason that it has "
            "printed; check CYCLONEDDS_URI"
        ) from None


def _discovery_settings() -> str:
    """Cyclone's XML, so that discovery reaches as far as ROS 2's variables say."""
    reach = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    is_local = os.environ.get("ROS_LOCALHOST_ONLY") == "1" or reach in ("LOCALHOST", "OFF")
    addresses = [peer for peer in os.environ.get("ROS_STATIC_PEERS", "").split(";") if peer]
    general = ""
    if is_local:
        general = "<AllowMulticast>false</AllowMulticast>"
        if not addresses:
            general += '<Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>'
        addresses.insert(0, "127.0.0.1")
    peers = "".join(f"<Peer address={quoteattr(address)}/>" for address in addresses)
    discovery = "<ParticipantIndex>auto</ParticipantIndex>" if peers else ""
    discovery += f"<MaxAutoParticipantIndex>99</MaxAutoParticipantIndex><Peers>{peers}</Peers>"
    return f"<General>{general}</General><Discovery>{discovery}</Discovery>"
