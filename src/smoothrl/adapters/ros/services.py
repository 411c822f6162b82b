"""The calling end of a ROS 2 service, over DDS."""

import contextlib
import itertools
import math
import os
import struct
import time
from collections.abc import Mapping
from typing import Any

from cyclonedds import core, pub, sub
from cyclonedds.qos import Policy

from smoothrl.adapters.ros import cdr, untyped
from smoothrl.core.errors import Fault
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS

_WAIT_NS = 20 * MILLISECOND_NS  # Python handles no signal during a wait
_REPLIES = 16  # that may wait, since those for other clients come too
_ANY = core.SampleState.Any | core.ViewState.Any | core.InstanceState.Any


class ServiceClient:
    """ROS 2's middlewares match a response to its request in two ways.

    Cyclone DDS puts the client and a number before both, which is `has_id`. Fast DDS puts them in
    a header that Cyclone does not show us, so there the next response counts, and one call is out
    at a time.
    """

    def __init__(self, participant: Any, service: str, kind: str, has_id: bool) -> None:
        self._service = service
        self._identity = os.urandom(8)
        self._numbers = itertools.count(1)
        self._unanswered: tuple[set[bytes], bytes] | None = None  # its servers, and its id
        request, response = cdr.service_types(kind)
        self._request = cdr.Codec(request, has_id)
        self._response = cdr.Codec(response, has_id)
        # By this, rmw_cyclonedds holds its reply back until it has found our reader.
        client = f"clientid={os.urandom(16).hex('.')};"
        reliable = Policy.Reliability.Reliable(0)
        replies = untyped.topic(participant, f"rr{service}Reply", self._response.dds_type)
        self._reader = sub.DataReader(
            participant, replies, self._response.qos(_REPLIES, reliable, user_data=client)
        )
        requests = untyped.topic(participant, f"rq{service}Request", self._request.dds_type)
        self._writer = pub.DataWriter(
            participant, requests, self._request.qos(1, reliable, user_data=client)
        )
        self._waits = core.WaitSet(participant)
        self._waits.attach(core.ReadCondition(self._reader, _ANY))

    def is_connected(self) -> bool:
        is_heard = self._writer.get_publication_matched_status().current_count
        return bool(is_heard and self._reader.get_subscription_matched_status().current_count)

    def call(self) -> Any:
        servers = self._servers()
        if self._unanswered:  # a call that was interrupted
            earlier_servers, earlier_id = self._unanswered
            if earlier_servers & servers:
                self._await(earlier_servers, earlier_id, math.inf)
        untyped.take(self._reader)  # those for other clients
        request_id = self._next_id()
        self._unanswered = (servers, request_id)
        untyped.write(self._writer, self._request.encoded({}, request_id))
        return self._await(servers, request_id, math.inf)

    def query(self, fields: Mapping[str, Any], timeout_sec: float) -> Any:
        untyped.take(self._reader)
        request_id = self._next_id()
        untyped.write(self._writer, self._request.encoded(fields, request_id))
        return self._await(self._servers(), request_id, time.monotonic() + timeout_sec)

    def send(self, fields: Mapping[str, Any]) -> None:
        untyped.write(self._writer, self._request.encoded(fields, self._next_id()))

    def responses(self) -> list[Any]:
        return [
            self._response.decoded(data)
            for data in untyped.take(self._reader)
            if not self._response.has_id or self._response.id_in(data).startswith(self._identity)
        ]

    def flush(self) -> None:
        with contextlib.suppress(AttributeError):  # which is how cyclonedds 11 reports a time-out
            self._writer.wait_for_acks(SECOND_NS // 2)

    def _next_id(self) -> bytes:
        if not self._request.has_id:
            return b""
        return self._identity + struct.pack("<q", next(self._numbers))

    def _servers(self) -> set[bytes]:
        """The key of each one's participant."""
        handles = self._writer.get_matched_subscriptions()
        ends = map(self._writer.get_matched_subscription_data, handles)
        return {end.participant_key.bytes for end in ends if end}

    def _await(self, servers: set[bytes], request_id: bytes, deadline: float) -> Any:
        while servers & self._servers():
            self._waits.wait(_WAIT_NS)
            for data in untyped.take(self._reader):
                if self._response.id_in(data) == request_id:
                    self._unanswered = None
                    return self._response.decoded(data)
            if time.monotonic() > deadline:
                raise Fault(f"the service {self._service} does not answer")
        raise Fault(f"the service {self._service} has gone")
