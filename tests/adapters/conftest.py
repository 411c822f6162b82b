"""A ROS graph on loopback, with a peer of each kind in another process."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xmlrpc.client import ServerProxy

import pytest

from helpers import SUPPORT, wait_until
from network import reserved_port
from ros_peer.robot import DEBIAN, Robot

PEERS = ["cyclone", "rospy", pytest.param("fastdds", marks=pytest.mark.ros)]
if "RCLPY_PYTHON" in os.environ:
    PEERS.append(pytest.param("rclpy", marks=pytest.mark.ros))


@pytest.fixture(scope="session")
def on_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_DOMAIN_ID", str(1 + os.getpid() % 100))
        patch.setenv("ROS_LOCALHOST_ONLY", "1")
        patch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
        patch.setenv("ROS_HOSTNAME", "127.0.0.1")
        patch.setenv("ROS_MASTER_URI", f"http://127.0.0.1:{reserved_port()}")
        for name in ("ROS_STATIC_PEERS", "CYCLONEDDS_URI"):
            patch.delenv(name, raising=False)
        yield patch


@pytest.fixture(scope="session")
def master(on_loopback, tmp_path_factory):
    if not shutil.which("rosmaster"):
        pytest.skip("rosmaster is not installed")
    on_loopback.setenv("ROS_HOME", str(tmp_path_factory.mktemp("ros")))
    uri = os.environ["ROS_MASTER_URI"]

    def is_up():
        with contextlib.suppress(OSError):
            return ServerProxy(uri).getPid("/test")

    with subprocess.Popen(["rosmaster", "--core", "-p", uri.rpartition(":")[2]]) as process:
        try:
            wait_until(is_up)
            yield
            if rospy := sys.modules.get("rospy"):
                rospy.signal_shutdown("the master is about to go")
        finally:
            process.kill()


@pytest.fixture(scope="session")
def fastdds_library(pytestconfig):
    if not (shutil.which("g++") and Path("/usr/include/fastdds").exists()):
        pytest.skip("g++ and libfastrtps-dev are not installed")
    source = SUPPORT / "ros_peer" / "fastdds.cpp"
    digest = hashlib.sha256(source.read_bytes()).hexdigest()
    library = pytestconfig.cache.mkdir("fastdds") / f"{digest}.so"
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}")
        options = ["-shared", "-fPIC", "-lfastrtps", "-lfastcdr", "-o", partial]
        subprocess.run(["g++", source, *options], check=True)
        partial.rename(library)
    return library


@pytest.fixture(scope="module", params=PEERS)
def peer(request, on_loopback):
    kind = request.param
    arguments = [kind]
    if kind == "rospy":
        request.getfixturevalue("master")
    if kind == "fastdds":
        arguments.append(request.getfixturevalue("fastdds_library"))
    python = {"rospy": "/usr/bin/python3", "rclpy": os.environ.get("RCLPY_PYTHON")}
    own = (
        '<General><Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>'
        "<AllowMulticast>false</AllowMulticast></General><Discovery><ParticipantIndex>auto"
        '</ParticipantIndex><Peers><Peer address="127.0.0.1"/></Peers></Discovery>'
    )
    with subprocess.Popen(
        [python.get(kind, sys.executable), "-m", "ros_peer", *arguments],
        cwd=SUPPORT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"CYCLONEDDS_URI": own},
        text=True,
    ) as process:
        process.version = 1 if kind == "rospy" else 2
        yield process
        process.kill()


@pytest.fixture
def robot(peer, monkeypatch):
    if peer.version == 1:
        sys.path.append(DEBIAN)  # as the manual's .pth file does
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, sys.path)))
    with contextlib.ExitStack() as cleanup:
        robot = Robot(peer, cleanup)
        cleanup.callback(robot.remove)
        yield robot
