import threading

import numpy as np
import pytest

import smoothrl
from helpers import fake_settings
from network import reserved_port
from servers import stock_server
from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.core.errors import Unavailable
from smoothrl.policies.query import Query
from smoothrl.policies.servers.failover import RemoteFailover
from smoothrl.storage.run_folder import RunFolder

CHUNK = {"actions": np.zeros((16, 3), np.float32)}


def failing_after(count, how):
    left = iter(range(count))

    def answer(obs, connection):
        if next(left, None) is not None:
            return CHUNK
        return connection.close() if how == "hangs up" else None

    return answer


@pytest.mark.parametrize("how", ["hangs up", "falls silent"])
def test_the_standby_answers_the_same_request_and_the_ledger_says_so(tmp_path, how):
    with stock_server(failing_after(4, how)) as first, stock_server(lambda *_: CHUNK) as second:
        down = f"ws://127.0.0.1:{reserved_port()}"
        model = {"path": down, "standby": [first, second], "failover_sec": 0.3, "candidates": 1}
        config = fake_settings(model=model, eval={"episodes": 0}, train={"residual_bound": 0.05})
        summary = smoothrl.improve(config=config, out=tmp_path, progress=False)
    assert (summary["starved_ticks"], summary["refused_chunks"]) == (0, 0)
    decisions = RunFolder(tmp_path).training.read(0).decisions
    assert [decision.server for decision in decisions] == [first] * 3 + [second] * 3


def test_a_moving_robot_hears_soon_that_all_are_gone_and_one_may_come_back():
    is_up = threading.Event()

    def answer(obs, connection):
        return CHUNK if is_up.is_set() else connection.close()

    with stock_server(answer) as first, stock_server(failing_after(0, "hangs up")) as second:
        base = RemoteFailover(
            ModelConfig(path=first, standby=[second]), AsyncConfig(), lambda _: None
        )
        with pytest.raises(Unavailable):
            base.infer({}, Query({}, deadline_ms=100))
        is_up.set()
        assert "actions" in base.infer({}, Query({}, deadline_ms=100))
