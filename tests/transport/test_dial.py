import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import Response

from network import certificate
from smoothrl.core.errors import Unavailable
from smoothrl.transport.dial import dial
from smoothrl.transport.endpoint import Endpoint
from smoothrl.transport.http import make_server


def test_a_peer_that_falls_silent_after_its_tls_handshake_times_out(tmp_path):
    cert, key = certificate(tmp_path, "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        dialled = pool.submit(dial, f"wss://127.0.0.1:{listener.getsockname()[1]}", str(cert), 1)
        peer = context.wrap_socket(listener.accept()[0], server_side=True)
        with peer, pytest.raises(Unavailable, match="timed out"):
            dialled.result(10)


def test_our_servers_send_no_session_ticket_to_race_with_the_handshake(tmp_path):
    cert, key = certificate(tmp_path, "127.0.0.1")
    endpoint = Endpoint("127.0.0.1", 0, cert, key, no_tls=False)
    server = make_server(Response(), endpoint, log_config=None)
    context = ssl.create_default_context(cafile=cert)
    with endpoint.listen() as listener, ThreadPoolExecutor() as pool:
        pool.submit(server.run, [listener])
        try:
            plain = socket.create_connection(listener.getsockname(), 10)
            with context.wrap_socket(plain, server_hostname="127.0.0.1") as client:
                client.sendall(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n")
                assert client.recv(12) == b"HTTP/1.1 200"  # a ticket would have come before it
                assert not client.session.has_ticket
        finally:
            server.should_exit = True
