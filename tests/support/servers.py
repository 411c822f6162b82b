"""Real servers in processes of their own, and a stock-protocol one in a thread."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from pathlib import Path

from websockets.sync import client
from websockets.sync.server import serve

from helpers import ROOT, SUPPORT, wait_until
from smoothrl.transport.codec import decode, encode

_DIRECT = urllib.request.ProxyHandler({})


def connect(url, **options):
    return client.connect(url, proxy=None, max_size=None, **options).__enter__()


class Server:
    """`smoothrl serve` on a free port of loopback."""

    def __init__(self, model, *arguments, env=None, python=sys.executable, ready=True):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        command = [python, "-m", "smoothrl.inference_server", "--model", model, "--port", 0]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, [*command, *arguments])),
                stdout=log,
                stderr=log,
                env={**os.environ, "PYTHONPATH": f"{ROOT / 'src'}:{SUPPORT}", **(env or {})},
            )
        self.wait_for("\nready\n" if ready else "listening on")
        self.url = re.search(r"wss?://[^;]+", self.log)[0]
        self.port = int(self.url.rpartition(":")[2])

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.log or self.process.poll() is not None, 300)
        assert text in self.log, self.log

    def http(self, path, body=None, headers=None, tls=None):
        """(status, the JSON that came back)"""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url.replace("ws", "http", 1) + path, data, headers or {}
        )
        opener = urllib.request.build_opener(_DIRECT, urllib.request.HTTPSHandler(context=tls))
        try:
            with opener.open(request, timeout=60) as response:
                return response.status, json.load(response)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()


@contextlib.contextmanager
def stock_server(answer, port=0, metadata=None):
    """`answer(obs, connection)` returns the result, or None if it has dealt with the request."""

    def handle(connection):
        with contextlib.suppress(Exception):
            connection.send(encode(metadata or {}))
            for request in connection:
                if (result := answer(decode(request), connection)) is not None:
                    connection.send(encode(result))

    with serve(handle, "127.0.0.1", port, compression=None, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
