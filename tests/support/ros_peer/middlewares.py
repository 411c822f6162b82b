"""ROS 2 on the wire, as rmw_cyclonedds and rmw_fastrtps put it there.

A `qos` is "sensor", "latched", "system" for rclcpp's SystemDefaultsQoS, or "" for ROS's default.
"""

import ctypes
import functools
import os
import threading

from cyclonedds.core import Listener
from cyclonedds.domain import DomainParticipant
from cyclonedds.idl import make_idl_struct
from cyclonedds.idl.types import uint8
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic

from ros_peer.messages import TYPES, built, decoded, dumped, encoded, type_name

PREFIX = 4  # bytes that name the encoding
BODY = 20  # where a request begins under Cyclone, after its client and its number


def beside(function):
    """So that a service that waits holds up no other."""
    return lambda *arguments: threading.Thread(target=function, args=arguments, daemon=True).start()


@functools.cache
def without_id(kind):
    """rmw_cyclonedds advertises a service's type without the id that is before each sample.

    The binding holds each sample to the type, so here that is one octet, as an empty request is.
    """
    made = make_idl_struct("Part", TYPES[kind].__idl_typename__, {"first": uint8})
    made.__init__ = lambda self, data: setattr(self, "data", data)
    made.serialize = lambda self, **_: self.data
    made.deserialize = made
    made.deserialize_key = made
    return made


class Cyclone:
    def __init__(self):
        self.participant = DomainParticipant(int(os.environ["ROS_DOMAIN_ID"]))

    def endpoint(self, make, name, form, qos, **options):
        policies = [
            Policy.History.KeepLast(10),
            Policy.DataRepresentation(use_cdrv0_representation=True),
            Policy.Reliability.BestEffort if qos == "sensor" else Policy.Reliability.Reliable(0),
        ]
        if qos == "latched":
            policies.append(Policy.Durability.TransientLocal)
        topic = Topic(self.participant, name, form)
        return make(self.participant, topic, Qos(*policies), **options)

    def reader(self, name, form, receive, qos=""):
        def take(reader):
            for sample in reader.take(10):
                if sample.sample_info.valid_data:
                    receive(sample)

        return self.endpoint(DataReader, name, form, qos, listener=Listener(on_data_available=take))

    def advertise(self, topic, kind, qos):
        made = self.endpoint(DataWriter, f"rt{topic}", TYPES[kind], qos)
        return lambda fields: made.write(built(TYPES[kind], fields)), made.__del__

    def subscribe(self, topic, kind, receive, qos=""):
        return self.reader(f"rt{topic}", TYPES[kind], lambda m: receive(dumped(m)), qos).__del__

    def serve(self, name, kind, answer):
        request, response = f"{kind}_Request", f"{kind}_Response"
        replies = self.endpoint(DataWriter, f"rr{name}Reply", without_id(response), "")

        def reply(request_id, fields):
            data = encoded(response, fields)
            replies.write(without_id(response)(data[:PREFIX] + request_id + data[PREFIX:]))

        def respond(sample):
            request_id = sample.data[PREFIX:BODY]
            fields = answer(decoded(request, sample.data[:PREFIX] + sample.data[BODY:]))
            reply(bytes([request_id[0] ^ 1]) + request_id[1:], {})  # to another client
            reply(request_id, fields)

        requests = self.reader(f"rq{name}Request", without_id(request), beside(respond))
        return lambda: (requests.__del__(), replies.__del__())


class FastDds:
    Receive = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p, ctypes.c_size_t] * 2)

    def __init__(self, library):
        self.library = ctypes.CDLL(library)
        self.library.make_writer.restype = ctypes.c_void_p
        self.library.make_reader.restype = ctypes.c_void_p
        self.library.join(int(os.environ["ROS_DOMAIN_ID"]))
        self.callbacks = []

    def writer(self, name, kind, qos):
        names = (name.encode(), type_name(kind).encode())
        made = ctypes.c_void_p(self.library.make_writer(*names, qos != "sensor", qos == "latched"))
        lock = threading.Lock()

        def send(fields, identity=None):
            data = encoded(kind, fields)
            with lock:
                if made.value:
                    self.library.send_bytes(made, data, ctypes.c_size_t(len(data)), identity)

        def remove():
            with lock:
                self.library.remove_writer(made)
                made.value = None

        return send, remove

    def reader(self, name, kind, qos, receive):
        def take(data, size, identity, identity_size):
            message = decoded(kind, ctypes.string_at(data, size))
            receive(message, ctypes.string_at(identity, identity_size))

        self.callbacks.append(self.Receive(take))
        names = (name.encode(), type_name(kind).encode())
        is_reliable = qos not in ("sensor", "system")  # its own default is best effort
        made = self.library.make_reader(*names, is_reliable, self.callbacks[-1])
        return lambda: self.library.remove_reader(ctypes.c_void_p(made))

    def advertise(self, topic, kind, qos):
        return self.writer(f"rt{topic}", kind, qos)

    def subscribe(self, topic, kind, receive, qos=""):
        return self.reader(f"rt{topic}", kind, qos, lambda message, _: receive(message))

    def serve(self, name, kind, answer):
        send, remove = self.writer(f"rr{name}Reply", f"{kind}_Response", "")
        respond = beside(lambda request, identity: send(answer(request), identity))
        stop = self.reader(f"rq{name}Request", f"{kind}_Request", "", respond)
        return lambda: (stop(), remove())
