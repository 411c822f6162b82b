"""A node through ROS's own client libraries."""

import importlib
import sys
import threading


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
    elif (names := getattr(value, "__slots__", None)) is None:
        return value if isinstance(value, str | int | float) else [dumped(item) for item in value]
    return {name: dumped(getattr(value, name)) for name in names}


class Rospy:
    """Here and below, each method returns what it has made and how to remove that."""

    def __init__(self):
        self.rospy = importlib.import_module("rospy")
        self.rospy.init_node("peer", anonymous=True, disable_signals=True, disable_rosout=True)

    def advertise(self, topic, kind, qos):
        made = self.rospy.Publisher(topic, class_of(kind), queue_size=10, latch=qos == "latched")
        return lambda fields: made.publish(filled(class_of(kind)(), fields)), made.unregister

    def subscribe(self, topic, kind, receive):
        made = self.rospy.Subscriber(
            topic, class_of(kind), lambda m: receive(dumped(m)), tcp_nodelay=True
        )
        return made.unregister

    def serve(self, name, kind, answer):
        return self.rospy.Service(name, class_of(kind, "srv"), lambda _: answer({})).shutdown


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
        made = self.node.create_subscription(
            class_of(kind), topic, lambda m: receive(dumped(m)), 10
        )
        return lambda: self.node.destroy_subscription(made)

    def serve(self, name, kind, answer):
        made = self.node.create_service(
            class_of(kind, "srv"), name, lambda _, r: filled(r, answer({}))
        )
        return lambda: self.node.destroy_service(made)
