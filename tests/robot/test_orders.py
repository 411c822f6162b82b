import pytest

from helpers import Bench
from smoothrl.core.errors import Halt
from smoothrl.robot.orders import Orders


@pytest.fixture
def orders():
    return Orders(Bench().config, lambda _: None, can_wait=True)


def test_a_doubled_ready_starts_only_one_episode(orders):
    orders.enter("waiting")
    orders.give({"order": "ready"})
    assert orders.take_ready()
    orders.give({"order": "ready"})
    orders.enter("resetting")
    orders.enter("waiting")
    assert not orders.take_ready()


def test_a_halt_stands_until_the_robot_is_at_rest_even_if_it_was_resumed_meanwhile(orders):
    orders.pause("x", now=True)
    orders.give({"order": "resume"})
    for _ in range(2):
        with pytest.raises(Halt):
            orders.check()
    orders.halted()
    assert not (orders.urgent or orders.must_rest)
