"""Finding a ROS 2 node under ROS_LOCALHOST_ONLY, in a network namespace that has only `lo`."""

import os
import subprocess
import sys

import pytest

from helpers import SUPPORT

# All that Humble's rmw_cyclonedds sets. With multicast, its node then takes a random port.
# Humble's Cyclone goes by the interface's flag, which this newer one has to be told.
HUMBLE = (
    '<General><Interfaces><NetworkInterface address="127.0.0.1" multicast="{}"/></Interfaces>'
    "</General>"
)
SEARCH = """
import os, subprocess, sys
from smoothrl.adapters.ros.node import Discovery
from smoothrl.adapters.ros.versions import open_node

with subprocess.Popen(
    [sys.executable, "-m", "ros_peer", "cyclone"],
    stdin=subprocess.PIPE,
    stdout=subprocess.DEVNULL,
    env=os.environ | {"CYCLONEDDS_URI": sys.argv[1]},
) as peer:
    peer.stdin.write(b'["advertise", "/ready", "std_msgs/Bool"]\\n')
    peer.stdin.flush()
    print(Discovery(open_node(2), 15).type_of("publisher", "/ready", "key"))
"""


@pytest.mark.ros
@pytest.mark.parametrize(("flag", "multicast"), [("on", "true"), ("off", "false")])
def test_a_cyclone_node_is_found_whether_or_not_lo_has_multicast(on_loopback, flag, multicast):
    script = f'ip link set lo up multicast {flag} && exec "$@"'
    namespace = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
    paths = os.pathsep.join([str(SUPPORT), *filter(None, sys.path)])
    done = subprocess.run(
        [*namespace, sys.executable, "-c", SEARCH, HUMBLE.format(multicast)],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "std_msgs/Bool\n", done.stderr
