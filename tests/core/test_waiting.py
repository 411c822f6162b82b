import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers import is_waiting, wait_until
from smoothrl.core.waiting import Condition, Semaphore


def test_an_interrupt_never_leaves_a_condition_held():
    guard = Condition()
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as other:
            for _ in range(50):
                with pytest.raises(KeyboardInterrupt):
                    enter_until_interrupted(guard)
                assert other.submit(guard.acquire, blocking=False).result()
                other.submit(guard.release).result()
    finally:
        signal.signal(signal.SIGVTALRM, before)


def enter_until_interrupted(guard):
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
    while True:
        with guard:
            guard.notify_all()


def test_a_semaphore_blocks_past_its_count():
    room = Semaphore(1)
    room.acquire()
    second = threading.Thread(target=room.acquire, daemon=True)
    second.start()
    wait_until(lambda: is_waiting(second), 10)
    room.release()
    second.join(10)
    assert not second.is_alive()
