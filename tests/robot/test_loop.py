import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fakes import Counter, Labeller, Poisoned
from helpers import Bench, Steady
from smoothrl.algorithms.smoothrl.transitions import transitions
from smoothrl.core.errors import SafetyStop, SmoothRLError


def sources(episode):
    return [(frame.chunk, frame.row) for frame in episode.frames]


def test_on_time_the_first_chunk_runs_from_row_0_and_the_rest_from_the_budget():
    episode = Bench(Counter(12)).play()
    assert sources(episode) == [(0, r) for r in range(6)] + [
        (c, r) for c in (3, 6) for r in (3, 4, 5)
    ]
    assert episode.late_chunks == 0
    assert [frame.time_ns for frame in episode.frames] == [i * 10**9 // 30 for i in range(12)]


@pytest.mark.parametrize("control_hz", [7, 29.97, 30, 500])
@pytest.mark.parametrize("budget", [1, 5, 7])
def test_the_default_latency_is_never_late_by_rounding(control_hz, budget):
    episode = Bench(Counter(300), timing={"control_hz": control_hz, "budget": budget}).play()
    assert episode.late_chunks == 0


@given(st.lists(st.integers(0, 25), max_size=40))
def test_under_any_latencies_the_driver_gets_the_ledgers_row_and_none_from_another_episode(frames):
    bench = Bench(Counter(20), timing={"control_hz": 50}).script_latencies(frames)
    for _ in range(3):
        episode = bench.play()
        arrivals = {d.frame: d.frame + d.latency_ns / 20_000_000 for d in episode.decisions}
        for frame, (number, seq, action) in zip(episode.frames, bench.env.sent[-20:], strict=True):
            here = [t for t, at in arrivals.items() if t == 0 or max(at, t + 3) <= seq]
            assert action[0] == number
            assert action.tolist() == frame.executed.tolist()
            if seq - max(here) < 16:
                assert (
                    action[1:].tolist() == [max(here), seq - max(here)] == [frame.chunk, frame.row]
                )
            else:
                assert frame.controller == "hold"


def test_a_reply_still_in_flight_at_the_end_is_not_the_next_episodes_first_chunk():
    bench = Bench(Counter(8)).script_latencies([0, 0, 10])
    bench.play()
    episode = bench.play()
    assert episode.decisions[0].latency_ns > 0  # it did wait behind the stale one
    assert [action[0] for number, _, action in bench.env.sent if number == 1] == [1] * 8


def test_a_slow_first_chunk_is_waited_for_at_rest_and_leaves_no_trace():
    episode = Bench(Counter(9)).script_latencies([60 * 30]).play()
    assert episode.decisions[0].latency_ns == 60 * 10**9
    assert (episode.frames[0].time_ns, episode.frames[0].row, episode.late_chunks) == (0, 0, 0)


def test_a_late_chunk_joins_at_the_current_row_after_the_reserve_with_its_correction_held():
    episode = Bench(Counter(10), head=Steady).script_latencies([0, 5]).play()
    assert sources(episode)[5:] == [(0, 5), (0, 6), (0, 7), (3, 5), (6, 3)]
    assert [frame.controller for frame in episode.frames[5:9]] == [
        *("policy", "reserve", "reserve", "policy")
    ]
    corrections = [frame.proposed[0] - frame.reference[0] for frame in episode.frames[:8]]
    np.testing.assert_allclose(corrections, np.array([0, 0, 0, 1, 2, 3, 3, 3]) * 0.025 / 3, 1e-5)
    assert episode.late_chunks == 1


def test_a_busy_link_sends_the_newest_request_when_it_is_free():
    bench = Bench(Counter(16)).script_latencies([0, 10])
    bench.play()
    assert [obs["state"][1] for obs in bench.base.seen] == [0, 3, 12, 15]


@pytest.mark.parametrize("accepts", [False, True])
def test_only_a_base_that_asks_gets_the_committed_actions_and_they_are_what_runs(accepts):
    base = Labeller(accepts_committed=accepts)
    episode = Bench(Counter(12), base, Steady, safety={"max_step": 0.5}).play()
    assert ["committed_actions" in obs for obs in base.seen] == [False, accepts, accepts, accepts]
    for decision in episode.decisions[1:]:
        ran = [frame.executed for frame in episode.frames[decision.frame :][:3]]
        np.testing.assert_array_equal(decision.committed, ran)


@pytest.mark.parametrize(("accepts", "start"), [(True, 1 / 3), (False, 1)])
def test_the_ramp_starts_from_the_last_correction_unless_the_base_has_absorbed_it(accepts, start):
    episode = Bench(Counter(12), Labeller(accepts_committed=accepts), Steady).play()
    np.testing.assert_allclose(
        episode.decisions[1].correction[[0, -1], 0], [0.025 * start, 0.025], 1e-5
    )


def test_with_no_reserve_the_robot_holds_and_then_stops():
    modes = {"action_mode": ["position", "position", "delta"]}
    bench = Bench(Counter(500), environment=modes, async_={"sample_timeout_sec": 1})
    with pytest.raises(SafetyStop, match="sample_timeout_sec"):
        bench.script_latencies([0, 0, 10**4]).play()
    held = [frame.executed.tolist() for frame in bench.episode.frames if frame.controller == "hold"]
    assert held == [[0, 3, 0]] * 30
    assert bench.episode.ending == "cut_short"


def test_a_first_chunk_that_never_comes_is_noticed():
    with pytest.raises(SafetyStop, match="first_chunk_timeout_sec"):
        Bench().script_latencies([10**6]).play()


def test_a_chunk_with_a_nan_is_refused_whole_and_the_reserve_runs():
    episode = Bench(Counter(12), Poisoned(3, 4)).play()
    assert sources(episode)[6:10] == [(0, 6), (0, 7), (0, 8), (6, 3)]
    assert episode.refused_chunks == 1


@pytest.mark.parametrize("start", [0, 1])
def test_a_base_that_keeps_giving_nan_stops_the_robot_and_says_why(start):
    bench = Bench(Counter(500), Poisoned(start))
    with pytest.raises(SafetyStop, match="NaN"):
        bench.play()
    assert all(np.isfinite(action).all() for *_, action in bench.env.sent)


def test_what_the_gate_and_the_driver_change_is_kept_beside_what_was_proposed():
    env = Counter(6, info=lambda frame, action: {"executed_action": action / 2})
    last = Bench(env, head=Steady, safety={"high": 4}).play().frames[-1]
    assert env.sent[-1][2][2] == 4
    assert (last.reference[2], last.proposed[2], last.executed[2]) == (4, np.float32(4.025), 2)


def test_after_a_takeover_the_robot_stays_where_the_person_left_it_until_a_fresh_chunk():
    person = np.full(3, 9, np.float32)
    env = Counter(13, info=lambda frame, _: {"intervene_action": person} if 4 <= frame < 8 else {})
    episode = Bench(env).play()
    assert [frame.controller for frame in episode.frames[3:]] == [
        *["policy"] + ["human"] * 4 + ["hold"] * 4 + ["policy"]
    ]
    assert all((frame.executed == person).all() for frame in episode.frames[4:12])
    assert episode.frames[12].chunk == 9


def test_at_budget_zero_the_world_waits_for_each_answer():
    episode = Bench(Counter(4), timing={"budget": 0, "latency_ms": 500}).play()
    assert sources(episode) == [(0, 0), (1, 0), (2, 0), (3, 0)]
    assert {frame.lateness_ns for frame in episode.frames} == {0}


def test_a_stalled_driver_costs_one_missed_tick_and_no_burst():
    def stall(frame, _):
        bench.clock.sleep_until(bench.clock.now_ns() + 10**9 * (frame == 4))
        return {}

    bench = Bench(Counter(12, info=stall))
    frames = bench.play().frames
    assert [frame.seq for frame in frames if frame.lateness_ns] == [5]
    assert np.diff([frame.time_ns for frame in frames]).min() >= 10**9 // 30


def test_no_action_follows_a_stop():
    bench = Bench(
        Counter(
            info=lambda frame, _: (frame == 4 and bench.commands.end(KeyboardInterrupt())) or {}
        )
    )
    with pytest.raises(KeyboardInterrupt):
        bench.play()
    assert len(bench.env.sent) == len(bench.episode.frames) == 5


def test_a_failing_driver_is_named():
    with pytest.raises(SmoothRLError, match=r"step\(\) failed: OSError: the bus is down"):
        Bench(Counter(fail_at=2)).play()


def test_the_config_can_end_an_episode_on_success_or_at_a_limit():
    def succeed(frame, _):
        return {"is_success": frame == 3}

    short = Bench(Counter(info=succeed), environment={"end_on_success": True}).play()
    assert (len(short.frames), short.ending, short.success) == (4, "terminated", True)
    limited = Bench(Counter(info=succeed), environment={"max_frames": 7}).play()
    assert (len(limited.frames), limited.ending, limited.success) == (7, "truncated", False)


def test_a_base_that_hangs_at_a_time_limit_does_not_leave_the_last_command_standing():
    bench = Bench(Counter(5, truncate=True)).script_latencies([0, 0, 10**4])
    assert bench.play().ending == "truncated"
    assert bench.clock.now_ns() < 2.5e9


ANY = arrays(np.float32, 3) | arrays(np.float32, 3, elements=st.floats(-3, 3, width=32))


class Wild(Labeller):
    def __init__(self, rows):
        super().__init__()
        self.rows = itertools.cycle(rows)

    def infer(self, obs):
        return {"actions": np.array([next(self.rows)] * 4 + [next(self.rows)] * 4)}


class Guided(Counter):
    def __init__(self, person, **kwargs):
        super().__init__(**kwargs)
        self.person = person

    def reset(self, **kwargs):
        return super().reset(**kwargs)[0], {"executed_action": [0.5, -0.5, 0]}

    def get_intervention(self):
        return self.person.get(self.frame)


@settings(max_examples=200)
@given(
    st.lists(ANY, min_size=1, max_size=9),
    st.dictionaries(st.integers(0, 39), ANY, max_size=8),
    st.lists(st.integers(0, 15), max_size=12),
)
def test_no_base_person_or_delay_gets_a_command_past_the_limits(rows, person, latencies):
    env, is_delta = Guided(person, frames=40), np.array([False, False, True])
    limits = {"low": -1, "high": 1, "max_step": 0.2, "max_accel": 0.05}
    modes = {"action_mode": ["position", "position", "delta"]}
    bench = Bench(env, Wild(rows), Steady, safety=limits, environment=modes)
    with contextlib.suppress(SafetyStop):
        bench.script_latencies(latencies).play()
    sent = np.array([[0.5, -0.5, 0], *(action for *_, action in env.sent)], float)
    steps = np.where(is_delta, sent[1:], np.diff(sent, axis=0))
    assert (np.abs(sent) <= 1).all()
    assert (np.abs(steps) <= 0.2).all()
    assert (np.abs(np.diff(steps, axis=0, prepend=0)) <= 0.05 + 1e-6).all()
    frames = bench.episode.frames
    assert [f.seq for f in frames if f.controller == "human"] == sorted(
        k for k in person if k < len(frames)
    )


@given(st.integers(0, 19), st.lists(st.integers(0, 9), max_size=8))
def test_no_command_follows_an_emergency_stop(frame, latencies):
    bench = Bench(Counter(info=lambda now, _: (now == frame and bench.commands.estop("x")) or {}))
    with pytest.raises(SafetyStop, match="emergency stop"):
        bench.script_latencies(latencies).play()
    assert len(bench.env.sent) == len(bench.episode.frames) == frame + 1


def test_the_users_constraint_sees_each_command_and_can_refuse_it():
    bench = Bench(safety={"constraint": "fakes:under_five"})
    with pytest.raises(SafetyStop, match=r"safety\.constraint refused"):
        bench.play()
    assert (len(bench.env.sent), max(action.max() for *_, action in bench.env.sent)) == (12, 5)


def test_a_late_tick_or_a_slow_step_marks_its_frame():
    def stall(frame, _):
        bench.clock.sleep_until(bench.clock.now_ns() + 10**8 * (frame == 4))
        return {}

    bench = Bench(Counter(12, info=stall))
    episode = bench.play()
    assert [frame.seq for frame in episode.frames if frame.outlier] == [4, 5]
    assert len(transitions(episode, bench.spec, 1, "success", {})["reward"]) == 3
