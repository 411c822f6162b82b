"""A stand-in for GR00T's stock server, which speaks only that protocol, in each release's form.

Like GR00T, its policy samples every chunk afresh, takes a batch, takes no committed actions and
returns no features. It is the flow-matching base of `push-puck`, which needs no camera.

    pip install pyzmq && python examples/groot/stock_server.py
"""

import argparse
import io
import json
from typing import Any

import msgpack
import numpy as np
import zmq

from smoothrl.tasks.flow import HORIZON, FlowPolicy
from smoothrl.tasks.push_puck.base import PushPuckBase

RELEASES = ("n1.5", "n1.6", "n1.7")
LANGUAGE = "annotation.human.task_description"


class Policy:
    """`states` and `actions` name the parts of the network's vectors, and give their sizes."""

    def __init__(self, network: FlowPolicy, states: dict[str, int], actions: dict[str, int]):
        self._network, self._states, self._actions = network, states, actions
        self.modalities = {
            "video": {"delta_indices": [0], "modality_keys": []},
            "state": {"delta_indices": [0], "modality_keys": list(states)},
            "language": {"delta_indices": [0], "modality_keys": [LANGUAGE]},
            "action": {"delta_indices": list(range(HORIZON)), "modality_keys": list(actions)},
        }

    def get_action(self, observation: dict[str, Any]) -> dict[str, Any]:
        for key, size in self._states.items():
            require(observation["state"][key].shape[2] == size, f"{key} must have size {size}")
        states = np.concatenate([observation["state"][key][:, -1] for key in self._states], 1)
        ends = np.cumsum(list(self._actions.values()))[:-1]
        parts = np.split(self._network.sample(states).astype(np.float32), ends, axis=2)
        return dict(zip(self._actions, parts, strict=True))

    def reset(self) -> None:
        pass


class Server:
    def __init__(
        self,
        policy: Policy,
        port: int = 5555,
        release: str = "n1.7",
        use_sim_policy_wrapper: bool = False,
        api_token: str | None = None,
    ) -> None:
        self._policy, self._release, self._api_token = policy, release, api_token
        self._is_flat = use_sim_policy_wrapper or release == "n1.5"
        self._endpoints = {"ping": self._ping, "get_modality_config": self._modality_config}
        if release == "n1.5":
            self._endpoints["get_action"] = self._act
        else:
            self._endpoints["get_action"] = lambda data: self._get_action(**data)
            self._endpoints["reset"] = lambda data: self._reset(**data)
        self.socket = zmq.Context().socket(zmq.REP)
        self.socket.bind(f"tcp://127.0.0.1:{port}")
        self.url = self.socket.last_endpoint.decode()

    def run(self) -> None:
        while True:
            self.socket.send(self.answer(self.socket.recv()))

    def answer(self, message: bytes) -> bytes:
        try:
            request = msgpack.unpackb(message, object_hook=self._unpack)
            is_allowed = self._api_token in (None, request.get("api_token"))
            require(is_allowed, "Unauthorized: Invalid API token")
            endpoint = request.get("endpoint", "get_action")
            require(endpoint in self._endpoints, f"Unknown endpoint: {endpoint}")
            result = self._endpoints[endpoint](request.get("data", {}))
            return msgpack.packb(result, default=self._pack)
        except Exception as error:
            return msgpack.packb({"error": str(error)})

    def _ping(self, _: Any) -> Any:
        return {"status": "ok"}

    def _modality_config(self, _: Any) -> Any:
        marker = "__ModalityConfig__" if self._release == "n1.7" else "__ModalityConfig_class__"
        configs = {}
        for kind, config in self._policy.modalities.items():
            if self._release == "n1.5":
                keys = [flat_name(kind, key) for key in config["modality_keys"]]
                config = json.dumps(config | {"modality_keys": keys})
            configs[kind] = {marker: True, "as_json": config}
        return configs

    def _reset(self, options: Any = None) -> Any:
        self._policy.reset()
        return {}

    def _get_action(self, observation: dict[str, Any], options: Any = None) -> Any:
        return [self._act(observation), {}]

    def _act(self, observation: dict[str, Any]) -> dict[str, Any]:
        nested: dict[str, Any] = {}
        for kind in ("video", "state", "language"):
            config, nested[kind] = self._policy.modalities[kind], {}
            require(self._is_flat or kind in observation, f"the observation needs '{kind}'")
            for key in config["modality_keys"]:
                place = observation if self._is_flat else observation[kind]
                name = flat_name(kind, key) if self._is_flat else key
                require(name in place, f"the observation needs '{name}'")
                is_text = self._is_flat and kind == "language"
                nested[kind][key] = [[text] for text in place[name]] if is_text else place[name]
                check(kind, key, nested[kind][key], len(config["delta_indices"]))
        sizes = {len(value) for values in nested.values() for value in values.values()}
        require(len(sizes) == 1, "every key must have the same batch size")
        action = self._policy.get_action(nested)
        return {flat_name("action", k) if self._is_flat else k: v for k, v in action.items()}

    def _pack(self, array: Any) -> Any:
        if self._release == "n1.7":
            form = {b"type": array.dtype.str, b"kind": b"", b"shape": array.shape}
            return {b"nd": True, **form, b"data": array.tobytes()}
        np.save(file := io.BytesIO(), array, allow_pickle=False)
        return {"__ndarray_class__": True, "as_npy": file.getvalue()}

    def _unpack(self, record: dict[Any, Any]) -> Any:
        if self._release == "n1.7" and record.get(b"nd") is True:
            return np.frombuffer(record[b"data"], record[b"type"]).reshape(record[b"shape"])
        if self._release != "n1.7" and "__ndarray_class__" in record:
            return np.load(io.BytesIO(record["as_npy"]), allow_pickle=False)
        return record


def flat_name(kind: str, key: str) -> str:
    return key if kind == "language" else f"{kind}.{key}"


def check(kind: str, key: str, value: Any, frames: int) -> None:
    """What GR00T's policy insists on."""
    if kind == "language":
        is_text = isinstance(value, list) and all(
            isinstance(row, list) and [type(text) for text in row] == [str] for row in value
        )
        require(is_text, f"{key} must be one string for each item of the batch")
        return
    dtype, axes = ("uint8", 5) if kind == "video" else ("float32", 3)
    is_array = isinstance(value, np.ndarray) and (value.dtype, value.ndim) == (dtype, axes)
    require(is_array, f"{key} must be a {dtype} array with {axes} axes")
    require(value.shape[1] == frames, f"{key} must have {frames} frames")
    require(kind == "state" or value.shape[4] == 3, f"{key} must have 3 channels")


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5555)
    parser.add_argument("--release", choices=RELEASES, default="n1.7")
    parser.add_argument("--use-sim-policy-wrapper", action="store_true")
    parser.add_argument("--api-token")
    policy = Policy(PushPuckBase(), {"finger": 2, "puck": 2, "spot": 2}, {"finger": 2})
    server = Server(policy, **vars(parser.parse_args()))
    print(f"listening on {server.url}", flush=True)
    server.run()
