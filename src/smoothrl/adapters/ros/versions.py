"""A node of either version of ROS. Only that version's client needs to be installed."""

from smoothrl.adapters.ros.node import Node
from smoothrl.core import imports


def open_node(version: int) -> Node:
    if version == 1:
        from smoothrl.adapters.ros.ros1 import Ros1Node

        return Ros1Node()
    for module in ("cyclonedds", "rosbags"):
        imports.optional(module, "ROS 2", "cyclonedds rosbags")
    from smoothrl.adapters.ros.ros2 import Ros2Node

    return Ros2Node()
