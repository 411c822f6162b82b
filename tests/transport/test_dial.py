import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from network import certificate
from smoothrl.core.errors import Unavailable
from smoothrl.transport.dial import dial


def test_a_peer_that_falls_silent_after_its_tls_handshake_times_out(tmp_path):
    cert, key = certificate(tmp_path, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        dialled = pool.submit(dial, f"wss://127.0.0.1:{listener.getsockname()[1]}", str(cert), 1)
        peer = context.wrap_socket(listener.accept()[0], server_side=True)
        with peer, pytest.raises(Unavailable, match="timed out"):
            dialled.result(10)
