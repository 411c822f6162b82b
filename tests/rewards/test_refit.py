"""The classifier's second stage, and the verdicts that it is refitted to."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smoothrl
from helpers import fake_settings, wait_until
from live import HARDWARE, Live, calls
from smoothrl.config.schema import RewardModelConfig
from smoothrl.rewards.classifier import Classifier
from smoothrl.rewards.logistic import sigmoid, solve
from smoothrl.rewards.refit import Ending, Refit, surprise_at
from smoothrl.rewards.scorer import Scorer
from smoothrl.storage.marks import new_mark
from smoothrl.storage.run_folder import RunFolder

NOTHING = np.zeros(0, np.float32)


def insertions(seed):
    """A peg's position and a hole's, and a speed. Only their difference tells the outcome."""
    rng, labels = np.random.default_rng(seed), np.arange(100) % 2 == 0
    hole, speed = rng.uniform(-1, 1, (2, 100))
    miss = np.where(
        labels, rng.normal(0, 0.02, 100), rng.choice([-1, 1], 100) * rng.uniform(0.3, 1, 100)
    )
    return np.float32([hole + miss, hole, speed]).T, labels


@given(st.integers(0, 100))
def test_a_small_miss_is_a_surprise_and_a_new_speed_is_less_of_one(seed):
    states, labels = insertions(seed)
    miss, faster, usual = surprise_at(states, labels)(
        np.array([[0.4, 0, 0], [0, 0, 2], [0.9, 0.9, 0]])
    )
    assert miss > max(faster, usual) + 1
    rescaled = surprise_at(states * [1000, 1000, 0.01] + 5, labels)
    np.testing.assert_allclose(rescaled(np.array([[405, 5, 5]])), miss, atol=1e-2)


def test_a_failure_that_looks_like_a_success_is_doubted_and_then_failed():
    states, labels = insertions(0)
    refit = Refit(np.where(labels, 4.0, -4.0), states, labels)
    real, lookalike = (Ending(4.0, np.float32([x, 0, 0]), np.ones(3)) for x in (0.0, 0.5))
    assert refit.judge(real) == (pytest.approx(1, abs=0.05), False)
    assert refit.judge(lookalike)[1]
    for _ in range(4):
        refit.add(lookalike, False)
    assert refit.judge(lookalike)[0] < 0.5 < refit.judge(real)[0]


def test_without_a_state_a_verdict_corrects_the_pictures_that_look_like_its_own():
    refit = Refit(NOTHING, NOTHING.reshape(0, 0), NOTHING > 0)
    good, bad = (Ending(6.0, np.ones(2), np.float32([x, 0])) for x in (0, 1))
    assert refit.judge(bad)[0] == pytest.approx(sigmoid(6.0))
    refit.add(good, True)
    refit.add(bad, False)
    assert refit.judge(bad)[0] < 0.5 < refit.judge(good)[0]
    assert refit.judge(Ending(1.0, np.ones(2), np.float32([0, 9])))[0] == pytest.approx(
        sigmoid(1.0)
    )


@given(st.lists(st.tuples(st.floats(-30, 30), st.booleans()), min_size=1, max_size=12))
def test_the_solver_finds_the_minimum_however_wrong_its_start(rows):
    offset, labels = map(np.array, zip(*rows, strict=True))
    kernel, weights = 4 + 4 * np.eye(len(rows)), np.full(len(rows), 5.0)
    shares = solve(kernel, labels, weights, 1.0, offset)
    np.testing.assert_allclose(
        weights * (labels - sigmoid(offset + kernel @ shares)), shares, atol=1e-2
    )


@pytest.fixture
def unsure():
    """A classifier in the first release's form, which gives every picture 62%."""
    classifier = Classifier("facebook/dinov2-small", 28, ["render"])
    size = len(classifier.features({"render": np.zeros((32, 32, 3), np.uint8)}))
    classifier._tensors = {"weights": np.zeros(size, "f"), "bias": np.float32([0.5])}
    classifier.save(Path("unsure.safetensors"))
    return {"path": "unsure.safetensors", "verdicts": 6}


def test_it_asks_within_its_budget_alerts_and_remembers_through_a_resume(unsure, capfd):
    lamp = {"environment": {"name": "fakes:Lamp"}, "eval": {"episodes": 0}}
    config = fake_settings(**lamp, reward_model=unsure, train={"episodes": 4})
    smoothrl.improve(config=config, out="run", progress=False)
    assert "alert: episode" in capfd.readouterr().err
    summary = smoothrl.improve(config={"train": {"episodes": 18}}, resume="run", progress=False)
    assert 2 <= summary["reward_model"]["asked"] <= 6
    training = RunFolder(Path("run")).training
    assert all((s := training.score(i)).success == s.truth for i in range(6, 20))
    mute = {"environment": {"kwargs": {"mute": True}}}
    assert smoothrl.evaluate("run", config=mute, episodes=4, progress=False)["success"] == 0.5


def test_a_changed_verdict_takes_the_place_of_the_first_in_the_refit(unsure):
    config = fake_settings(environment={"name": "fakes:Lamp"}, reward_model=unsure)
    smoothrl.improve(config=config, out="run", progress=False)
    training = RunFolder(Path("run")).training
    scorer = Scorer(RewardModelConfig(**unsure), None, print)
    episode = training.read(1)
    chances = {}
    for verdict in ("success", "discard", "failure"):
        training.marks.add(new_mark(1, verdict, "a test"))
        scorer.catch_up([training])
        chances[verdict] = scorer.ask(episode)[0].probability
    assert chances["success"] > chances["discard"] > chances["failure"]
    assert training.score(1).truth is False


def test_a_new_run_has_its_own_verdicts_and_says_if_nobody_gives_them(unsure, capfd):
    lamp = {"eval": {"episodes": 0}, "reward_model": unsure | {"verdicts": 1}}
    first = fake_settings(environment={"name": "fakes:Lamp"}, **lamp)
    smoothrl.improve(config=first, out="first", progress=False)
    assert RunFolder(Path("first")).training.score(3).is_verdict
    mute = {"name": "fakes:Lamp", "kwargs": {"mute": True}}
    lamp["reward_model"] = unsure | {"verdicts": 3}
    second = fake_settings(environment=mute, train={"start_from": ["first"]}, **lamp)
    smoothrl.improve(config=second, out="second", progress=False)
    assert RunFolder(Path("second")).training.score(4).is_asked
    assert "nobody gave the verdict" in capfd.readouterr().err


def test_on_hardware_the_robot_rests_until_the_operator_has_answered(unsure):
    Path("silent.py").write_text(
        "import fakes\n"
        "class Robot(fakes.Unjudged):\n"
        "    render_mode, render = 'rgb_array', fakes.Lamp.render\n"
    )
    stated = {"environment": {"name": "silent:Robot"}, "reward_model": unsure | {"verdicts": 3}}
    with Live(HARDWARE, stated) as live:
        for index in range(2):
            live.wait_for("waiting")
            live.start_until(lambda index=index: live.run.training.score(index))
            if not index:
                live.wait_for("judging")
                assert calls()[-1] == "safe_stop"
                live.post("/mark", {"verdict": "failure"})
                wait_until(lambda: live.status()["recent_success"] == 0)
        live.wait_for("waiting")
        answered, later = map(live.run.training.score, range(2))
    assert (answered.is_verdict, answered.success) == (True, False)
    assert not later.is_asked  # the next is not due for a long time


def test_only_a_classifier_asks():
    with pytest.raises(smoothrl.InputError, match="only for a classifier"):
        smoothrl.improve(config=fake_settings(reward_model={"path": "a:b", "verdicts": 1}))
