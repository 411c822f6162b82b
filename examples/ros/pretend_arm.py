"""A node that stands in for an arm's driver and its task: python pretend_arm.py [ROS's version]

Its two joints must end within 0.02 rad of a goal, which each reset moves.
"""

import sys
import time
from typing import Any

import numpy as np

from smoothrl.adapters.ros.versions import open_node

JOINTS = ["elbow", "shoulder"]
RATE_HZ = 100


class Arm:
    def __init__(self) -> None:
        self.reset(0)

    def reset(self, seed: int) -> None:
        self.position, self.target = dict.fromkeys(JOINTS, 0.0), dict.fromkeys(JOINTS, 0.0)
        self.goal = np.random.default_rng(seed).uniform(-0.5, 0.5, 2)

    def follow(self, trajectory: Any) -> None:
        self.target |= zip(trajectory.joint_names, trajectory.points[-1].positions, strict=True)

    def move(self) -> None:
        for joint in JOINTS:
            self.position[joint] += 0.3 * (self.target[joint] - self.position[joint])

    def is_at_goal(self) -> bool:
        reached = [self.position["shoulder"], self.position["elbow"]]
        return bool(np.linalg.norm(self.goal - reached) < 0.02)


def main(version: int) -> None:
    arm, node = Arm(), open_node(version)
    commands = ("/arm_controller/joint_trajectory", "trajectory_msgs/JointTrajectory")
    node.subscribe(*commands, arm.follow, depth=1)
    node.subscribe("/reset", "std_msgs/Int64", lambda seed: arm.reset(seed.data), depth=1)
    joints = node.advertise("/joint_states", "sensor_msgs/JointState")
    goal = node.advertise("/goal", "std_msgs/Float64MultiArray")
    success = node.advertise("/success", "std_msgs/Bool")
    print("the arm is publishing", flush=True)
    while True:
        arm.move()
        joints.publish({"name": JOINTS, "position": list(arm.position.values())})
        goal.publish({"data": arm.goal.tolist()})
        success.publish({"data": arm.is_at_goal()})
        time.sleep(1 / RATE_HZ)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2)
