"""A ROS node that shares no code with ours, and does what a test writes to it, a JSON list a line.

python ros_peer.py rospy|rclpy|dds. The last has the wire format of rmw_cyclonedds, and Cyclone's
own serialiser.
"""

import dataclasses
import importlib
import json
import os
import sys
import threading
import time

PLACEHOLDER = "structure_needs_at_least_one_member"


def class_of(kind, folder="msg"):
    package, name = kind.split("/")
    return getattr(importlib.import_module(f"{package}.{folder}"), name)


def filled(message, fields):
    for name, value in fields.items():
        name = name if hasattr(message, name) else {"sec": "secs", "nanosec": "nsecs"}[name]
        if isinstance(value, dict):
            filled(getattr(message, name), value)
        else:
            is_picture = name == "data" and hasattr(message, "header")
            setattr(message, name, bytes(value) if is_picture else value)
    return message


def dumped(value):
    if hasattr(value, "nsecs"):
        return {"sec": value.secs, "nanosec": value.nsecs}
    if hasattr(value, "get_fields_and_field_types"):
        names = value.get_fields_and_field_types()
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif (names := getattr(value, "__slots__", None)) is None:
        return value if isinstance(value, str | int | float) else [dumped(item) for item in value]
    return {name: dumped(getattr(value, name)) for name in names if name != PLACEHOLDER}


class Rospy:
    """Here and below, each method returns what it has made and how to remove that."""

    def __init__(self):
        self.rospy = importlib.import_module("rospy")
        self.rospy.init_node("peer", anonymous=True, disable_signals=True, disable_rosout=True)

    def advertise(self, topic, kind, qos):
        made = self.rospy.Publisher(topic, class_of(kind), queue_size=10, latch=qos == "latched")
        return lambda fields: made.publish(filled(class_of(kind)(), fields)), made.unregister

    def subscribe(self, topic, kind, receive):
        return self.rospy.Subscriber(topic, class_of(kind), receive, tcp_nodelay=True).unregister

    def serve(self, name, kind, answer):
        return self.rospy.Service(name, class_of(kind, "srv"), lambda _: answer()).shutdown


class Rclpy:
    def __init__(self):
        import rclpy
        from rclpy import executors

        rclpy.init()
        self.node, self.executor = rclpy.create_node("peer"), executors.SingleThreadedExecutor()
        self.executor.add_node(self.node)
        threading.Thread(target=self.spin, daemon=True).start()

    def spin(self):
        while True:
            try:
                self.executor.spin_once(0.01)
            except Exception as error:  # something was removed meanwhile
                print(error, file=sys.stderr)

    def advertise(self, topic, kind, qos):
        from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data

        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        profile = {"sensor": qos_profile_sensor_data, "latched": latched}.get(qos, 10)
        made = self.node.create_publisher(class_of(kind), topic, profile)
        return (
            lambda fields: made.publish(filled(class_of(kind)(), fields)),
            lambda: self.node.destroy_publisher(made),
        )

    def subscribe(self, topic, kind, receive):
        made = self.node.create_subscription(class_of(kind), topic, receive, 10)
        return lambda: self.node.destroy_subscription(made)

    def serve(self, name, kind, answer):
        made = self.node.create_service(
            class_of(kind, "srv"), name, lambda _, r: filled(r, answer())
        )
        return lambda: self.node.destroy_service(made)


