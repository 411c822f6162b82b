"""One request with three 224 x 224 images over loopback, to a model that takes no time.

Each client runs in a new process, in turns, so that none inherits another's heap or its moment.
"""

import asyncio
import contextlib
import json
import subprocess
from typing import Any

from openpi_client import msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from benchmarks.common.processes import announcing
from benchmarks.common.timing import percentiles, round_trips_ms
from benchmarks.harness import child
from benchmarks.harness.experiment import Figures
from benchmarks.serving.stand_ins import CHUNK, observation, our_client, our_server

_TURNS = 5
_CLIENTS = {"openpi's": WebsocketClientPolicy, "smoothrl's": our_client}


def echo() -> None:
    """A bare server, which unpacks each request with openpi's codec and returns a constant."""

    async def answer(client: Any) -> None:
        await client.send(msgpack_numpy.packb({}))
        with contextlib.suppress(ConnectionClosed):  # openpi's client never says goodbye
            async for request in client:
                msgpack_numpy.unpackb(request)
                await client.send(msgpack_numpy.packb({"actions": CHUNK}))

    async def listen() -> None:
        async with serve(answer, "127.0.0.1", 0, compression=None, max_size=None) as server:
            print(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
            await server.serve_forever()

    asyncio.run(listen())


def ask(client: str, url: str) -> None:
    obs = observation(3)
    policy = _CLIENTS[client](url)
    print(json.dumps(round_trips_ms(lambda: policy.infer(obs))))


def run() -> Figures:
    with our_server() as (ours, _), announcing(child.command("serving.round_trip:echo")) as bare:
        urls = {"a bare echo server": bare, "smoothrl's": ours}
        taken = {
            ("openpi's", "a bare echo server"): [],
            ("smoothrl's", "smoothrl's"): [],
            ("openpi's", "smoothrl's"): [],
        }
        for _ in range(_TURNS):
            for (client, server), times in taken.items():
                command = child.command("serving.round_trip:ask", client, urls[server])
                times.extend(json.loads(subprocess.check_output(command).splitlines()[-1]))
    rows = []
    for (client, server), times in taken.items():
        rows.append({"client": client, "server": server, **percentiles(times)})
    return {"rows": rows}
