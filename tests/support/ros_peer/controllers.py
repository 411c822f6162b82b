"""Stand-ins for ros2_control's manager and controllers, each with the rules of its source."""

import itertools
import math
import time

from ros_peer.messages import define_controller_list

JOINTS = ["shoulder", "elbow", "finger"]
PARAMETER_TYPES = {
    bool: (1, "bool_value"),
    float: (3, "double_value"),
    str: (4, "string_value"),
    list: (9, "string_array_value"),
}


def seconds(stamp):
    return stamp["sec"] + stamp["nanosec"] / 1e9


class Manager:
    """With hardware whose joints sag below their commands, and a joint_state_broadcaster."""

    def __init__(self, ros, namespace, release, skew_sec, sag):
        self.ros = ros
        self.namespace = namespace
        self.skew_sec = skew_sec
        self.sag = sag
        self.position = dict.fromkeys(JOINTS, 0.0)
        self.velocity = dict.fromkeys(JOINTS, 0.0)
        self.controllers = {}
        self.broadcast, remove = ros.advertise(f"{namespace}joints", "sensor_msgs/JointState", "")
        self.removers = [remove]
        define_controller_list(release)
        listing = "controller_manager_msgs/ListControllers"
        self.serve("controller_manager/list_controllers", listing, self.list_controllers)

    def now(self):
        return time.time() + self.skew_sec

    def serve(self, name, kind, answer):
        self.removers.append(self.ros.serve(self.namespace + name, kind, answer))

    def subscribe(self, topic, kind, receive):
        self.removers.append(self.ros.subscribe(self.namespace + topic, kind, receive, "system"))

    def load(self, name, plugin, parameters):
        self.controllers[name] = PLUGINS[plugin](self, name, plugin, parameters)

    def list_controllers(self, _):
        entries = [{"name": "joint_state_broadcaster", "state": "active", "type": "Broadcaster"}]
        for name, own in self.controllers.items():
            if not isinstance(own, Servo):
                entry = {"name": name, "state": own.state, "type": own.plugin}
                entries.append(entry | {"update_rate": 100, "claimed_interfaces": ["a/position"]})
        return {"controller": entries}

    def update(self, period_sec):
        for controller in self.controllers.values():
            if controller.state == "active":
                controller.update(self.now(), period_sec)
        whole, part = divmod(self.now(), 1)
        self.broadcast(
            {
                "header": {"stamp": {"sec": int(whole), "nanosec": int(part * 1e9)}},
                "name": JOINTS,
                "position": list(self.position.values()),
                "velocity": list(self.velocity.values()),
                "effort": [math.nan] * len(JOINTS),  # which this hardware lacks
            }
        )

    def remove(self):
        for remove in self.removers:
            remove()


class Controller:
    """It keeps its subscription while it is inactive. `written` is what the hardware was given."""

    defaults = ()

    def __init__(self, manager, name, plugin, parameters):
        self.manager = manager
        self.name = name
        self.plugin = plugin
        self.parameters = dict(self.defaults) | parameters
        self.state = "active"
        self.command = None
        self.written = []
        names = {"result": {"names": list(self.parameters)}}
        manager.serve(f"{name}/list_parameters", "rcl_interfaces/ListParameters", lambda _: names)
        manager.serve(f"{name}/get_parameters", "rcl_interfaces/GetParameters", self.get)
        self.listen()

    def get(self, request):
        """rclcpp gives no values if any name is undeclared."""
        if not set(request["names"]) <= set(self.parameters):
            return {}
        values = []
        for name in request["names"]:
            number, field = PARAMETER_TYPES[type(self.parameters[name])]
            values.append({"type": number, field: self.parameters[name]})
        return {"values": values}


class Forward(Controller):
    """It repeats its last command for ever."""

    def listen(self):
        self.manager.subscribe(f"{self.name}/commands", "std_msgs/Float64MultiArray", self.receive)

    def receive(self, message):
        if self.state == "active":
            self.command = message["data"]

    def update(self, now, period_sec):
        if self.command:
            self.written.append(self.command)
            for joint, value in zip(self.parameters["joints"], self.command, strict=True):
                if self.parameters["interface_name"] == "velocity":
                    self.manager.velocity[joint] = value
                    self.manager.position[joint] += value * period_sec
                else:
                    self.manager.position[joint] = value - self.manager.sag