class Dds:
    def __init__(self):
        from cyclonedds.domain import DomainParticipant
        from cyclonedds.idl import make_idl_struct
        from cyclonedds.idl.types import float64, int32, int64, sequence, uint8, uint32, uint64

        self.participant = DomainParticipant(int(os.environ["ROS_DOMAIN_ID"]))
        self.types, self.fields = {}, {}

        def define(kind, folder="msg", **fields):
            package, name = kind.split("/")
            made = make_idl_struct(name, f"{package}.{folder}.dds_.{name}_", fields)
            self.types[kind], self.fields[made] = made, fields
            return made

        numbers, names = sequence[float64], sequence[str]
        stamp = define("builtin_interfaces/Time", sec=int32, nanosec=uint32)
        span = define("builtin_interfaces/Duration", sec=int32, nanosec=uint32)
        header = define("std_msgs/Header", stamp=stamp, frame_id=str)
        vector = define("geometry_msgs/Vector3", x=float64, y=float64, z=float64)
        twist = define("geometry_msgs/Twist", linear=vector, angular=vector)
        wrench = define("geometry_msgs/Wrench", force=vector, torque=vector)
        side = define("std_msgs/MultiArrayDimension", label=str, size=uint32, stride=uint32)
        layout = define("std_msgs/MultiArrayLayout", dim=sequence[side], data_offset=uint32)
        motion = dict.fromkeys(("positions", "velocities", "accelerations", "effort"), numbers)
        point = define("trajectory_msgs/JointTrajectoryPoint", **motion, time_from_start=span)
        define(
            "trajectory_msgs/JointTrajectory",
            header=header,
            joint_names=names,
            points=sequence[point],
        )
        define("geometry_msgs/TwistStamped", header=header, twist=twist)
        define("geometry_msgs/WrenchStamped", header=header, wrench=wrench)
        define("std_msgs/Float64MultiArray", layout=layout, data=numbers)
        define("rosgraph_msgs/Clock", clock=stamp)
        define("std_msgs/Empty", **{PLACEHOLDER: uint8})
        for name, kind in {"Bool": bool, "Float64": float64, "Int64": int64, "String": str}.items():
            define(f"std_msgs/{name}", data=kind)
        state = dict.fromkeys(("position", "velocity", "effort"), numbers)
        define("sensor_msgs/JointState", header=header, name=names, **state)
        rows = {"is_bigendian": uint8, "step": uint32, "data": sequence[uint8]}
        define(
            "sensor_msgs/Image", header=header, height=uint32, width=uint32, encoding=str, **rows
        )
        define("sensor_msgs/CompressedImage", header=header, format=str, data=sequence[uint8])
        request = {"guid": uint64, "seq": int64}
        for name in ("Empty_Request", "Empty_Response", "Trigger_Request"):
            define(f"std_srvs/{name}", "srv", **request, **{PLACEHOLDER: uint8})
        define("std_srvs/Trigger_Response", "srv", **request, success=bool, message=str)
        self.zeros = {str: "", bool: False} | dict.fromkeys(
            (float64, int32, int64, uint8, uint32, uint64), 0
        )

    def blank(self, kind):
        if kind in self.fields:
            return kind(*map(self.blank, self.fields[kind].values()))
        return self.zeros.get(kind, [])

    def endpoint(self, make, name, kind, qos, **options):
        from cyclonedds.qos import Policy, Qos
        from cyclonedds.topic import Topic

        reliable = (
            Policy.Reliability.BestEffort if qos == "sensor" else Policy.Reliability.Reliable(0)
        )
        policies = [reliable, *[Policy.Durability.TransientLocal] * (qos == "latched")]
        policies += [Policy.History.KeepLast(10)]
        topic = Topic(self.participant, name, self.types[kind])
        return make(self.participant, topic, Qos(*policies), **options)

    def advertise(self, topic, kind, qos, prefix="rt"):
        from cyclonedds.pub import DataWriter

        made = self.endpoint(DataWriter, prefix + topic, kind, qos)
        return lambda fields: made.write(filled(self.blank(self.types[kind]), fields)), made.__del__

    def subscribe(self, topic, kind, receive, prefix="rt"):
        from cyclonedds.core import Listener
        from cyclonedds.sub import DataReader

        def take(reader):
            for message in reader.take(10):
                if message.sample_info.valid_data:
                    receive(message)

        listener = Listener(on_data_available=take)
        return self.endpoint(DataReader, prefix + topic, kind, "", listener=listener).__del__

    def serve(self, name, kind, answer):
        send, remove = self.advertise(f"{name}Reply", f"{kind}_Response", "", "rr")

        def respond(request):
            send({"guid": request.guid ^ 1, "seq": request.seq})  # to another client
            send({"guid": request.guid, "seq": request.seq, **answer()})

        def receive(request):
            threading.Thread(target=respond, args=[request], daemon=True).start()

        stop = self.subscribe(f"{name}Request", f"{kind}_Request", receive, "rq")
        return lambda: (stop(), remove())


class Peer:
    def __init__(self, ros):
        self.ros, self.lock = ros, threading.Lock()
        self.senders, self.removers, self.streams, self.heard, self.answers = {}, {}, {}, {}, {}
        threading.Thread(target=self.repeat, daemon=True).start()

    def advertise(self, topic, kind, qos=""):
        self.senders[topic], self.removers[topic] = self.ros.advertise(topic, kind, qos)

    def publish(self, topic, *messages):
        for fields in messages:
            self.senders[topic](fields)

    def stream(self, topic, *messages):
        """From now on these, over and over."""
        self.streams[topic] = messages

    def subscribe(self, topic, kind):
        heard = self.heard[topic] = []
        self.removers[topic] = self.ros.subscribe(topic, kind, lambda m: heard.append(dumped(m)))

    def serve(self, name, kind, response):
        heard, self.answers[name] = self.heard.setdefault(name, []), response

        def answer():
            heard.append({})
            while (response := self.answers[name]) is None:
                time.sleep(0.01)
            return response

        self.removers[name] = self.ros.serve(name, kind, answer)

    def answer(self, name, response):
        """With None, a request waits."""
        self.answers[name] = response

    def received(self, name):
        return self.heard[name]

    def remove(self, *names):
        for name in names or list(self.removers):
            self.streams.pop(name, None)
            self.removers.pop(name)()

    def repeat(self):
        while True:
            time.sleep(0.025)
            with self.lock:
                for topic, messages in self.streams.items():
                    self.publish(topic, *messages)


if __name__ == "__main__":
    peer = Peer({"rospy": Rospy, "rclpy": Rclpy, "dds": Dds}[sys.argv[1]]())
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        with peer.lock:
            print(json.dumps(getattr(peer, method)(*arguments)), flush=True)
