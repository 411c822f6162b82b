"""Other people's HTTP services, served on loopback."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def serving(answer):
    """`server.answer(request)` returns a status, a body and perhaps headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers)
            request.body, request.at = json.loads(data or "null"), time.monotonic()
            server.requests.append(request)
            status, body, *headers = server.answer(request)
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.requests = answer, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # a client that gave up
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def in_turn(*replies):
    """An `answer` that gives these, and then the last again and again."""
    left = list(replies)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def completion(content, finish_reason="stop", **more):
    message = {"role": "assistant", "content": content, **more}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def refusal(status, message, code=None, **headers):
    """An error in OpenAI's form."""
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return status, {"error": error}, {k.replace("_", "-"): v for k, v in headers.items()}
