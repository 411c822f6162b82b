import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import space_of
from smoothrl.control.scheduler import Scheduler
from smoothrl.core.timing import Timing

SPACE = space_of("position", "position", "delta")


def chunk(frame, horizon):
    return np.array([[frame, row, 1] for row in range(horizon)], np.float32)


def correction(stride):
    return np.outer(np.arange(1, stride + 1), [0, 0, 0.125]).astype(np.float32)


def specified(frame, arrivals, budget, horizon):
    """The design's rule, stated afresh: the newest chunk that is here, due, and long enough.

    A reply that a newer one overtook never runs: the newer one continues other committed rows.
    """
    overtaken = {
        old for old in arrivals for new in arrivals if new > old and arrivals[new] < arrivals[old]
    }
    arrivals = {asked: arrived for asked, arrived in arrivals.items() if asked not in overtaken}
    usable = [
        asked
        for asked, arrived in arrivals.items()
        if arrived <= frame and (asked == 0 or asked + budget <= frame) and frame < asked + horizon
    ]
    return max(usable, default=None)


@st.composite
def schedules(draw):
    budget = draw(st.integers(1, 6))
    stride = draw(st.integers(budget, 8))
    horizon = draw(st.integers(budget + stride, 32))
    latencies = draw(st.lists(st.integers(1, budget) | st.integers(1, 50), min_size=1, max_size=20))
    return budget, stride, horizon, [0, *latencies]


@settings(max_examples=400)
@given(schedules())
def test_every_frame_runs_the_specified_row_under_any_latency_sequence(schedule):
    budget, stride, horizon, latencies = schedule
    arrivals = {i * stride: i * stride + latency for i, latency in enumerate(latencies)}
    scheduler, requests, last = Scheduler(Timing(30, budget, stride), SPACE), {}, None
    frames = len(latencies) * stride

    for frame in range(frames):
        due = [asked for asked, arrived in arrivals.items() if arrived == frame]
        for asked in filter(requests.get, due):
            scheduler.accept(requests[asked], chunk(asked, horizon), correction(stride))
        request = scheduler.request()
        assert (request is not None) == (frame % stride == 0)
        assert scheduler.must_wait == (frame == 0)
        if request:
            requests[frame] = request
        if frame == 0:
            scheduler.accept(request, chunk(0, horizon), correction(stride))

        command, asked = scheduler.command(), specified(frame, arrivals, budget, horizon)
        if asked is None:
            assert command.controller == "hold"
            assert command.proposed.tolist() == [last[0], last[1], 0]
        else:
            row = frame - asked
            corrected = 1 + 0.125 * np.clip(row - budget + 1, 0, stride)
            assert (command.chunk, command.row) == (asked, row)
            assert command.proposed.tolist() == [asked, row, corrected]
            assert command.controller == ("policy" if row < budget + stride else "reserve")
        if request and frame:
            known = {asked: arrived for asked, arrived in arrivals.items() if arrived <= frame}
            held = last
            for i, committed in enumerate(request.committed):
                source = specified(frame + i, known, budget, horizon)
                held = held[:2] if source is None else [source, frame + i - source]
                assert committed[:2].tolist() == list(held)
                assert (committed[2] == 0) == (source is None)
        last = command.proposed
        scheduler.advance(last)

    assert scheduler.late_chunks == sum(
        arrived > asked + budget < frames for asked, arrived in arrivals.items()
    )


def started(budget=2):
    scheduler = Scheduler(Timing(30, budget, max(budget, 1)), SPACE)
    scheduler.accept(scheduler.request(), chunk(0, 8), correction(max(budget, 1)))
    return scheduler


def advance(scheduler, frames):
    for _ in range(frames):
        scheduler.advance(scheduler.command().proposed)


@pytest.mark.parametrize("event", ["reset", "void"])
def test_a_reply_from_before_a_reset_or_takeover_never_runs(event):
    scheduler = started()
    advance(scheduler, 2)
    stale = scheduler.request()
    getattr(scheduler, event)()
    scheduler.accept(stale, chunk(2, 8), correction(2))
    for _ in range(10):
        assert scheduler.command().controller == "hold"
        advance(scheduler, 1)


def test_a_hold_repeats_what_was_executed_and_not_what_was_proposed():
    scheduler = started()
    advance(scheduler, 7)
    scheduler.advance(np.array([5, 6, 7], np.float32))
    assert scheduler.command().proposed.tolist() == [5, 6, 0]


def test_at_budget_zero_every_request_is_waited_for():
    scheduler = started(budget=0)
    advance(scheduler, 1)
    request = scheduler.request()
    assert scheduler.must_wait
    assert request.committed.shape == (0, 3)
    scheduler.accept(request, chunk(1, 8), correction(1))
    assert not scheduler.must_wait
    assert (scheduler.command().chunk, scheduler.command().row) == (1, 0)
