"""The bandit over a head's choices, and the critics' halves, on made-up outcomes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from smoothrl.algorithms.residual import choices, priors
from smoothrl.algorithms.residual.evidence import Evidence
from smoothrl.algorithms.residual.halves import agreement, halves_of
from smoothrl.records.episode import Episode

NAMES = ["imitation", "actor", "base_noise"]


def played(chance, seed, episodes=100, prior=priors.TAUGHT):
    """The tally, and each episode's choices."""
    rng, tally, chosen = np.random.default_rng(seed), choices.empty_tally(), []
    for _ in range(episodes):
        chosen.append(choices.drawn(tally, NAMES, prior, rng))
        tally = choices.tallied(tally, chosen[-1], float(rng.random() < chance(chosen[-1])))
    return tally, chosen


@pytest.mark.parametrize("name", NAMES)
def test_an_option_that_does_harm_is_soon_rare_and_is_not_deployed(name):
    harmful = choices.OPTIONS[name][0]
    runs = [played(lambda chosen: 0.15 if chosen[name] == harmful else 0.6, s) for s in range(20)]
    assert all(choices.best(tally, NAMES, priors.TAUGHT)[name] != harmful for tally, _ in runs)
    assert np.mean([[each[name] == harmful for each in chosen[25:]] for _, chosen in runs]) < 0.1


def test_full_noise_is_rare_where_it_costs_much_and_common_where_it_costs_nothing():
    def share(cost):
        def chance(chosen):
            return 0.7 - cost * (chosen["exploration"] == 1)

        runs = [played(chance, seed)[1][50:] for seed in range(10)]
        return np.mean([[each["exploration"] == 1 for each in run] for run in runs])

    assert share(0.6) < 0.3 < 0.45 < share(0)


def test_a_few_unlucky_quiet_episodes_do_not_make_costly_noise_common():
    prior = priors.BY_TRIAL.expecting(exploration=(0.0, -0.7))
    rng, tally = np.random.default_rng(0), choices.empty_tally()
    for index in range(30):
        noise = choices.OPTIONS["exploration"][index % 2]
        tally = choices.tallied(tally, {"exploration": noise}, float(index % 3 == 0))
    drawn = [choices.drawn(tally, NAMES, prior, rng)["exploration"] for _ in range(400)]
    assert np.mean(np.equal(drawn, choices.FULL_NOISE)) < 0.35


@pytest.mark.parametrize("prior", [priors.BLIND, priors.FROM_A_TOKEN])
def test_trying_a_clone_that_always_fails_costs_under_five_points(prior):
    def chance(chosen):
        return 0.4 * (1 - chosen["imitation"])

    runs = [played(chance, seed, episodes=25, prior=prior)[1] for seed in range(40)]
    assert np.mean([[chance(chosen) for chosen in run] for run in runs]) > 0.35


def test_a_clone_that_hides_the_bases_scatter_never_gets_that_deployed():
    def chance(chosen):
        return 0.7 - 0.35 * chosen["base_noise"] * (1 - chosen["imitation"])

    tallies = [played(chance, seed, 300, priors.BY_TRIAL)[0] for seed in range(15)]
    assert min(chance(choices.best(tally, NAMES, priors.BY_TRIAL)) for tally in tallies) > 0.5


def test_noise_that_costs_nothing_still_dwindles_where_the_actor_does_harm():
    def share(gain):
        def chance(chosen):
            return 0.6 + gain * chosen["actor"]

        runs = [played(chance, seed, prior=priors.BY_TRIAL)[1][50:] for seed in range(10)]
        return np.mean([[each["exploration"] for each in run] for run in runs])

    assert share(-0.3) < 0.25 < 0.45 < share(0.3)


def test_from_states_a_doubtful_actor_keeps_its_noise_until_there_is_a_clone():
    prior = priors.BY_TRIAL_FROM_STATES.expecting(exploration=(0.0, -0.1))
    rng, tally = np.random.default_rng(0), choices.empty_tally()
    for index in range(60):
        tally = choices.tallied(tally, {"actor": index % 2}, float(index % 4 == 0))

    def share(names):
        return np.mean([choices.drawn(tally, names, prior, rng)["exploration"] for _ in range(200)])

    assert share(["actor", "imitation"]) < 0.25 < 0.8 < share(["actor"])


