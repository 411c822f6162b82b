"""LeRobot's side of round_trip.py, which starts this in LeRobot's environment.

Its policy, its processors, its logging and its pacing are taken out, and its reply is not decoded.
"""

import itertools
import logging
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import torch
from lerobot.async_inference.configs import PolicyServerConfig
from lerobot.async_inference.helpers import TimedObservation
from lerobot.async_inference.policy_server import PolicyServer
from lerobot.async_inference.robot_client import RobotClient
from lerobot.transport import services_pb2, services_pb2_grpc
from lerobot.transport.utils import grpc_channel_options
from round_trip import measure
from stand_ins import CHUNK, observation

logging.disable(logging.WARNING)


class Instant(PolicyServer):
    def _predict_action_chunk(self, obs: TimedObservation) -> list[object]:
        return self._time_action_chunk(obs.timestamp, list(torch.from_numpy(CHUNK)), obs.timestep)


def serve() -> None:
    server = grpc.server(ThreadPoolExecutor(4))
    policy = Instant(PolicyServerConfig(inference_latency=0))
    services_pb2_grpc.add_AsyncInferenceServicer_to_server(policy, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


def ask(port: int) -> None:
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", grpc_channel_options())
    stub = services_pb2_grpc.AsyncInferenceStub(channel)
    stub.Ready(services_pb2.Empty())
    robot = SimpleNamespace(running=True, stub=stub, logger=logging.getLogger())
    obs, steps = observation(3), itertools.count()

    def call() -> None:
        assert RobotClient.send_observation(
            robot, TimedObservation(time.time(), next(steps), obs, True)
        )
        assert stub.GetActions(services_pb2.Empty()).data

    measure(call)


if __name__ == "__main__" and sys.argv[1:]:
    serve()
elif __name__ == "__main__":
    with subprocess.Popen([sys.executable, __file__, "serve"], stdout=subprocess.PIPE) as process:
        try:
            ask(int(process.stdout.readline()))
        finally:
            process.kill()