class Trajectory(Controller):
    """A new message starts from the measured state, unless a parameter says otherwise."""

    defaults = (("allow_partial_joints_goal", False), ("open_loop_control", False))
    knots = ()

    def listen(self):
        topic = f"{self.name}/joint_trajectory"
        self.manager.subscribe(topic, "trajectory_msgs/JointTrajectory", self.receive)

    def receive(self, message):
        times = [seconds(point["time_from_start"]) for point in message["points"]]
        is_ordered = all(a < b for a, b in itertools.pairwise(times))
        is_whole = sorted(message["joint_names"]) == sorted(self.parameters["joints"])
        if self.state == "active" and times and is_ordered and is_whole:
            self.command = message

    def begin(self, message, now):
        joints = self.parameters["joints"]
        before = [self.manager.position[joint] for joint in joints]
        flags = ("open_loop_control", "interpolate_from_desired_state")
        if self.written and any(map(self.parameters.get, flags)):
            before = self.written[-1]
        start = seconds(message["header"]["stamp"]) or now
        self.knots = [(now, before)]
        for point in message["points"]:
            by_name = dict(zip(message["joint_names"], point["positions"], strict=True))
            due = start + seconds(point["time_from_start"])
            self.knots.append((due, [by_name[joint] for joint in joints]))

    def sample(self, now):
        for (began, start), (due, end) in itertools.pairwise(self.knots):
            if now < due:
                share = (now - began) / (due - began)
                return [a + share * (b - a) for a, b in zip(start, end, strict=True)]
        return self.knots[-1][1]

    def update(self, now, period_sec):
        message = self.command
        if message and message is not getattr(self, "running", None):
            self.running = message
            self.begin(message, now)
        if self.knots:
            self.written.append(self.sample(now))
            for joint, value in zip(self.parameters["joints"], self.written[-1], strict=True):
                self.manager.position[joint] = value - self.manager.sag


class DiffDrive(Controller):
    """It ages a command by its stamp, and puts its own time in place of a stamp of zero."""

    defaults = (("cmd_vel_timeout", 0.5),)

    def listen(self):
        self.manager.subscribe(f"{self.name}/cmd_vel", "geometry_msgs/TwistStamped", self.receive)

    def stamp_of(self, message):
        return seconds(message["header"]["stamp"]) or self.manager.now()

    def receive(self, message):
        if self.state == "active":
            self.command = (self.stamp_of(message), message["twist"]["linear"]["x"])

    def update(self, now, period_sec):
        (timeout_sec,) = self.parameters.values()
        if self.command:
            stamp, speed = self.command
            self.written.append(speed if now - stamp <= timeout_sec else 0.0)


class Servo(DiffDrive):
    """MoveIt's, which is no controller, and to which a stamp of zero is old."""

    defaults = (("incoming_command_timeout", 0.5),)

    def stamp_of(self, message):
        return seconds(message["header"]["stamp"])


class Gripper(Controller):
    """It offers only an action server. Each goal replaces the last, and is `written` once."""

    defaults = (("joint", "finger"), ("max_effort", 0.0))
    action = "GripperCommand"

    def listen(self):
        service = f"{self.name}/gripper_cmd/_action/send_goal"
        self.goal_ids = set()
        self.manager.serve(service, f"control_msgs/{self.action}_SendGoal", self.accept)

    def read(self, command):
        return [command["position"], command["max_effort"]]

    def accept(self, request):
        goal_id = bytes(request["goal_id"]["uuid"])
        command = self.read(request["goal"]["command"])
        if command is None or goal_id in self.goal_ids or self.state == "rejecting":
            return {"accepted": False}
        self.goal_ids.add(goal_id)
        self.command = command
        self.written.append(command)
        return {"accepted": True}

    def update(self, now, period_sec):
        if self.command and (self.command[1] or not self.plugin.startswith("effort")):
            self.manager.position[self.parameters["joint"]] = self.command[0]


class ParallelGripper(Gripper):
    action = "ParallelGripperCommand"

    def read(self, command):
        if len(command["position"]) != 1:
            return None
        return [*command["position"], *(command["effort"] or [self.parameters["max_effort"]])]


PLUGINS = {
    "forward_command_controller/ForwardCommandController": Forward,
    "joint_trajectory_controller/JointTrajectoryController": Trajectory,
    "diff_drive_controller/DiffDriveController": DiffDrive,
    "position_controllers/GripperActionController": Gripper,
    "effort_controllers/GripperActionController": Gripper,
    "parallel_gripper_action_controller/GripperActionController": ParallelGripper,
    "moveit_servo": Servo,
}
