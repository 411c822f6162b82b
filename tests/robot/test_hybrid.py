from itertools import groupby

import numpy as np
import pytest

from fakes import Counter, Labeller
from helpers import Bench
from smoothrl.config.schema import TimingConfig
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.records.episode_summary import summarise_episode


def hybrid(env=None, base=None, safety=None, **local):
    local = {"policy": "fakes:Reflex", "control_hz": 120, "fade_sec": 0.1, **local}
    timeout = {"sample_timeout_sec": 0.2}
    return Bench(
        env or Counter(160), base or Labeller(8), local=local, safety=safety, async_=timeout
    )


def spells(episode):
    return [(who, len(list(run))) for who, run in groupby(f.controller for f in episode.frames)]


def sent(bench):
    return np.array([action for *_, action in bench.env.sent])


def test_a_frame_is_several_evenly_paced_steps_and_the_ledger_has_each():
    times = []
    bench = hybrid(Counter(42, info=lambda *_: times.append(bench.clock.now_ns()) or {}))
    episode = bench.play()
    assert [len(frame.steps) for frame in episode.frames] == [4] * 10 + [2]
    assert [frame.reward for frame in episode.frames] == [4] * 10 + [2]
    np.testing.assert_array_equal(np.vstack([f.steps for f in episode.frames]), sent(bench))
    np.testing.assert_allclose(np.diff(times), 1e9 / 120, atol=10)
    assert spells(episode) == [("policy", 11)]


def test_the_chain_is_remote_reserve_local_hold_stop():
    bench = hybrid(alone_sec=0.3).script_latencies([0, 1000])
    with pytest.raises(SafetyStop, match="sample_timeout_sec"):
        bench.play()
    assert spells(bench.episode) == [("policy", 6), ("reserve", 2), ("fallback", 9), ("hold", 6)]
    assert (sent(bench)[4 * 8 :] == -7).all()
    counted = summarise_episode(
        bench.episode, TimingConfig(control_hz=30), bench.spec.space, ~bench.spec.space.is_delta
    )
    assert (counted.fallback_ticks, counted.starved_ticks, counted.clipped_ticks) == (9, 6, 0)


def test_a_time_out_passes_over_the_reserve():
    episode = hybrid(base=Labeller(30), timeout_sec=0.04).script_latencies([0, 9]).play()
    assert spells(episode)[:3] == [("policy", 6), ("reserve", 1), ("fallback", 5)]
    assert spells(episode)[-1][0] == "policy"


def test_a_local_policy_that_gives_up_leaves_the_robot_holding():
    bench = hybrid(kwargs={"gives_up": True}).script_latencies([0, 1000])
    with pytest.raises(SafetyStop):
        bench.play()
    assert spells(bench.episode)[2:] == [("hold", 7)]  # one more, since it might have answered
    assert (sent(bench)[4 * 8 :] == sent(bench)[4 * 8 - 1]).all()


def test_an_emergency_takes_the_very_next_step_and_is_handed_back_without_a_jump():
    bench = hybrid(Counter(160, info=lambda step, _: {"emergency": 41 <= step < 60}))
    episode, path = bench.play(), sent(bench)[:, 0]
    assert spells(episode) == [("policy", 10), ("fallback", 6), ("policy", 24)]
    assert (path[:42] == 0).all()
    assert (path[42:64] == -7).all()
    assert 0 < np.diff(path[63:]).max() < 7 / 7
    assert (path[64 + 12 :] == 0).all()


def test_the_gate_checks_each_step_of_the_local_policy():
    env = Counter(160, info=lambda step, _: {"emergency": step > 20})
    bench = hybrid(env, safety={"low": -5, "max_step": 2})
    bench.play()
    assert sent(bench).min() == -5
    assert np.abs(np.diff(sent(bench), axis=0)).max() == 0.5


@pytest.mark.parametrize(
    ("local", "text"),
    [({"control_hz": 500}, "multiple.*510"), ({"policy": "fakes:Counter"}, "no method act")],
)
def test_a_local_policy_that_cannot_run_is_refused(local, text):
    with pytest.raises(InputError, match=text):
        hybrid(**local)
