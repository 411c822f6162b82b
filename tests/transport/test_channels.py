"""The one contract of every channel, and what each adds to it."""

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from websockets.sync.server import serve

from helpers import is_waiting, wait_until
from smoothrl.core.errors import ChannelClosed
from smoothrl.core.timing import SECOND_NS, WallClock
from smoothrl.transport.codec import CodecError
from smoothrl.transport.dial import dial
from smoothrl.transport.inline import InlineChannel
from smoothrl.transport.redis import RedisChannel
from smoothrl.transport.shared import SharedChannel
from smoothrl.transport.stream import StreamChannel
from smoothrl.transport.websocket import SocketChannel

LOCAL = {"stream": StreamChannel, "shared": SharedChannel}
CONNECTED = [*LOCAL, "websocket"]


def local_pair(kind, queue_size=1024):
    return [LOCAL[kind](end, "other", queue_size) for end in socket.socketpair()]


@pytest.fixture
def pair(request, kind):
    if kind in LOCAL:
        ends = local_pair(kind)
    elif kind == "redis":
        url, there, back = (
            request.getfixturevalue("redis_url"),
            *(os.urandom(4).hex() for _ in "ab"),
        )
        ends = [RedisChannel(url, *streams, 1000) for streams in ((there, back), (back, there))]
    else:
        accepted, over = queue.Queue(), threading.Event()
        options = {"max_size": None, "compression": None, "close_timeout": 0.1}
        server = serve(lambda c: (accepted.put(c), over.wait()), "127.0.0.1", 0, **options)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        request.addfinalizer(lambda: (over.set(), server.shutdown()))
        ours = dial(f"ws://127.0.0.1:{server.socket.getsockname()[1]}", None, 5)
        ends = [SocketChannel(end, "other") for end in (ours, accepted.get())]
    yield ends
    for end in ends:
        end.close(flush_sec=0)


@pytest.fixture
def echoed(request, kind):
    """A channel whose other end sends every message back."""
    if kind == "inline":
        return InlineChannel(lambda message: message, WallClock())
    ours, theirs = request.getfixturevalue("pair")
    over = threading.Event()

    def echo():
        while not over.is_set():
            if message := theirs.receive(time.monotonic_ns() + SECOND_NS // 20):
                theirs.send(message)

    (thread := threading.Thread(target=echo, daemon=True)).start()
    request.addfinalizer(lambda: (over.set(), thread.join()))
    return ours


@pytest.mark.parametrize("kind", [*CONNECTED, "redis", "inline"])
class TestEveryChannel:
    def test_messages_come_in_order(self, echoed):
        for i in range(20):
            echoed.send({"i": i})
        assert [echoed.receive()["i"] for _ in range(20)] == list(range(20))

    def test_arrays_keep_their_type_shape_and_values_whatever_their_size(self, echoed):
        rng = np.random.default_rng(0)
        for side in (0, 2, 40, 700, 40):
            arrays = {
                "image": rng.integers(256, size=(side, side, 3), dtype=np.uint8),
                "turned": rng.random((side, 3 * side)).astype(">f4").T,
                "mask": rng.random(side * 200) > 0.5,
            }
            echoed.send({"nested": arrays, "text": "é", "none": None})
            back = echoed.receive()
            assert (back["text"], back["none"]) == ("é", None)
            for name, array in arrays.items():
                np.testing.assert_array_equal(back["nested"][name], array, strict=True)

    def test_a_message_is_a_copy_on_both_sides(self, echoed):
        sent = np.zeros(100_000, np.uint8)
        echoed.send({"a": sent})
        sent += 1
        first = echoed.receive()["a"]
        echoed.send({"a": sent})
        assert echoed.receive()["a"].all()
        assert not first.any()
        first += 1  # and it may be written to

    def test_none_comes_at_the_deadline_and_not_before(self, echoed):
        until_ns = time.monotonic_ns() + 20_500_000
        assert echoed.receive(until_ns) is None
        assert time.monotonic_ns() >= until_ns

    def test_an_object_is_refused_and_the_channel_goes_on(self, echoed):
        for value in (object(), np.full(10_000, None)):
            with pytest.raises(CodecError):
                echoed.send({"a": value})
        echoed.send({"i": 1})
        assert echoed.receive() == {"i": 1}


@pytest.mark.parametrize("kind", CONNECTED)
def test_a_hang_up_comes_after_the_messages(pair):
    ours, theirs = pair
    for i in range(10):
        ours.send({"i": i})
    ours.close()
    assert [theirs.receive()["i"] for _ in range(10)] == list(range(10))
    for _ in range(2):
        with pytest.raises(ChannelClosed, match="other"):
            theirs.receive()


@pytest.mark.parametrize("kind", LOCAL)
def test_a_stalled_reader_holds_the_sender_back_and_no_read_is_torn(kind):
    earlier_threads = set(threading.enumerate())
    ours, theirs = local_pair(kind, queue_size=2)
    sent = []

    def send():
        for i in range(60):
            ours.send({"a": np.full(1_000_000, i, np.uint8)})
            sent.append(i)

    def waiting_threads():
        return sum(map(is_waiting, set(threading.enumerate()) - earlier_threads))

    threading.Thread(target=send, daemon=True).start()
    # The sender comes to wait for room, and so does the thread that reads a stream ahead.
    wait_until(lambda: waiting_threads() == {"shared": 1, "stream": 2}[kind])
    assert len(sent) < 10
    kept = [theirs.receive()["a"][::7] for _ in range(60)]
    assert all((part == i).all() for i, part in enumerate(kept))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_shared_memory_is_made_once_and_has_no_name_to_leave_behind():
    ours, theirs = socket.socketpair()
    echo = (
        "import socket; from smoothrl.transport.shared import SharedChannel\n"
        f"channel = SharedChannel(socket.socket(fileno={theirs.fileno()}), '')\n"
        "while True: channel.send(channel.receive())"
    )
    with theirs:
        peer = subprocess.Popen([sys.executable, "-c", echo], pass_fds=[theirs.fileno()])
    channel, mapped = SharedChannel(ours, "echo"), set()
    for _ in range(50):
        channel.send({"a": np.zeros(500_000, np.uint8)})
        channel.receive()
        mapped |= {
            m for m in Path(f"/proc/{peer.pid}/maps").read_text().splitlines() if "rw-s" in m
        }
    assert len(mapped) <= 3
    assert all(line.endswith("(deleted)") for line in mapped)
    assert channel.is_open
    peer.send_signal(signal.SIGKILL)
    with pytest.raises(ChannelClosed):
        channel.receive()
    assert not channel.is_open
    peer.wait()
