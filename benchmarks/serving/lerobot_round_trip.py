"""The request of round_trip.py, with LeRobot's client and its policy server.

Its policy, its processors, its logging and its pacing are taken out, and its reply is not decoded.
"""

import itertools
import logging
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

from benchmarks.common.processes import announcing
from benchmarks.common.timing import percentiles, round_trips_ms
from benchmarks.harness import child
from benchmarks.harness.experiment import Figures
from benchmarks.serving.stand_ins import CHUNK, observation


class Instant(PolicyServer):
    """Returns a constant chunk."""

    def _predict_action_chunk(self, obs: TimedObservation) -> list[object]:
        return self._time_action_chunk(obs.timestamp, list(torch.from_numpy(CHUNK)), obs.timestep)


def serve() -> None:
    logging.disable(logging.WARNING)
    server = grpc.server(ThreadPoolExecutor(4))
    policy = Instant(PolicyServerConfig(inference_latency=0))
    services_pb2_grpc.add_AsyncInferenceServicer_to_server(policy, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


def ask(port: str) -> list[float]:
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", grpc_channel_options())
    stub = services_pb2_grpc.AsyncInferenceStub(channel)
    stub.Ready(services_pb2.Empty())
    robot = SimpleNamespace(running=True, stub=stub, logger=logging.getLogger())
    obs = observation(3)
    steps = itertools.count()

    def call() -> None:
        assert RobotClient.send_observation(
            robot, TimedObservation(time.time(), next(steps), obs, True)
        )
        assert stub.GetActions(services_pb2.Empty()).data

    return round_trips_ms(call)


def run() -> Figures:
    logging.disable(logging.WARNING)
    with announcing(child.command("serving.lerobot_round_trip:serve")) as port:
        return {"client": "LeRobot's", "server": "LeRobot's", **percentiles(ask(port))}
