"""A ROS 1 node, through rospy."""

import importlib
import io
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any

from smoothrl.adapters.ros.node import Requests, Role
from smoothrl.core.errors import Fault, InputError

_NAME = "smoothrl"
_BUFFER_BYTES = 2**24  # rospy can drop an old image only if a newer one fits in beside it
_PROBE_SEC = 5.0  # for a service to tell its type
_FLUSH_SEC = 0.1  # rospy sends from threads, and cannot say when they have sent the last stop

try:
    import genpy
    import rosgraph
    import rospy
except ModuleNotFoundError as error:
    raise InputError(
        f"ROS 1 needs {error.name}: source your ROS installation's setup.bash, and then "
        "pip install rospkg defusedxml; the manual has the steps for Debian's packages"
    ) from None


class Ros1Node:
    """The process's rospy node, with the topics that this robot has opened on it."""

    version = 1

    def __init__(self, name: str = _NAME) -> None:
        self._master = rosgraph.Master(f"/{name}")
        self.where = f"at the master {self._master.master_uri}"
        if not self._master.is_online():  # rospy would wait for it for ever
            raise InputError(
                f"there is no ROS 1 master at {self._master.master_uri}; start roscore, or set "
                "ROS_MASTER_URI"
            )
        rospy.init_node(name, argv=[], anonymous=True, disable_signals=True, disable_rosout=True)
        self._topics: list[Any] = []

    def names(self, role: Role) -> list[str]:
        publishers, subscribers, servers = self._master.getSystemState()
        registered = {"publisher": publishers, "subscriber": subscribers, "server": servers}[role]
        return [name for name, nodes in registered if set(nodes) - {rospy.get_name()}]

    def types(self, role: Role, name: str) -> list[str]:
        if role != "server":
            return [kind for topic, kind in self._master.getTopicTypes() if topic == name]
        # The master does not know a service's type, which the server tells a probe.
        address = rospy.parse_rosrpc_uri(self._master.lookupService(name))
        probe = {"probe": "1", "md5sum": "*", "callerid": rospy.get_name(), "service": name}
        try:
            with socket.create_connection(address, _PROBE_SEC) as server:
                rosgraph.network.write_ros_handshake_header(server, probe)
                header = rosgraph.network.read_ros_handshake_header(server, io.BytesIO(), 2048)
                return [header["type"]]
        except OSError as error:
            raise InputError(f"the service {name} does not answer ({error}); restart it") from None

    def subscribe(
        self, topic: str, kind: str, receive: Callable[[Any], None], depth: int
    ) -> "_Topic":
        options = {"queue_size": depth, "buff_size": _BUFFER_BYTES, "tcp_nodelay": True}
        self._topics.append(rospy.Subscriber(topic, _class_of(kind), receive, **options))
        return _Topic(self._topics[-1])

    def advertise(self, topic: str, kind: str) -> "_Topic":
        self._topics.append(rospy.Publisher(topic, _class_of(kind), queue_size=1, tcp_nodelay=True))
        return _Topic(self._topics[-1])

    def client(self, service: str, kind: str) -> "_Client":
        return _Client(rospy.ServiceProxy(service, _class_of(kind, "srv")))

    def requests(self, service: str, kind: str) -> Requests:
        raise InputError(f"{service} can be called only in ROS 2")

    def overflow(self) -> None:
        """TCP loses nothing."""

    def close(self) -> None:
        """The node itself lasts as long as the process, since rospy cannot start a second."""
        time.sleep(_FLUSH_SEC)
        while self._topics:
            self._topics.pop().unregister()


class _Topic:
    def __init__(self, topic: Any) -> None:
        self._topic = topic

    def is_connected(self) -> bool:
        return bool(self._topic.get_num_connections())

    def is_reliable(self) -> bool:
        return True

    def publish(self, fields: Mapping[str, Any]) -> None:
        self._topic.publish(_built(self._topic.type, fields))


class _Client:
    def __init__(self, proxy: Any) -> None:
        self._proxy = proxy

    def is_connected(self) -> bool:
        return True  # each call makes its own connection

    def call(self) -> Any:
        try:
            return self._proxy()
        except (rospy.ServiceException, rospy.ROSException, OSError) as error:
            raise Fault(f"the service {self._proxy.resolved_name} failed: {error}") from None


def _class_of(kind: str, folder: str = "msg") -> Any:
    package, name = kind.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.{folder}"), name)
    except (ModuleNotFoundError, AttributeError):
        raise InputError(
            f"the type {kind} is not installed here; source the workspace that has {package}"
        ) from None


def _built(kind: str, value: Any) -> Any:
    if kind in ("time", "duration"):
        seconds, nanoseconds = divmod(value, 10**9)
        time_class = genpy.Time if kind == "time" else genpy.Duration
        return time_class(seconds, nanoseconds)
    if kind.endswith("]"):
        return value if isinstance(value, bytes) else [_built(kind.split("[")[0], v) for v in value]
    if not isinstance(value, Mapping):
        return value
    message = _class_of(kind)()
    kinds = dict(zip(message.__slots__, message._slot_types, strict=True))
    for name, part in value.items():
        setattr(message, name, _built(kinds[name], part))
    return message