def test_a_leading_clone_gives_way_by_half_or_runs_without_noise():
    rng = np.random.default_rng(0)

    def outcomes(imitation, exploration):
        chosen = {"imitation": imitation, "exploration": exploration}
        return {tuple(choices.with_room_for_noise(chosen, rng).values()) for _ in range(30)}

    assert outcomes(1, 1) == {(0.5, 1), (1, 0)}
    for untouched in ((1, 0), (0.5, 1), (0, 1)):
        assert outcomes(*untouched) == {untouched}


def test_noise_soon_becomes_common_where_nothing_succeeds_without_it():
    prior = priors.BY_TRIAL.expecting(exploration=(0.0, -0.7))
    runs = [played(lambda c: 0.1 * c["exploration"], s, 40, prior)[1][20:] for s in range(10)]
    assert np.mean([[each["exploration"] for each in run] for run in runs]) > 0.6


def test_a_blind_head_is_deployed_only_where_it_has_clearly_helped():
    def deployed(gain):
        def chance(chosen):
            return 0.3 + gain * chosen["actor"]

        tallies = [played(chance, seed, prior=priors.BLIND)[0] for seed in range(40)]
        return np.mean([choices.best(tally, NAMES, priors.BLIND)["actor"] for tally in tallies])

    assert deployed(0) <= 0.05
    assert deployed(0.5) > 0.85


@pytest.mark.parametrize(
    ("gain", "episodes", "least", "most"),
    [(0, 20, 0.5, 1), (0, 200, 0, 0.45), (0.5, 200, 0.9, 1), (-0.3, 200, 0, 0.1)],
)
def test_the_critics_keep_their_say_while_the_actor_does_well_enough(gain, episodes, least, most):
    standings = []
    for seed in range(20):
        rng, evidence = np.random.default_rng(seed), Evidence()
        for index in range(episodes):
            chosen = choices.drawn(evidence.tally, ["actor"], priors.BY_TRIAL, rng)
            success = rng.random() < 0.4 + gain * chosen["actor"]
            episode = Episode(index, 0, 1, 0, ending="terminated", success=success, choices=chosen)
            evidence.add(episode, by_success=True)
        standings.append(evidence.standing(tasks=1))
    assert least <= np.mean(standings) <= most


@settings(max_examples=30)
@given(st.integers(0, 99), st.floats(0.01, 1000), st.floats(-100, 100))
def test_the_units_of_the_score_do_not_matter(seed, scale, shift):
    rng, tallies = np.random.default_rng(seed), [choices.empty_tally()] * 2
    for _ in range(30):
        chosen = choices.drawn(choices.empty_tally(), NAMES, priors.TAUGHT, rng)
        score = rng.normal() - 3 * chosen["imitation"]
        scores = (score, scale * (score + shift))
        tallies = [choices.tallied(t, chosen, s) for t, s in zip(tallies, scores, strict=True)]
    assert choices.best(tallies[0], ["imitation"], priors.TAUGHT) == choices.best(
        tallies[1], ["imitation"], priors.TAUGHT
    )


def test_while_every_episode_fails_nothing_is_concluded():
    tally = played(lambda _: 0, seed=0)[0]
    assert np.isfinite(tally).all()
    assert choices.best(tally, NAMES, priors.TAUGHT).keys() == set(NAMES)


@given(st.integers(1, 9))
def test_partners_share_no_episode_and_have_about_half_of_every_task(members):
    halves = halves_of(np.arange(600, dtype=np.float32), members)
    for first, second in zip(halves[0::2], halves[1::2], strict=False):
        assert (first != second).all()
        assert all(0.35 < first[task::tasks].mean() < 0.65 for tasks in (2, 3) for task in (0, 1))
    assert halves[-1].all() == bool(members % 2)


def test_agreement_is_whole_for_one_slope_and_small_for_chance_ones():
    torch.manual_seed(0)
    assert torch.allclose(agreement(torch.randn(1, 99, 4).expand(4, -1, -1)), torch.ones(99))
    assert agreement(torch.randn(4, 999, 4)).mean() < 0.4
