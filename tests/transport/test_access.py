"""Where the token goes. Servers on loopback stand in for those of another machine."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from smoothrl.core.errors import InputError
from smoothrl.monitoring import client
from smoothrl.transport import access
from smoothrl.transport.dial import Peer, dial

TOKEN = "0123456789abcdef"


@pytest.fixture(autouse=True)
def _with_a_token(monkeypatch):
    monkeypatch.setenv("SMOOTHRL_TOKEN", TOKEN)
    monkeypatch.delenv("SMOOTHRL_NO_TLS", raising=False)


@pytest.fixture
def far(monkeypatch):
    """The address of a server that refuses everybody, and the tokens that it has seen."""
    monkeypatch.setattr(access, "is_loopback", lambda _: False)
    seen = []

    class Refusing(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            seen.append(self.headers.get("Authorization", "").partition(" ")[2])
            self.send_response(401)
            self.send_header("Content-Length", "2")
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(b"{}")

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.mark.parametrize(
    "ask",
    [
        lambda address: dial(f"ws://{address}", None, 10),
        lambda address: client.call(f"http://{address}", "/status"),
    ],
)
def test_another_machine_gets_it_in_clear_only_if_the_user_says_so(ask, far, monkeypatch):
    address, seen = far
    with pytest.raises(InputError, match=r"not sent unencrypted.*SMOOTHRL_NO_TLS=1"):
        ask(address)
    monkeypatch.setenv("SMOOTHRL_NO_TLS", "1")
    with pytest.raises(InputError):
        ask(address)
    assert seen == ["", TOKEN]


def test_a_runs_own_address_and_an_emergency_stop_always_get_it(far):
    address, seen = far
    Path("run.json").write_text(json.dumps({"id": "a"}))
    Path("control.json").write_text(json.dumps({"url": f"http://{address}", "certificate": None}))
    for ask in (
        lambda: client.call(".", "/status"),
        lambda: dial(f"ws://{address}", None, 10, Peer(token=TOKEN)),
        lambda: client.call(f"http://{address}", "/estop?reason=smoke", {}),
        lambda: client.call(f"http://{address}", "/estop/reset", {}),
    ):
        with contextlib.suppress(InputError):
            ask()
    assert seen == [TOKEN, TOKEN, TOKEN, ""]


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("wss://gpu.invalid:8000", True),
        ("https://gpu.invalid", True),
        ("ws://localhost:8000", True),
        ("http://[::1]:8001", True),
        ("ws://0.0.0.0:8000", True),
        ("ws://gpu.invalid:8000", False),
        ("tcp://192.0.2.1:5555", False),
    ],
)
def test_it_goes_over_tls_or_within_this_machine(url, is_sent, monkeypatch):
    monkeypatch.setenv("SMOOTHRL_NO_TLS", "0")
    assert access.token_for(url) == (TOKEN if is_sent else None)
