"""One real server, over both of its protocols."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import smoothrl
from helpers import cli, fake_settings, wait_until
from network import certificate
from servers import Server, connect
from smoothrl.transport.codec import decode, encode

TOKEN = "a-token-of-more-than-16-characters"


@pytest.fixture(scope="module")
def server():
    with Server("fakes:Doubler", "--max-request-mb", 1) as server:
        assert server.http("/infer", {"obs": [0, 0, 0]})[0] == 200
        yield server
        assert "Traceback" not in server.log


class Client:
    def __init__(self, server):
        self.socket = connect(server.url)
        self.metadata = decode(self.socket.recv(30))

    def send(self, state, **envelope):
        about = {"smoothrl": envelope} if envelope else {}
        self.socket.send(encode({"state": np.float32(state), **about}))

    def receive(self):
        reply = self.socket.recv(30)
        return reply if isinstance(reply, str) else decode(reply)

    def sync(self):
        """Returns once the server has read all that was sent before."""
        self.send([np.nan], id=-1)
        assert self.receive()["smoothrl"]["id"] == -1


def occupy(server):
    client = Client(server)
    client.send([-1, 0, 0], id=0)
    wait_until(Path("go.waiting").exists)
    return client


def test_the_real_openpi_client_works(server):
    module = pytest.importorskip("openpi_client.websocket_client_policy")
    client = module.WebsocketClientPolicy("127.0.0.1", server.port)
    assert client.get_server_metadata()["name"] == "doubler"
    image = np.full((224, 224, 3), 7, np.uint8)
    result = client.infer({"state": np.array([1.0, 2, 3]), "image": image, "prompt": "go"})
    assert result["actions"][:2].tolist() == [[2, 4, 6], [3, 5, 7]]
    assert result["features"] == [1, 2, 7]
    with pytest.raises(RuntimeError, match=r"'state' is float \(2,\), where .* float \(3,\)"):
        client.infer({"state": np.zeros(2), "image": image})


@pytest.mark.parametrize("obs", [[1, 2, 3], {"state": [1.0, 2, 3]}])
def test_infer_answers_the_first_row_the_chunk_and_the_version(server, obs):
    status, answer = server.http(
        "/infer", {"obs": obs, "task": "go", "return_action_logprob": True}
    )
    assert (status, answer["action"], answer["actions"][7]) == (200, [2, 4, 6], [9, 11, 13])
    assert (answer["version"], answer["action_logprob"]) == (0, -1.5)
    assert "action_logprob" not in server.http("/infer", {"obs": obs})[1]


def test_infer_batch_answers_each_in_order(server):
    _, answer = server.http("/infer_batch", {"obs": [[i, 0, 0] for i in range(100)]})
    assert [chunk[0][0] for chunk in answer["actions"]] == list(range(0, 200, 2))


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/infer", b"{", 400, "not JSON"),
        ("/infer", b"\xff\xfe", 400, "not JSON"),
        ("/infer", [], 400, "'obs'"),
        ("/infer", {"obs": [1, 2, 3], "tusk": ""}, 400, "'tusk'"),
        ("/infer", {"obs": [1, 2, 3], "task": 5}, 422, "'task' must be text"),
        ("/infer", {"obs": [1, 2, 3], "deadline_ms": -1}, 422, "'deadline_ms'"),
        ("/infer", {"obs": "text"}, 422, "'obs' must be a list of numbers"),
        ("/infer", {"obs": []}, 400, "'obs' is malformed"),
        ("/infer", {"obs": [1, [2], 3]}, 400, "'obs' is malformed"),
        ("/infer", {"obs": [1, "2", 3]}, 400, "'obs' is malformed"),
        ("/infer", {"obs": {"state": [1, float("nan"), 3]}}, 422, "'obs.state' has a value"),
        ("/infer", {"obs": [1, 1e300, 3]}, 422, "not a finite number"),
        ("/infer", {"obs": [1, 2]}, 422, "'state' is float (2,)"),
        ("/infer", {"obs": {}}, 422, "'state' is absent"),
        ("/infer", {"obs": {"committed_actions": [1]}}, 422, "'committed_actions'"),
        (
            "/infer",
            b'{"obs": ' + b"[" * 20 + b"1" + b"]" * 20 + b"}",
            400,
            "'obs' is nested deeper",
        ),
        ("/infer", b'{"obs": ' + b"[" * 100_000, 400, "nested deeper"),
        ("/infer", {"obs": {str(i): i for i in range(2000)}}, 413, "1024 fields"),
        ("/infer", {"obs": [-2, 0, 0]}, 500, "NaN or an infinity in the base's actions"),
        ("/infer_batch", {"obs": [[1, 2, 3], [1, 2]]}, 422, "obs[1]: 'state'"),
        ("/infer_batch", {"obs": {}}, 422, "'obs' must be a list"),
        ("/infer_batch", {"obs": [[1, 2, 3]] * 300}, 413, "'obs' has more entries"),
        ("/nowhere", None, 404, "POST /infer"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_http_request_is_named(server, path, body, status, message):
    found, answer = server.http(path, body)
    assert (found, message in answer["error"]) == (status, True), answer


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"POST /infer HTTP/1.1\r\nHost: x\r\nContent-Length: 9999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 413"


def array(**changes):
    record = {"__ndarray__": True, "data": bytes(12), "dtype": "<f4", "shape": [3]} | changes
    return {key.encode(): value for key, value in record.items()}


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ("text", "binary frame"),
        (b"\xc1", "not msgpack"),
        (b"\x91" * 5000, "nested deeper"),
        (b"\x01", "must be a map"),
        (bytes(1_100_000), "larger than 1 MiB"),
        (encode({"state": array(dtype="|O8")}), "'state' is malformed"),
        (encode({"a": {"b": array(shape=[10**9])}}), "'a.b' is malformed"),
        (encode({"state": np.array([0, np.inf, 0])}), "'state' has a value"),
        (encode({"image": {b"__jpeg__": b""}}), "'image' is malformed"),
        (encode({"smoothrl": 1}), "'smoothrl.id'"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_frame_gets_text_that_names_it_and_then_code_1011(server, frame, message):
    client = Client(server)
    client.socket.send(frame)
    assert message in client.receive()
    with pytest.raises(ConnectionClosed, match="1011"):
        client.receive()


def test_health_is_503_until_the_model_has_loaded_and_a_client_waits_for_it():
    with Server("fakes:Doubler", "model.kwargs.loaded=loaded", ready=False) as server:
        assert [server.http(path)[0] for path in ("/health", "/healthz")] == [503, 503]
        assert server.http("/infer", {"obs": [1, 2, 3]})[0] == 503
        with ThreadPoolExecutor() as pool:
            client = pool.submit(Client, server)
            Path("loaded").touch()
            assert client.result().metadata["accepts_committed"]
        assert [server.http(path)[0] for path in ("/health", "/healthz")] == [200, 200]


def test_while_the_model_is_busy_requests_queue_replace_each_other_and_then_share_a_batch():
    with Server("fakes:Doubler", "--queue-size", 4) as server:
        busy, robots = occupy(server), [Client(server) for _ in range(4)]
        assert server.http("/health")[0] == 200
        for robot, state in zip(robots, ([1, 0, 0], [2, 0, 0], [-2, 0, 0], [1, 2]), strict=True):
            robot.send(state, id=1)
            robot.sync()
        robots[0].send([5, 0, 0], id=2)
        assert robots[0].receive()["smoothrl"] == {
            "id": 1,
            "status": 409,
            "error": "a newer request from this robot replaced it",
        }
        assert server.http("/infer", {"obs": [1, 2, 3]})[0] == 429

        Path("go").touch()
        assert busy.receive()["smoothrl"] == {"id": 0}
        newer, other, poisoned, misshapen = (robot.receive() for robot in robots)
        assert (newer["smoothrl"], newer["actions"][0, 0], other["actions"][0, 0]) == (
            {"id": 2},
            10,
            4,
        )
        assert newer["features"][0] == other["features"][0] == 3  # the size of their batch
        assert (poisoned["smoothrl"]["status"], misshapen["smoothrl"]["status"]) == (500, 422)


def test_a_second_worker_answers_a_later_request_first_under_its_own_id():
    with Server("fakes:Doubler", "--workers", 2) as server:
        client = occupy(server)
        client.send([3, 0, 0], id=1)
        assert client.receive()["smoothrl"]["id"] == 1
        Path("go").touch()
        assert client.receive()["actions"][0, 0] == -2


def test_a_page_from_another_site_is_refused(server):
    assert server.http("/infer", {"obs": [1, 2, 3]}, {"Origin": "https://example.com"})[0] == 403
    with pytest.raises(InvalidStatus, match="403"):
        connect(server.url, origin="https://example.com")


def test_token_and_tls(monkeypatch):
    certificate(".", "127.0.0.1")
    tls, options = (
        ssl.create_default_context(cafile="cert.pem"),
        ("--tls-cert", "cert.pem", "--tls-key", "key.pem"),
    )
    with Server("fakes:Labeller", *options, env={"SMOOTHRL_TOKEN": TOKEN}) as server:
        assert server.http("/healthz", tls=tls)[0] == 200
        for header, status in {
            "": 401,
            "Bearer no": 401,
            f"Bearer {TOKEN}": 200,
            f"Api-Key {TOKEN}": 200,
        }.items():
            assert (
                server.http("/infer", {"obs": [1, 2]}, {"Authorization": header}, tls)[0] == status
            )

        def improve(**model):
            config = fake_settings(model={"path": server.url, **model})
            return smoothrl.improve(config=config, out="run", progress=False)

        with pytest.raises(smoothrl.InputError, match=r"not trusted .* model\.ca_file"):
            improve()
        with pytest.raises(smoothrl.InputError, match="asks for a token; set SMOOTHRL_TOKEN"):
            improve(ca_file="cert.pem")
        monkeypatch.setenv("SMOOTHRL_TOKEN", TOKEN)
        assert improve(ca_file="cert.pem")["episodes"] == 4
    assert TOKEN not in Path("run/config.yaml").read_text() + json.dumps(
        Path("run/report.html").read_text()
    )


@pytest.mark.parametrize(
    ("arguments", "token", "message"),
    [
        ("--model throw --host 0.0.0.0", "", "needs a token"),
        ("--model throw --host 0.0.0.0", TOKEN, "needs --tls-cert"),
        ("--model throw --tls-cert nowhere.pem", "", "cannot use --tls-cert"),
        ("--model throw --precision fp8", "", "model.precision must be"),
        ("--model throw --precision int8", "", "torch.nn.Module"),
        ("--model throw --device cuda", "", "takes no 'device'"),
        ("--model nowhere:Base", "", "no module 'nowhere'"),
        ("--model nowhere", "", "is no folder"),
    ],
)
def test_a_server_that_cannot_work_exits_2(monkeypatch, arguments, token, message):
    monkeypatch.setenv("SMOOTHRL_TOKEN", token)
    result = cli("serve", "--port", 0, *arguments.split())
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert message in result.stderr.splitlines()[-1]


def test_a_port_in_use_is_named(server):
    assert (
        "Address already in use" in cli("serve", "--model", "throw", "--port", server.port).stderr
    )
