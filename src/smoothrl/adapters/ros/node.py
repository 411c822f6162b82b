"""What the robot needs of ROS, in either version. A message type is written `package/Type`."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, Protocol

from smoothrl.core.errors import InputError
from smoothrl.core.timing import SECOND_NS

Role = Literal["publisher", "subscriber", "server"]

JOINT_STATE = "sensor_msgs/JointState"

_POLL_SEC = 0.002  # short beside a frame
_MOST_LISTED = 60  # names in one error message


class Connection(Protocol):
    """Our end of a topic or a service."""

    def is_connected(self) -> bool:
        """Whether another node is at the other end."""


class Publisher(Connection, Protocol):
    """The sending end of a topic."""

    def publish(self, fields: Mapping[str, Any]) -> None:
        """Fields that are left out are zero or empty. A time or a duration is in nanoseconds."""

    def is_reliable(self) -> bool:
        """Whether every subscriber asks again for a message that is lost."""


class Client(Connection, Protocol):
    """The calling end of a service that takes no arguments."""

    def call(self) -> Any:
        """Send an empty request, and wait for the response. Raises Fault if the server has gone."""


class Requests(Connection, Protocol):
    """The calling end of a ROS 2 service that takes arguments."""

    def query(self, fields: Mapping[str, Any], timeout_sec: float) -> Any:
        """Wait for the response to a request that can safely be repeated, or raise Fault."""

    def send(self, fields: Mapping[str, Any]) -> None:
        """Without waiting for the response."""

    def responses(self) -> list[Any]:
        """Those that have come since this was last asked."""


class Node(Protocol):
    """Our place in a ROS graph, from which it finds and joins the others' topics."""

    version: int  # of ROS
    where: str  # the graph that it has joined, for an error message

    def names(self, role: Role) -> Collection[str]:
        """The topics or services for which another node has this role."""

    def types(self, role: Role, name: str) -> Collection[str]: ...

    def subscribe(
        self, topic: str, kind: str, receive: Callable[[Any], None], depth: int
    ) -> Connection:
        """`receive` is called from another thread. At most `depth` messages wait for it."""

    def advertise(self, topic: str, kind: str) -> Publisher: ...

    def client(self, service: str, kind: str) -> Client: ...

    def requests(self, service: str, kind: str) -> Requests: ...

    def overflow(self) -> str | None:
        """Why pictures are lost as they arrive, if they are. Finding out may take a second."""

    def close(self) -> None: ...


class Discovery:
    """Finds what the config names, and otherwise says what there is."""

    def __init__(self, node: Node, timeout_sec: float) -> None:
        self.node = node
        self.timeout_sec = timeout_sec

    def type_of(self, role: Role, name: str, key: str, among: Collection[str] = ()) -> str:
        node = self.node
        if not wait_until(lambda: name in node.names(role), self.timeout_sec, poll_sec=0.05):
            what = "services" if role == "server" else f"topics with a {role}"
            raise InputError(
                f"{key}: {name} has no {role} after {self.timeout_sec:g} s {node.where}; "
                f"the {what} are {listed(node.names(role))}"
            )
        kinds = sorted(node.types(role, name))
        if len(kinds) != 1:
            raise InputError(
                f"{key}: the {role}s of {name} must agree on its type, and have {listed(kinds)}"
            )
        if among and kinds[0] not in among:
            raise InputError(f"{key}: {name} is a {kinds[0]}, and must be one of {listed(among)}")
        return kinds[0]

    def connect(self, connection: Connection, name: str, key: str) -> None:
        if not wait_until(connection.is_connected, self.timeout_sec):
            raise InputError(
                f"{key}: {name} exists, but did not connect in {self.timeout_sec:g} s; its node "
                "has died, cannot reach this machine, or asks for a QoS that is not the default"
            )


def wait_until(is_done: Callable[[], Any], seconds: float, poll_sec: float = _POLL_SEC) -> bool:
    deadline = time.monotonic() + seconds
    while not is_done():
        if time.monotonic() >= deadline:
            return False
        time.sleep(poll_sec)
    return True


def nanoseconds(stamp: Any) -> int:
    """Of either version's Time."""
    if hasattr(stamp, "to_nsec"):
        return int(stamp.to_nsec())
    return int(stamp.sec * SECOND_NS + stamp.nanosec)


def listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    text = ", ".join(ordered[:_MOST_LISTED])
    if len(ordered) > _MOST_LISTED:
        text += f" and {len(ordered) - _MOST_LISTED} more"
    return text or "none"


def distinct(names: list[tuple[str, str]]) -> list[str]:
    """Names from (topic, name) pairs. Two arms may have the same joints, so those get the topic."""
    bare = [name for _, name in names]
    return [f"{topic}/{name}" if bare.count(name) > 1 else name for topic, name in names]
