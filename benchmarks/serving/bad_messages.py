"""Send a server of ours generated bad messages, and watch its memory and a good robot's answers."""

import contextlib
import http.client
import json
import random
import sys
from typing import Any

import numpy as np
import psutil
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from benchmarks.harness.experiment import Figures
from benchmarks.serving.stand_ins import observation, our_client, our_server
from smoothrl.transport.codec import decode, encode

LIMIT = 2**18  # bytes in a request

_MESSAGES = 100_000
_MOST_GROWTH = 1.05  # of the server's memory, after the first tenth of the messages


def bad_state(rng: random.Random) -> Any:
    """Never seven finite numbers."""
    numbers: list[Any] = [rng.random() for _ in range(7)]
    choice = rng.randrange(5)
    if choice == 0:
        too_few = numbers[: rng.randrange(7)]
        return too_few if too_few else numbers * rng.randrange(2, 50)
    if choice == 1:
        for _ in range(rng.randrange(9, 100)):
            numbers = [numbers]
    elif choice == 2:
        return rng.choice([None, "x" * rng.randrange(999), {str(rng.random()): 1}, True, 3.5])
    else:
        numbers[rng.randrange(7)] = rng.choice([np.nan, -np.inf, 1e99, "x", None, [1], {}])
    return numbers


def bad_array(rng: random.Random) -> dict[bytes, Any]:
    record = {b"__ndarray__": True, b"data": bytes(28), b"dtype": "<f4", b"shape": [7]}
    faults = {
        b"data": [bytes(rng.randrange(28)), b"\xff" * 28, "text", None],
        b"dtype": ["|O8", "|V4", "<c8", "<f8", "f4,f4", str(rng.random()), 4],
        b"shape": [[rng.randrange(8, 10**12)], [2, 2], [1.5], "7", [-2, -3]],
    }
    key = rng.choice(list(faults))
    return {**record, key: rng.choice(faults[key])}


def spoiled(whole: bytes, rng: random.Random) -> bytes:
    choice = rng.random()
    if choice < 0.02:
        return whole + bytes(LIMIT)
    if choice < 0.1:
        return rng.choice([b"\x91", b"[", b"\x81\xa1a"]) * rng.randrange(9, 5000)
    cut = whole[: rng.randrange(len(whole))]
    garbage = (rng.randbytes(1) + b"\xc1") * 40
    return cut + garbage if choice < 0.5 else cut


class BadClient:
    """Sends bad messages over both protocols, and exits unless each is refused as one."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._rng = random.Random(0)
        self._web = http.client.HTTPConnection(url.removeprefix("ws://"))
        self._socket = None

    def send(self, number: int) -> None:
        is_spoiled = self._rng.random() < 0.2
        if self._rng.random() < 0.4:
            self._post(is_spoiled)
        else:
            self._send_frame(number, is_spoiled)

    def _post(self, is_spoiled: bool) -> None:
        path = self._rng.choice(["/infer", "/infer_batch"])
        obs = {"state": bad_state(self._rng)}
        body = json.dumps({"obs": obs if path == "/infer" else [obs]}).encode()
        self._web.request("POST", path, spoiled(body, self._rng) if is_spoiled else body)
        response = self._web.getresponse()
        assert "error" in json.load(response)
        _expect_refusal(response.status)

    def _send_frame(self, number: int, is_spoiled: bool) -> None:
        if self._socket is None:
            self._socket = connect(self._url, proxy=None, ping_interval=None).__enter__()
            self._socket.recv()
        state = bad_array(self._rng) if self._rng.random() < 0.4 else bad_state(self._rng)
        frame = encode({"state": state, "smoothrl": {"id": number}})
        self._socket.send(spoiled(frame, self._rng) if is_spoiled else frame)
        reply = self._socket.recv()
        if isinstance(reply, str):  # openpi's error frame, after which the server hangs up
            with contextlib.suppress(ConnectionClosed):
                self._socket.recv()
            self._socket = None
        else:
            _expect_refusal(decode(reply)["smoothrl"].get("status", 200))


def _expect_refusal(status: int) -> None:
    if not 400 <= status < 500:
        sys.exit(f"a bad message was answered with the status {status}")


def run(messages: int = _MESSAGES) -> Figures:
    megabytes = []
    obs = observation(1)
    with our_server(f"--max-request-mb={LIMIT / 2**20}") as (url, pid):
        good = our_client(url)
        bad = BadClient(url)
        for number in range(1, messages + 1):
            bad.send(number)
            if number % 100 == 0:
                assert good.infer(obs)["actions"].shape == (32, 7)
            if number in (messages // 10, messages):
                megabytes.append(psutil.Process(pid).memory_info().rss / 2**20)
    early, late = megabytes
    if late > _MOST_GROWTH * early:
        sys.exit(f"the server's memory grew from {early:.0f} MB to {late:.0f} MB")
    return {"messages": messages, "early_mb": early, "late_mb": late}
