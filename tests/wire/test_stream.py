import socket
import threading
import time

import numpy as np
import pytest

from smoothrl.core.errors import ChannelClosed
from smoothrl.wire.stream import StreamChannel


def pair(queue_size=1024):
    return [StreamChannel(end, "other", queue_size) for end in socket.socketpair()]


def test_messages_arrive_in_order_and_the_hang_up_after_them():
    ours, theirs = pair()
    for i in range(100):
        ours.send({"i": i})
    ours.close()
    assert [theirs.receive()["i"] for _ in range(100)] == list(range(100))
    for _ in range(2):
        with pytest.raises(ChannelClosed, match="other"):
            theirs.receive()


def test_a_deadline_passes_without_a_message():
    ours, _theirs = pair()
    assert ours.receive(time.monotonic_ns() + 1_000_000) is None


def test_a_stalled_reader_holds_the_sender_back_and_nothing_is_dropped():
    ours, theirs = pair(queue_size=2)
    payload = np.zeros(1_000_000, np.uint8)
    sender = threading.Thread(target=lambda: [ours.send({"i": i, "a": payload}) for i in range(20)])
    sender.start()
    sender.join(0.3)
    assert sender.is_alive()
    assert [theirs.receive()["i"] for _ in range(20)] == list(range(20))
