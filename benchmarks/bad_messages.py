"""Send a server of ours generated bad messages, and watch its memory and a good robot's answers."""

import argparse
import collections
import contextlib
import http.client
import json
import random
import subprocess
import sys
from typing import Any

import numpy as np
from stand_ins import observation, our_server
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.policies.servers.openpi import RemoteBase
from smoothrl.transport.codec import decode, encode

LIMIT = 2**18


def bad_state(rng: random.Random) -> Any:
    """Never seven finite numbers."""
    numbers: list[Any] = [rng.random() for _ in range(7)]
    choice = rng.randrange(5)
    if choice == 0:
        return numbers[: rng.randrange(7)] or numbers * rng.randrange(2, 50)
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
    return whole[: rng.randrange(len(whole))] + (rng.randbytes(1) + b"\xc1") * (choice < 0.5) * 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    count, rng = parser.parse_args().messages, random.Random(0)
    answers: collections.Counter[str] = collections.Counter()
    with our_server("--max-request-mb", LIMIT / 2**20) as (url, pid):
        good, obs = RemoteBase(ModelConfig(path=url), AsyncConfig(), print), observation(1)
        web, socket, megabytes = http.client.HTTPConnection(url[5:]), None, []
        for i in range(count + 1):
            if i % 100 == 0:
                assert good.infer(obs)["actions"].shape == (32, 7)
            if i % (count // 10) == 0:
                megabytes.append(
                    int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024
                )
            if i == count:
                break
            is_spoiled = rng.random() < 0.2
            if rng.random() < 0.4:
                path, wrap = rng.choice([("/infer", dict), ("/infer_batch", lambda **obs: [obs])])
                body = json.dumps({"obs": wrap(state=bad_state(rng))}).encode()
                web.request("POST", path, spoiled(body, rng) if is_spoiled else body)
                response = web.getresponse()
                assert "error" in json.load(response)
                answers[f"HTTP {response.status}"] += 1
                continue
            if socket is None:
                socket = connect(url, proxy=None, ping_interval=None).__enter__()
                socket.recv()
            state = bad_array(rng) if rng.random() < 0.4 else bad_state(rng)
            frame = encode({"state": state, "smoothrl": {"id": i}})
            socket.send(spoiled(frame, rng) if is_spoiled else frame)
            if isinstance(reply := socket.recv(), str):
                answers["text frame"] += 1
                with contextlib.suppress(ConnectionClosed):
                    socket.recv()
                socket = None
            else:
                answers[f"frame with status {decode(reply)['smoothrl'].get('status', 200)}"] += 1
    print(dict(sorted(answers.items())))
    print("MB after each tenth:", " ".join(f"{value:.1f}" for value in megabytes))
    if any("200" in answer or "500" in answer for answer in answers):
        sys.exit("a bad message was not refused as one")
    if megabytes[-1] > 1.05 * megabytes[1]:
        sys.exit("memory grew")


if __name__ == "__main__":
    main()
