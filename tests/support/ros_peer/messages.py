"""ROS 2's types, for Cyclone's own serialiser. A list of one type stands for a sequence."""

import dataclasses

from cyclonedds.idl import make_idl_struct
from cyclonedds.idl.types import (
    array,
    float64,
    int32,
    int64,
    sequence,
    uint8,
    uint16,
    uint32,
    uint64,
)

PLACEHOLDER = "structure_needs_at_least_one_member"
TYPES = {}
_FIELDS = {}


def define(kind, folder="msg", /, **fields):
    package, name = kind.split("/")
    fields = fields or {PLACEHOLDER: uint8}
    idl = {n: sequence[f[0]] if isinstance(f, list) else f for n, f in fields.items()}
    TYPES[kind] = make_idl_struct(name, f"{package}.{folder}.dds_.{name}_", idl)
    _FIELDS[TYPES[kind]] = fields
    return TYPES[kind]


def define_service(kind, request, response, folder="srv"):
    define(f"{kind}_Request", folder, **request)
    define(f"{kind}_Response", folder, **response)


def type_name(kind):
    return TYPES[kind].__idl_typename__.replace(".", "::")


def built(form, value):
    if isinstance(form, list):
        return value if form == [uint8] and value else [built(form[0], v) for v in value or ()]
    if form in _FIELDS:
        return form(*(built(f, (value or {}).get(name)) for name, f in _FIELDS[form].items()))
    return value or {str: "", bool: False}.get(form, 0)


def encoded(kind, fields):
    data = built(TYPES[kind], fields).serialize(use_version_2=False)
    return data + bytes(-len(data) % 4)


def decoded(kind, data):
    return dumped(TYPES[kind].deserialize(data))


def dumped(value):
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: dumped(getattr(value, name)) for name in names if name != PLACEHOLDER}
    return value if isinstance(value, str | int | float) else [dumped(item) for item in value]


def define_controller_list(release):
    """In the layout of this release of ros2_control."""
    state = {"name": str, "state": str, "type": str}
    if release != "humble":
        state |= {"is_async": bool, "update_rate": uint16}
    for use in ("claimed", "required_command", "required_state"):
        state[f"{use}_interfaces"] = [str]
    state |= {"is_chainable": bool, "is_chained": bool}
    if release != "humble":
        state["exported_state_interfaces"] = [str]
    chain = define("controller_manager_msgs/ChainConnection", name=str, reference_interfaces=[str])
    state |= {"reference_interfaces": [str], "chain_connections": [chain]}
    response = {"controller": [define("controller_manager_msgs/ControllerState", **state)]}
    define_service("controller_manager_msgs/ListControllers", {}, response)


stamp = define("builtin_interfaces/Time", sec=int32, nanosec=uint32)
span = define("builtin_interfaces/Duration", sec=int32, nanosec=uint32)
header = define("std_msgs/Header", stamp=stamp, frame_id=str)
vector = define("geometry_msgs/Vector3", x=float64, y=float64, z=float64)
twist = define("geometry_msgs/Twist", linear=vector, angular=vector)
wrench = define("geometry_msgs/Wrench", force=vector, torque=vector)
side = define("std_msgs/MultiArrayDimension", label=str, size=uint32, stride=uint32)
layout = define("std_msgs/MultiArrayLayout", dim=[side], data_offset=uint32)
motion = {name: [float64] for name in ("positions", "velocities", "accelerations", "effort")}
point = define("trajectory_msgs/JointTrajectoryPoint", **motion, time_from_start=span)
define("trajectory_msgs/JointTrajectory", header=header, joint_names=[str], points=[point])
define("geometry_msgs/TwistStamped", header=header, twist=twist)
define("geometry_msgs/WrenchStamped", header=header, wrench=wrench)
define("std_msgs/Float64MultiArray", layout=layout, data=[float64])
define("rosgraph_msgs/Clock", clock=stamp)
define("std_msgs/Empty")
define("std_msgs/Bool", data=bool)
define("std_msgs/Float64", data=float64)
define("std_msgs/Int64", data=int64)
define("std_msgs/String", data=str)
measures = {name: [float64] for name in ("position", "velocity", "effort")}
joints = define("sensor_msgs/JointState", header=header, name=[str], **measures)
rows = {"is_bigendian": uint8, "step": uint32, "data": [uint8]}
define("sensor_msgs/Image", header=header, height=uint32, width=uint32, encoding=str, **rows)
define("sensor_msgs/CompressedImage", header=header, format=str, data=[uint8])
define_service("std_srvs/Empty", {}, {})
define_service("std_srvs/Trigger", {}, {"success": bool, "message": str})

parameter = define(
    "rcl_interfaces/ParameterValue",
    type=uint8,
    bool_value=bool,
    integer_value=int64,
    double_value=float64,
    string_value=str,
    byte_array_value=[uint8],
    bool_array_value=[bool],
    integer_array_value=[int64],
    double_array_value=[float64],
    string_array_value=[str],
)
define_service("rcl_interfaces/GetParameters", {"names": [str]}, {"values": [parameter]})
listing = define("rcl_interfaces/ListParametersResult", names=[str], prefixes=[str])
define_service(
    "rcl_interfaces/ListParameters", {"prefixes": [str], "depth": uint64}, {"result": listing}
)

goal_id = define("unique_identifier_msgs/UUID", uuid=array[uint8, 16])
grip = define("control_msgs/GripperCommand", position=float64, max_effort=float64)
for action, command in {"GripperCommand": grip, "ParallelGripperCommand": joints}.items():
    goal = define(f"control_msgs/{action}_Goal", "action", command=command)
    define_service(
        f"control_msgs/{action}_SendGoal",
        {"goal_id": goal_id, "goal": goal},
        {"accepted": bool, "stamp": stamp},
        "action",
    )
