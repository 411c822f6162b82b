import numpy as np
import pytest

from smoothrl.core.errors import RequestError
from smoothrl.policies.query import Query
from smoothrl.serving.batcher import Batcher, QueuedRequest, best_size


class Recorder:
    can_batch = True

    def __init__(self):
        self.batches = []

    def infer(self, queries):
        self.batches.append(queries)
        return [{} for _ in queries]


def queued(robot, deadline_ms=None, first=False):
    query = Query(
        {"state": np.zeros(3), "prompt": str(robot)}, first=first, deadline_ms=deadline_ms
    )
    return QueuedRequest(robot, query, lambda outcome: None)


def test_the_earliest_deadlines_go_first():
    batcher, model = Batcher(8, max_batch=2), Recorder()
    batcher.submit([queued("a", 9000), queued("b", 1000), queued("c", 5000)])
    batcher.work_once(model)
    assert [query.observation["prompt"] for query in model.batches[0]] == ["b", "c"]


def test_a_batch_is_cut_short_only_where_that_saves_a_deadline():
    linear, flat = {1: 0.02, 10: 0.2}, {1: 0.080, 10: 0.082}
    assert best_size([0.07, *[1.0] * 9], linear) == 3
    assert best_size([0.30, *[1.0] * 9], linear) == 10
    assert best_size([0.01, *[1.0] * 9], linear) == 10  # that one is lost either way
    assert best_size([0.0805, *[0.1] * 9], flat) == 10  # saving one would lose the others


def test_a_replaced_request_passes_on_its_reset_and_a_full_queue_takes_nothing():
    batcher, model = Batcher(2, 8), Recorder()
    batcher.submit([queued("a", first=True)])
    batcher.submit([queued("a")])
    with pytest.raises(RequestError, match="queue is full"):
        batcher.submit([queued("b"), queued("c")])
    batcher.work_once(model)
    assert [query.first for query in model.batches[0]] == [True]


def test_a_robot_that_left_is_not_served():
    batcher = Batcher(2, 8)
    batcher.submit([queued("a")])
    batcher.withdraw("a")
    assert len(batcher) == 0
