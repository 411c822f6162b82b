"""A Ray cluster of two nodes on loopback, of which only the second has the resource `sim`.

An argument is a number of GPUs that the second is told it has. It prints its address and the
second node's id. Run it in a network namespace with no route out.
"""

import os
import signal
import sys

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

from ray.cluster_utils import Cluster

options = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
cluster = Cluster(initialize_head=True, head_node_args=options)
second = cluster.add_node(**options, resources={"sim": 4}, num_gpus=int(*sys.argv[1:]))
print(f"{cluster.address}\n{second.node_id}", flush=True)
signal.pause()
