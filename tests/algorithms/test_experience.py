"""Which episodes are imitated, and how much of a sample they are."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smoothrl.algorithms.residual.experience import Experience


def episode(frames, name=0):
    rows = np.arange(frames + 1, dtype=np.float32)
    zeros = dict.fromkeys(("reward", "own", "is_start", "delayed", "command"), 0 * rows)
    zeros["counts"] = 1 + 0 * rows
    inputs = 0 * rows[:, None] + name
    return zeros | {"frame": rows, "strides": np.sign(frames - rows), "inputs": inputs}


def drawn(experience):
    return experience.sample(10**5, np.random.default_rng(0))[0]


def imitated(experience):
    examples = experience.examples(perceived_size=1)
    return set(examples.inputs.flat) if examples else set()


def test_a_failure_is_not_imitated_and_a_slow_success_only_by_the_clone():
    experience = Experience(10**4, 1, actor_imitates=True)
    experience.add_demo(episode(9, -1), True)
    experience.add_demo(episode(9, -2), False)
    outcomes = [(10, True), (10, True), (5, False), (30, True), (9, True)]
    for name, (frames, success) in enumerate(outcomes):
        experience.add(episode(frames, name), success)
    assert imitated(experience) == {-1, 0, 1, 3, 4}
    sample = drawn(experience)
    is_imitated = (sample["is_exemplary"] == 1) & (sample["share"] > 0)
    assert set(sample["inputs"][is_imitated].flat) == {-1, 0, 1, 4}
    assert set(experience.everything()["inputs"].flat) == {-2, -1, 0, 1, 2, 3, 4}


@pytest.mark.parametrize(("frames", "kept"), [(5, 256), (999, 50)])
def test_only_the_newest_successes_are_imitated_and_a_demonstration_always_is(frames, kept):
    experience = Experience(10**6, 1)
    experience.add_demo(episode(50, -1), True)
    for name in range(300):
        experience.add(episode(frames, name), True)
    assert imitated(experience) == {-1, *range(300 - kept, 300)}


@pytest.mark.parametrize(("is_steered", "fewest"), [(False, 40), (True, 5)])
def test_without_demonstrations_the_clone_waits_for_enough_successes(is_steered, fewest):
    experience = Experience(10**4, 1)
    experience.add_takeovers(episode(5), np.full(5, is_steered))
    for name in range(fewest):
        assert not imitated(experience)
        experience.add(episode(5, name), True)
    assert imitated(experience) == set(range(fewest))


@pytest.mark.parametrize(("capacity", "frames"), [(10**6, 2000), (5000, 200)])
def test_episodes_too_long_for_forty_to_be_kept_are_cloned_all_the_same(capacity, frames):
    experience = Experience(capacity, 1)
    for name in range(20):
        experience.add(episode(frames, name), True)
    assert imitated(experience) == set(range(20))


def test_without_demonstrations_one_tasks_successes_are_not_cloned_for_another():
    experience = Experience(10**4, 1, tasks=["easy", "hard"])
    for task in ("easy", "hard"):
        assert not imitated(experience)
        for name in range(40):
            experience.add(episode(5, name), True, task)
    assert imitated(experience)


def test_an_example_ends_with_its_episode_or_its_takeover():
    experience = Experience(10**4, 1)
    experience.add_demo(episode(2), True)
    experience.add_takeovers(episode(6), np.array([0, 1, 1, 0, 1, 1], bool))
    examples = experience.examples(perceived_size=1)
    assert examples.last_rows.tolist() == [2, 2, 2, 4, 4, 6, 6]
    assert examples.is_whole.tolist() == 3 * [True] + 4 * [False]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 40), st.booleans()), min_size=1), st.integers(0, 3))
def test_the_demonstrations_weigh_a_fifth_of_the_robots_episodes(outcomes, demos):
    experience = Experience(10**4, 1)
    for frames, success in outcomes:
        experience.add(episode(frames), success)
    for _ in range(demos):
        experience.add_demo(episode(7), True)
    sample = drawn(experience)
    own, shown = (sample["share"][sample["is_demo"] == mark].sum() for mark in (0, 1))
    assert shown == pytest.approx(own * bool(demos) / 5, rel=1e-4)
