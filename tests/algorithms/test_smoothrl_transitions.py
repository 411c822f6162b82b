import copy

import numpy as np
import pytest

from fakes import Counter
from helpers import Bench, Steady
from smoothrl.algorithms.smoothrl.transitions import transitions

GAMMA = 0.9


def derive(env, reward="success", latencies=None, **sections):
    bench = Bench(env, head=Steady, **sections)
    episode = (bench if latencies is None else bench.script_latencies(latencies)).play()
    return transitions(episode, bench.spec, GAMMA, reward)


def frames_of(columns, name):
    """The frame that each input observed, which is the second number of Counter's state."""
    return columns[name][:, 1].tolist()


def succeeds(frame, action):
    return {"is_success": True}


def test_each_decision_leads_to_the_next_and_success_pays_once_at_the_end():
    columns = derive(Counter(17, info=succeeds))
    assert frames_of(columns, "inputs") == [0, 3, 6, 9, 12]
    assert frames_of(columns, "next_inputs")[:4] == [3, 6, 9, 12]
    assert columns["goes_on"].tolist() == [1, 1, 1, 1, 0]
    np.testing.assert_allclose(columns["discount"], [GAMMA] * 4 + [0], 1e-6)
    np.testing.assert_allclose(columns["reward"], [0, 0, 0, 0, GAMMA ** (4 / 3)], 1e-6)


def test_the_robots_own_rewards_are_discounted_within_a_stride():
    columns = derive(Counter(30), "env", timing={"budget": 2, "stride": 5})
    assert frames_of(columns, "next_inputs")[:2] == [5, 10]
    assert columns["reward"][0] == pytest.approx(sum(GAMMA ** (i / 5) for i in range(5)))


def test_a_time_limit_in_mid_chunk_bootstraps_from_the_true_last_observation():
    columns = derive(Counter(14, truncate=True), "env")
    assert frames_of(columns, "next_inputs") == [3, 6, 9, 14]
    assert columns["discount"][-1] == pytest.approx(GAMMA ** (5 / 3))
    assert columns["at_limit"].tolist() == [0, 0, 0, 1]
    assert derive(Counter(14), "env")["discount"][-1] == 0


def test_decisions_after_the_outcome_is_fixed_are_left_out_but_the_reward_is_not():
    env = Counter(30, info=lambda frame, _: {"is_success": True, "outcome_fixed": frame >= 9})
    columns = derive(env)
    assert frames_of(columns, "inputs") == [0, 3, 6]
    assert (columns["reward"] > 0).tolist() == (columns["discount"] == 0).tolist() == [0, 0, 1]


def test_an_episode_cut_short_is_neither_a_failure_nor_a_success():
    bench = Bench(Counter(17, info=succeeds))
    episode = bench.play()
    episode.ending = "cut_short"
    columns = transitions(episode, bench.spec, GAMMA, "success")
    assert len(columns["discount"]) == 4
    assert columns["discount"].all()
    assert not columns["reward"].any()


def test_learning_sees_the_executed_action_and_not_the_proposed_one():
    env = Counter(9, info=lambda _, action: {"executed_action": np.floor(action) - 0.01})
    np.testing.assert_allclose(derive(env)["executed"], -0.2, 1e-3)


def test_frames_that_a_late_chunk_missed_or_a_person_took_are_not_its_own():
    env = Counter(12, info=lambda frame, a: {"intervene_action": a} if frame == 11 else {})
    columns = derive(env, latencies=[0, 5])
    assert columns["own"].tolist() == [[1, 1, 1], [0, 0, 1], [1, 1, 0]]
    assert columns["human"].tolist() == pytest.approx([0, 0, 1 / 3])


def test_the_discarded_rows_have_no_effect_on_learning():
    bench = Bench(head=Steady)
    episode = bench.play()
    changed = copy.deepcopy(episode)
    for decision in changed.decisions:
        decision.reference[6:] += 1
    before, after = (transitions(e, bench.spec, GAMMA, "env") for e in (episode, changed))
    np.testing.assert_equal(before, after)
    changed.decisions[0].reference[5] += 1
    assert (transitions(changed, bench.spec, GAMMA, "env")["inputs"] != before["inputs"]).any()


def test_an_episode_that_ends_before_any_correction_gives_nothing():
    assert derive(Counter(3)) == {}
