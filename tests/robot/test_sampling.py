"""`model.candidates` and `train.residual_bound`, where they are left to us or cannot work."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smoothrl
from camera_fakes import Guesser, spotting, write_demos
from fakes import BatchSampler, Counter, Labeller, Sampler
from helpers import Bench, fake_settings, space_of
from smoothrl.core.errors import InputError
from smoothrl.fleet.coordinator import Coordinator
from smoothrl.launch.resolve import resolve
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.robot.preflight.check import _candidates
from smoothrl.robot.preflight.sampling import recommended_bound
from smoothrl.robot.preflight.trial import preflight
from smoothrl.run.commands import CommandState
from smoothrl.run.head_selector import HeadSelector
from smoothrl.storage.run_folder import RunFolder


def candidates(base, stated="auto", **timing):
    sections = {"train": {"algorithm": "residual"}, "model": {"candidates": stated}}
    bench = Bench(Counter(), base, timing=timing, **sections)
    bench.loop.reset(0)
    preflight(bench.loop, bench.config, {}, HeadInputs(), print)
    return bench.loop.candidates


@pytest.mark.parametrize(
    ("base", "timing", "expected"),
    [
        (BatchSampler, {}, 8),
        (Sampler, {}, 1),  # one call takes the whole budget
        (Sampler, {"latency_ms": 30}, 3),
        (BatchSampler, {"latency_ms": 200}, 1),
        (Labeller, {"latency_ms": 1}, 1),  # its samples would all be the same
    ],
)
def test_auto_takes_as_many_candidates_as_fit_the_simulated_budget(base, timing, expected):
    assert candidates(base(), **timing) == expected


def test_on_the_wall_clock_a_base_with_no_time_for_two_gives_one():
    assert candidates(Sampler(sleep_sec=0.06), clock="wall") == 1
    assert candidates(BatchSampler(sleep_sec=0.06), clock="wall", control_hz=2) == 8


def test_too_many_candidates_are_refused_with_a_number_that_fits():
    with pytest.raises(InputError, match=r"is 8, .* 240 ms, .* 100 ms; set model.candidates=3"):
        candidates(Sampler(), 8, latency_ms=30)
    assert candidates(Sampler(), 3, latency_ms=30) == 3
    with pytest.raises(InputError, match=r"set model.candidates=1"):
        candidates(Sampler(sleep_sec=0.06), 2, clock="wall")


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        *(("model", "candidates", value) for value in (2.5, "many", True)),
        *(("train", "residual_bound", value) for value in ("Auto", [0.1, "auto"])),
    ],
)
def test_a_bad_value_is_named_with_what_would_do(section, key, value):
    with pytest.raises(InputError, match=f"^{section}.{key} must be auto or "):
        resolve([fake_settings(**{section: {key: value}})])


def bound_for(samples, limit, is_delta):
    high = np.full(samples.shape[2], limit, np.float32)
    return recommended_bound(
        samples, space_of("delta" if is_delta else "position", limit=high, size=len(high)), 8
    )


def test_the_bound_follows_the_spread_within_shares_of_the_range():
    samples = np.array([-1, 1])[:, None, None] * np.ones((16, 1)) * [0, 0.02, 0.9]
    assert bound_for(samples, 1, False).tolist() == [0.02, 0.04, 0.06]
    assert bound_for(0.5 + samples / 2, 1, True).tolist() == [0.5, 0.5, 0.9]
    assert bound_for(samples, np.inf, False).tolist() == [0.05, 0.05, 1.8]
    assert bound_for(samples / 100, 1, True).tolist() == [0.05] * 3  # it uses little of its range


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([1e-3, 0.1, 10, 1000]), st.booleans())
def test_the_bound_is_in_the_actions_own_unit(seed, unit, is_delta):
    samples = np.random.default_rng(seed).normal(0.3, 0.05, (8, 16, 3))
    scaled, plain = bound_for(unit * samples, unit, is_delta), bound_for(samples, 1, is_delta)
    np.testing.assert_allclose(scaled, unit * plain, 0.11)
    assert 0 < plain.min() <= plain.max() <= 1


def test_a_run_keeps_the_bound_that_it_measured(tmp_path):
    stated = fake_settings(
        environment={"kwargs": {"limit": 1}}, model={"path": "fakes:BatchSampler"}
    )
    smoothrl.improve(config=stated, out=tmp_path, progress=False)
    bound = RunFolder(tmp_path).spec().residual_bound
    assert 0.05 < min(bound) <= max(bound) <= 0.2
    calmer = {"model": {"kwargs": {"spread": 0.001}}, "train": {"episodes": 3}}
    resumed = smoothrl.improve(config=calmer, resume=tmp_path, progress=False, accept_changes=True)
    assert resumed["episodes"] == 5
    assert RunFolder(tmp_path).spec().residual_bound == bound


def test_hardware_must_state_a_bound_and_check_recommends_one():
    stated = fake_settings(
        environment={"sim": False, "action_mode": "position"},
        model={"path": "fakes:Sampler", "kwargs": {"spread": 0.001}},
        safety={"low": -1, "high": 1, "max_step": 0.1},
    )
    for train in ({}, {"residual_bound": "auto"}):
        with pytest.raises(InputError, match=r"must state train.residual_bound; 'smoothrl check'"):
            resolve([stated, {"train": train}])
    findings = {f["topic"]: f["text"] for f in smoothrl.check(config=stated)["findings"]}
    assert "train.residual_bound=[0.02,0.02,0.02] is recommended" in findings["bound"]


class Remembering(Sampler):
    def reset(self):
        self.calls.clear()


def test_a_base_that_keeps_state_is_called_once_a_request_unless_it_says_otherwise():
    assert candidates(Remembering(), latency_ms=10) == 1
    (base := Remembering()).metadata["keeps_state"] = False
    assert candidates(base, latency_ms=10) == 8


def test_any_stated_number_fits_where_the_robot_waits_for_every_chunk():
    assert candidates(Sampler(), 8, latency_ms=30, budget=0) == 8


def test_a_base_whose_later_samples_are_not_finite_is_refused():
    base = Sampler()
    base.infer = lambda _: {
        "actions": base.draw(1)[0]["actions"] * (np.nan if base.calls[1:] else 1)
    }
    with pytest.raises(InputError, match="asked again about the same observation"):
        candidates(base)


def test_an_idle_action_does_not_free_a_box_on_hardware_from_its_limits():
    env, stated = Counter(), fake_settings(environment={"sim": False}, safety={"idle_action": 0})
    with pytest.raises(InputError, match=r"must state .*safety.low.*train.residual_bound"):
        smoothrl.improve(env, config=stated, progress=False)
    assert not env.sent


def test_a_stated_bound_never_gives_way_to_a_measured_one(tmp_path):
    smoothrl.improve(config=fake_settings(), out=tmp_path, progress=False)
    run, events = RunFolder(tmp_path), []
    config = resolve([run.read_settings()])
    measured = replace(run.spec(), residual_bound=(0.001, 0.001, 0))
    stated = replace(measured, is_bound_measured=False)
    coordinator = Coordinator(
        run, None, CommandState(config, events.append, can_wait=False), events.append
    )
    coordinator.admit(measured)
    with pytest.raises(InputError, match="the learner's run has residual_bound"):
        coordinator.admit(stated)
    for spec, is_taken in ((measured, True), (stated, False)):
        assert HeadSelector(run.registry(), spec, config.train, events.append)._fetch(1) == is_taken
    assert "train.residual_bound" in events[-1].text


def test_several_candidates_are_refused_where_they_would_corrupt_the_base_or_one_is_late():
    with pytest.raises(InputError, match=r"keeps state .* set model.candidates=1"):
        candidates(Remembering(), 2, latency_ms=10)
    with pytest.raises(InputError, match=r"is 8, .* set model.candidates=1"):
        candidates(Sampler(), 8, latency_ms=125)


def test_a_head_gets_no_more_candidates_than_it_learned_with(tmp_path, capsys):
    stated = fake_settings(model={"path": "fakes:Sampler"}, timing={"latency_ms": 30})
    smoothrl.improve(config=stated, out=tmp_path, progress=False)
    assert RunFolder(tmp_path).spec().base.candidates == 3
    for episodes, latency_ms, expected in ((3, 1, 3), (4, 45, 2), (5, 30, 3)):
        other = {"timing": {"latency_ms": latency_ms}, "train": {"episodes": episodes}}
        smoothrl.improve(config=other, resume=tmp_path, progress=False)
        run = RunFolder(tmp_path)
        assert len(run.training.read(episodes + 1).decisions[1].values) == expected
        assert ("trained with 3 candidates" in capsys.readouterr().err) == (expected < 3)


@pytest.mark.parametrize(("first_ms", "then_ms", "averages"), [(30, 1, False), (1, 30, True)])
def test_a_resumed_run_averages_candidates_only_if_it_began_so(
    tmp_path, first_ms, then_ms, averages
):
    stated = fake_settings(model={"path": "fakes:Sampler"}, timing={"latency_ms": first_ms})
    smoothrl.improve(config=stated, out=tmp_path, progress=False)
    other = {"timing": {"latency_ms": then_ms}, "train": {"episodes": 4}}
    smoothrl.improve(config=other, resume=tmp_path, progress=False)
    training = RunFolder(tmp_path).training
    offered = {"base_noise" in training.read(index).choices for index in range(len(training))}
    assert offered == {averages}


class Gripping(Sampler):
    def infer(self, obs):
        return {"actions": super().infer(obs)["actions"] * [0, 0.001, 0] + [0, 0, -1]}


def test_check_names_a_gripper_and_the_candidates_of_each_clock():
    robot = {"kwargs": {"limit": 1}, "action_mode": "position"}
    stated = fake_settings(environment=robot, timing={"control_hz": 2})
    findings = smoothrl.check(base=Gripping(), config=stated)["findings"]
    texts = [f["text"] for f in findings if f["topic"] in ("gripper", "candidates")]
    assert texts[0].startswith("action 2 is at an end of its range")
    assert texts[1:] == [
        "the head gets 8 samples a chunk at timing.budget=3; "
        "on the virtual clock, model.candidates is 1"
    ]


def test_check_says_what_the_recommended_budget_costs_in_candidates():
    bench = Bench(Counter(), Sampler(), timing={"latency_ms": 300, "control_hz": 3})
    bench.loop.reset(0)
    about = bench.loop.probing.probe().about
    text = "the head gets 3 samples a chunk at timing.budget=3, but only 1 at 1"
    finding, count = _candidates(bench.loop, bench.config, about, True, recommended=1)
    assert finding == {"topic": "candidates", "verdict": "ok", "text": text}
    assert count == 3


def test_a_sampling_base_that_gets_one_candidate_is_told_how_to_get_more(tmp_path, capsys):
    for base, is_told in (("Sampler", True), ("BatchSampler", False), ("Labeller", False)):
        stated = fake_settings(model={"path": f"fakes:{base}"}, train={"episodes": 0})
        smoothrl.improve(config=stated, out=tmp_path / base)
        assert ("takes only one candidate" in capsys.readouterr().err) == is_told


def test_a_resumed_run_may_state_the_bound_that_it_measured_and_no_other(tmp_path):
    smoothrl.improve(config=fake_settings(), out=tmp_path, progress=False)
    bound = RunFolder(tmp_path).spec().residual_bound
    with pytest.raises(InputError, match=re.escape(f"trained with residual_bound {bound}")):
        smoothrl.improve(config={"train": {"residual_bound": 0.7}}, resume=tmp_path, progress=False)
    same = {"train": {"residual_bound": list(bound), "episodes": 3}}
    assert smoothrl.improve(config=same, resume=tmp_path, progress=False)["episodes"] == 5


@pytest.mark.parametrize("bound", [0.4, "auto", [0.1, 0, 0.1]])
def test_a_run_starts_from_one_that_stated_another_bound(tmp_path, bound):
    first = fake_settings(train={"residual_bound": 0.2})
    smoothrl.improve(config=first, out=tmp_path / "a", progress=False)
    train = {"residual_bound": bound, "start_from": str(tmp_path / "a"), "episodes": 1}
    smoothrl.improve(config=fake_settings(train=train), out=tmp_path / "b", progress=False)
    assert sum(summary.inherited for summary in RunFolder(tmp_path / "b").training.summaries()) == 4


def test_a_run_that_starts_from_another_keeps_its_seams_though_it_adds_demonstrations(monkeypatch):
    monkeypatch.setattr("smoothrl.launch.objects.backend_of", lambda _: "openpi")
    monkeypatch.setattr("smoothrl.launch.objects.open_base", lambda *_: Guesser())
    lengths = {"warmup_episodes": 2, "episodes": 0, "critic_warmup_updates": 0}
    config = spotting(model={"encoder": "none"}, train=lengths, eval={"episodes": 0})
    smoothrl.improve(config=config, out="first", progress=False)
    config["train"] |= {"start_from": "first", "demos": write_demos("shown", 2)}
    smoothrl.improve(config=config, out="second", progress=False)
    specs = [RunFolder(Path(name)).spec() for name in ("first", "second")]
    assert [(spec.seam_frames, spec.blends_base) for spec in specs] == [(6, True)] * 2
